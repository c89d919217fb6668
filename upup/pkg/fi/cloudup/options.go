package cloudup

import (
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Plan says what an update does to each Karpenter group and its nodes. It marshals to the JSON that the commands print.
type Plan = planner.Plan

// ApplyOptions says what to apply, and how. Apply changes none of the objects in it.
type ApplyOptions struct {
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	// InstanceGroups are all the cluster's groups. If nil, they are read from the state store.
	InstanceGroups []*kops.InstanceGroup
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud

	// Target is direct, dryrun or terraform. The default is dryrun.
	Target stock.Target
	// OutDir takes the Terraform files.
	OutDir string
	// Out takes the plan, and the report of a dry run.
	Out io.Writer

	// Phase and LifecycleOverrides limit the tasks that run, as in kOps.
	Phase              stock.Phase
	LifecycleOverrides map[string]fi.Lifecycle
	// GroupFilter limits the update to some groups. The objects that are published for any other stay as they are.
	GroupFilter predicates.Predicate[*kops.InstanceGroup]
	// Prune also deletes the old revisions of cloud resources that kOps keeps during an upgrade.
	Prune              bool
	AllowKopsDowngrade bool

	// ControlPlaneRunningVersion is the oldest Kubernetes version on a control-plane node. Kubelets are held at it.
	// While it is empty, an update that would raise the kubelets of a Karpenter group is refused.
	ControlPlaneRunningVersion string
	// IgnoreKubeletVersionSkew lets kubelets get ahead of the control plane.
	IgnoreKubeletVersionSkew bool

	// Announce receives the plan before anything is written, and again if the cloud's changes turn out to alter it.
	// An error ends the update. If it is nil, the plan is printed to Out.
	Announce func(*Plan) error
	// RESTConfig reaches the cluster, so that the plan can look at its nodes. It may be nil.
	RESTConfig *rest.Config
	// AcceptReplacement lets the update replace the nodes of groups that it takes over from stock kOps, or that this release renders differently.
	AcceptReplacement bool
	// AcceptPoolDeletion lets the update delete a NodePool that has nodes, or whose nodes cannot be counted.
	AcceptPoolDeletion bool
	// AcceptUnschedulable lets the update take nodes away although the forecast says that pods would find no other.
	AcceptUnschedulable bool
}

// ApplyResult is what an update did, or in a dry run would do.
type ApplyResult struct {
	// Findings holds the warnings and notes.
	Findings finding.List
	// Plan is nil if the update leaves the addon alone, or the cluster has none.
	Plan *Plan
	// Refusals holds the errors with which a real update would end for want of consent. Only a dry run has any.
	Refusals finding.List
	// Objects are the NodeClasses and NodePools in the addon.
	Objects []*unstructured.Unstructured
	// Changed reports whether a dry run found anything to change.
	Changed bool
	// Cloud is the cloud that was used.
	Cloud fi.Cloud
	// TaskMap holds the tasks that ran.
	TaskMap map[string]fi.CloudupTask
}
