package update

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/update/report"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Options has the fields of cloudup.ApplyOptions, which describes them.
type Options struct {
	Clientset      simple.Clientset
	Cluster        *kops.Cluster
	InstanceGroups []*kops.InstanceGroup
	Cloud          fi.Cloud

	Target stock.Target
	OutDir string
	Out    io.Writer

	Phase              stock.Phase
	LifecycleOverrides map[string]fi.Lifecycle
	GroupFilter        predicates.Predicate[*kops.InstanceGroup]
	Prune              bool
	AllowKopsDowngrade bool

	ControlPlaneRunningVersion string
	IgnoreKubeletVersionSkew   bool

	Announce            func(*planner.Plan) error
	RESTConfig          *rest.Config
	AcceptReplacement   bool
	AcceptPoolDeletion  bool
	AcceptUnschedulable bool
}

// Result has the fields of cloudup.ApplyResult, which describes them.
type Result struct {
	Findings finding.List
	Plan     *planner.Plan
	Refusals finding.List
	Objects  []*unstructured.Unstructured
	Changed  bool
	Cloud    fi.Cloud
	TaskMap  map[string]fi.CloudupTask
}

// Request is an update that is asked for, and the world that it runs in. A simulated cloud replaces the functions.
type Request struct {
	Options
	Drivers cloud.Registry
	// SpecDigest is what store.Digest gave before the specs were read. A run that writes takes it itself if it is empty.
	SpecDigest string
	// Store, if not nil, stores the specs that are being applied. It runs under the lock, and returns what takes that back.
	Store func(context.Context) (undo func(context.Context) error, err error)
	// Report receives what a dry run would change beside the plan. If it is nil, that is printed to Out in full, less the secrets.
	Report func(*report.Report) error
	// Static is groups.Input's, for the spec that a diff starts from.
	Static map[string]bool

	Now func() time.Time
	// Retries says how long a failing task is tried again.
	Retries func(stock.Target) kopsgraph.Retries
	// Read fetches the manifests that settings name.
	Read Reader
	// EditTasks, if not nil, sees the graph's tasks before any runs.
	EditTasks func(map[string]fi.CloudupTask)
	// Connect makes a client of the API server.
	Connect func(*rest.Config) (client.Client, error)
	// Claims lists the cluster's NodeClaims, and Instances the machines that Karpenter launched.
	Claims    func(context.Context, *rest.Config) ([]karpv1.NodeClaim, error)
	Instances func(ctx context.Context, driver cloud.Driver, client fi.Cloud, clusterName string) ([]provider.Instance, error)
}

// Simulation is the Clientset of a simulated cloud.
type Simulation interface {
	// Simulate returns the request with all that would reach beyond the simulation replaced.
	Simulate(Request) Request
}

// NewRequest returns the request for an update on a real cloud.
func NewRequest(drivers cloud.Registry, options Options) Request {
	options.Target = cmp.Or(options.Target, stock.TargetDryRun)
	if options.Out == nil {
		options.Out = io.Discard
	}
	return Request{Options: options, Drivers: drivers, Now: time.Now, Connect: live.Connect, Retries: kopsgraph.RetriesFor, Read: ReadLocation, Claims: listClaims, Instances: listInstances}
}

func (o Options) graphOptions() kopsgraph.Options {
	options := kopsgraph.Options{
		Clientset: o.Clientset, Cloud: o.Cloud, Target: o.Target, OutDir: o.OutDir, Phase: o.Phase, LifecycleOverrides: o.LifecycleOverrides,
		GroupFilter: o.GroupFilter, Prune: o.Prune, AllowKopsDowngrade: o.AllowKopsDowngrade,
	}
	if !o.IgnoreKubeletVersionSkew {
		options.HeldVersion = strings.TrimPrefix(o.ControlPlaneRunningVersion, "v")
	}
	return options
}
