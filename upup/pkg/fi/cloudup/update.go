package cloudup

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/samber/lo"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

type (
	// Plan says what an update does to each Karpenter group and its nodes. It marshals to the JSON that the commands print.
	Plan = ops.Plan
	// ApplyResult is what an update did, or in a dry run would do.
	ApplyResult = ops.UpdateResult
)

// ApplyOptions says what to apply, and how. Apply changes none of the objects in it.
type ApplyOptions struct {
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	// InstanceGroups are all the cluster's groups. If nil, they are read from the state store.
	InstanceGroups []*kops.InstanceGroup
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud
	// RESTConfig reaches the cluster, so that the plan can look at its nodes. It may be nil.
	RESTConfig *rest.Config
	ops.UpdateOptions

	// Out takes the plan, and the report of a dry run.
	Out io.Writer
	// Announce receives the plan before anything is written, and again if the cloud's changes turn out to alter it.
	// An error ends the update. If it is nil, the plan is printed to Out.
	Announce func(*Plan) error
}

// Apply is Client.Update for a Cluster and groups that the caller holds. It reads no kubeconfig.
func Apply(ctx context.Context, o ApplyOptions) (_ *ApplyResult, err error) {
	if o.Objects != nil {
		return nil, errors.New("only Client.Update takes Objects: give Apply a Cluster and InstanceGroups")
	}
	r := update.NewRequest(drivers.All(), o.UpdateOptions)
	r.Clientset, r.Cluster, r.InstanceGroups, r.Cloud = o.Clientset, o.Cluster, o.InstanceGroups, o.Cloud
	if r.API, err = live.Connect(o.RESTConfig); err != nil {
		return nil, err
	}
	return update.Apply(progress.Printing(ctx, o.Out, o.Announce), r)
}

// Update brings the cloud and the state store in line with the cluster's spec. It is a dry run by default.
//
// Whatever can be refused is refused before the first write. Then it announces its plan, and locks the cluster against other runs.
// Stage 1 runs kOps's tasks, less those of the Karpenter groups. Stage 2 publishes these groups' configs and scripts,
// then the addon, then the channel. A cluster on another cloud that does not use Karpenter is left to kOps.
func (c *Client) Update(ctx context.Context, o ops.UpdateOptions) (*ops.UpdateResult, error) {
	ctx, r, err := c.request(ctx, o)
	switch {
	case err != nil:
		return nil, err
	case o.Objects != nil:
		return update.ApplyObjects(ctx, r, c.ClusterName)
	}
	r.AskRunningVersion(ctx)
	return update.Apply(ctx, r)
}

// Rollback publishes again what Karpenter groups had before the last update that replaced their nodes, and stores the specs that they had then.
func (c *Client) Rollback(ctx context.Context, o ops.RollbackOptions) (*ops.UpdateResult, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{Target: lo.Ternary(o.Yes, stock.TargetDirect, stock.TargetDryRun), Consent: o.Consent})
	if err != nil {
		return nil, err
	}
	return update.Rollback(ctx, r, o.Groups)
}

// Render is RenderFiles for the stored spec, with the facts of the real cloud. It writes nothing.
func (c *Client) Render(ctx context.Context) (*RenderResult, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{})
	if err != nil {
		return nil, err
	}
	r.AskRunningVersion(ctx)
	return update.Render(ctx, r, true)
}

// Assets lists the container images and the files that the cluster downloads. An entry may come more than once.
func (c *Client) Assets(ctx context.Context) ([]*assets.ImageAsset, []*assets.FileAsset, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{IgnoreKubeletVersionSkew: true})
	if err != nil {
		return nil, nil, err
	}
	return update.Assets(ctx, r)
}

// planTimeout bounds each request of an update to the API server, without which it can go on.
const planTimeout = 15 * time.Second

// request prepares an update. As in kOps, an update makes no credential of its own.
func (c *Client) request(ctx context.Context, o ops.UpdateOptions) (_ context.Context, r update.Request, err error) {
	r = update.NewRequest(drivers.All(), o)
	r.Clientset, r.Cloud = c.Clientset, c.Cloud
	if r.API, err = c.connectByContext(planTimeout); err != nil {
		klog.V(2).Infof("The cluster cannot be reached: %v", err)
	}
	// The digest is taken before any spec is read, so that the update notices every change after that.
	if err = nil; r.Target != stock.TargetDryRun && c.Clientset != nil {
		r.SpecDigest, err = store.Digest(ctx, c.Clientset, c.ClusterName)
	}
	if err == nil && (o.Objects == nil || c.Clientset == nil) {
		r.Cluster, err = c.Cluster(ctx)
	}
	return progress.With(ctx, c.Progress), r, err
}
