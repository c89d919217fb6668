package cloudup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Snapshot is what a forecast needs to know of a cluster at one time: its nodes, pods, budgets, volumes, instance types and prices.
// It holds no environment, command, image, Secret or free-form annotation. Its methods need no credentials.
type Snapshot struct {
	cluster *forecast.Snapshot
	driver  cloud.Driver
}

// Snapshot reads the running cluster.
func (c *Client) Snapshot(ctx context.Context) (*Snapshot, error) {
	s, _, err := c.survey(ctx)
	return s, err
}

func (c *Client) survey(ctx context.Context) (*Snapshot, *live.Fleet, error) {
	ctx, f, err := c.openForSurvey(ctx)
	if err != nil {
		return nil, nil, err
	}
	s, _, err := forecast.Survey(ctx, f)
	if err != nil {
		return nil, nil, err
	}
	return &Snapshot{s, f.Driver}, f, nil
}

func (c *Client) openForSurvey(ctx context.Context) (context.Context, *live.Fleet, error) {
	ctx, f, err := c.open(ctx, needs{cloud: true, api: true})
	if err == nil {
		_, err = drivers.All().For(f.Cluster)
	}
	return ctx, f, err
}

// Status sums up the named groups, or all that have nodes, and says which rollouts are under way and what needs attention. That includes all that Validate finds.
func (c *Client) Status(ctx context.Context, groups ...string) (*ops.Status, error) {
	ctx, f, err := c.openForSurvey(ctx)
	if err == nil {
		err = f.CheckGroups(groups)
	}
	if err != nil {
		return nil, err
	}
	addChecks := nodes.StartChecks(ctx, f, groups)
	s, all, err := forecast.Survey(ctx, f)
	if err != nil {
		return nil, err
	}
	status, err := forecast.StatusOf(ctx, s, f.Driver, slices.DeleteFunc(all, func(g forecast.Inventory) bool {
		return !slices.Contains(groups, g.Name) && (len(groups) > 0 || api.GroupNamed(f.Groups(), g.Name).IsBastion())
	}), len(groups) == 0)
	if err != nil {
		return nil, err
	}
	return status, addChecks(status)
}

// ExplainPod is Snapshot.ExplainPod for the cluster as it is now. It also says if the pod's workload fails on new nodes only.
func (c *Client) ExplainPod(ctx context.Context, namespace, name string) (*ops.PodExplanation, error) {
	s, f, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	e, err := s.ExplainPod(ctx, namespace, name)
	if err != nil || e.Node == "" {
		return e, err
	}
	problem, err := nodes.PodProblem(ctx, f, types.NamespacedName{Namespace: namespace, Name: name})
	e.Problem = cmp.Or(problem, e.Problem)
	return e, err
}

// ExplainNode is Snapshot.ExplainNode for the cluster as it is now.
func (c *Client) ExplainNode(ctx context.Context, name string) (*ops.NodeExplanation, error) {
	s, err := c.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return s.ExplainNode(ctx, name)
}

// ReadSnapshot reads what Write wrote.
func ReadSnapshot(r io.Reader) (*Snapshot, error) {
	s, err := forecast.ReadSnapshot(r)
	if err != nil {
		return nil, err
	}
	driver, err := cloud.ByID(drivers.All(), s.Cloud)
	if err != nil {
		return nil, err
	}
	return &Snapshot{s, driver}, nil
}

// Write writes the snapshot as JSON.
func (s *Snapshot) Write(w io.Writer) error { return s.cluster.Write(w) }

// ClusterName names the cluster.
func (s *Snapshot) ClusterName() string { return s.cluster.Cluster }

// Time is when the snapshot was taken.
func (s *Snapshot) Time() time.Time { return s.cluster.Time }

// Missing says, for each part that the snapshot lacks, why it could not be read.
func (s *Snapshot) Missing() map[string]string { return maps.Clone(s.cluster.Unread) }

// ExplainPod says where a pod would run, and why each group does or does not take it.
func (s *Snapshot) ExplainPod(ctx context.Context, namespace, name string) (*ops.PodExplanation, error) {
	return forecast.ExplainPod(ctx, s.cluster, s.driver, types.NamespacedName{Namespace: namespace, Name: name})
}

// ExplainNode says why a node is there, and what keeps it from going. The name is a Node's, a NodeClaim's or an instance's.
func (s *Snapshot) ExplainNode(ctx context.Context, name string) (*ops.NodeExplanation, error) {
	return forecast.ExplainNode(ctx, s.cluster, s.driver, name)
}

// Diff is the function Diff, with the nodes counted and a forecast of what becomes of their pods.
func (s *Snapshot) Diff(ctx context.Context, from, to Spec) (*DiffResult, error) {
	if of := s.cluster; to.Cluster != nil && (of.Cluster != to.Cluster.Name || of.Cloud != to.Cluster.GetCloudProvider()) {
		return nil, fmt.Errorf("the snapshot is of %s on %s, and the specs are of %s on %s", of.Cluster, of.Cloud, to.Cluster.Name, to.Cluster.GetCloudProvider())
	}
	return diff(ctx, from, to, s.cluster)
}

// Manifest is what a file of Kubernetes objects says about where pods run.
type Manifest struct{ objects *forecast.Manifest }

// ReadManifest reads a stream of YAML or JSON as strictly as the API server would.
func ReadManifest(r io.Reader) (*Manifest, error) {
	objects, err := forecast.ReadManifest(r)
	if err != nil {
		return nil, err
	}
	return &Manifest{objects}, nil
}

// Skipped names the objects that an explanation does not look at.
func (m *Manifest) Skipped() []string { return slices.Clone(m.objects.Skipped) }

// ExplainManifest is ExplainPod for each of a manifest's workloads, which are placed together and need not exist.
func (s *Snapshot) ExplainManifest(ctx context.Context, m *Manifest) ([]*ops.PodExplanation, error) {
	return forecast.ExplainManifest(ctx, s.cluster, s.driver, m.objects, nil)
}

// ExplainManifest is Snapshot.ExplainManifest for the cluster as it is now. A dry run of each workload's pod shows what admission adds to it.
func (c *Client) ExplainManifest(ctx context.Context, m *Manifest) ([]*ops.PodExplanation, error) {
	s, f, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	return forecast.ExplainManifest(ctx, s.cluster, s.driver, m.objects, forecast.DryRun(f.API))
}
