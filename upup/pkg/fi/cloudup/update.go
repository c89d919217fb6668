package cloudup

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/rollout"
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
	// RESTConfig reaches the API server. If it is nil, an update that takes running nodes away makes a short-lived certificate, as kOps does.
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
	r.Reach = sync.OnceValues(func() (*live.API, error) {
		c := &Client{Clientset: o.Clientset, Cloud: o.Cloud}
		server, err := c.reachByCertificate(ctx, o.Cluster, c.connector(o.Cluster))
		return server, unreachable(err)
	})
	ctx = progress.Printing(ctx, o.Out, o.Announce)
	if err := checkSoak(o.Soak); err != nil {
		return nil, err
	}
	result, err := update.Apply(ctx, r)
	return rollout.Finish(ctx, r, result, err)
}

func checkSoak(soak time.Duration) error {
	return lo.Ternary(soak < 0, errors.New("--soak must not be negative"), nil)
}

// Update brings the cloud and the state store in line with the cluster's spec. It is a dry run by default.
//
// Whatever can be refused is refused before the first write. Then it announces its plan, and locks the cluster against other runs.
// Stage 1 runs kOps's tasks, less those of the Karpenter groups. Stage 2 publishes these groups' configs and scripts,
// then the addon, then the channel. A cluster on another cloud that does not use Karpenter is left to kOps.
//
// A group whose running nodes the change replaces is published held, unless its setting rollout says otherwise. Update then tries each
// of its workloads on a new node, and leaves the other nodes to Karpenter. If one fails, it goes back, and returns the result and an error.
func (c *Client) Update(ctx context.Context, o ops.UpdateOptions) (result *ops.UpdateResult, err error) {
	// Objects are checked on a simulated cloud, beside which nothing else of kOps may run.
	ctx, r, err := c.request(ctx, o, o.Objects != nil)
	if err != nil {
		return nil, err
	}
	if r.Reaching = o.Objects == nil; r.Reaching {
		r.Reach = progress.Start(r.Reach)
	}
	if result, err = c.apply(ctx, r); r.Reaching && r.Target == stock.TargetDirect {
		r.API, r.Tried = r.Reach()
	}
	return rollout.Finish(ctx, r, result, err)
}

// Rollback publishes again what the nodes of Karpenter groups were made from before the last update that replaced them,
// and stores that in their specs. Sizes, budgets and settings stay as they are.
func (c *Client) Rollback(ctx context.Context, o ops.RollbackOptions) (*ops.UpdateResult, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{Target: lo.Ternary(o.Yes, stock.TargetDirect, stock.TargetDryRun), Consent: o.Consent}, true)
	if err != nil {
		return nil, err
	}
	return update.Rollback(ctx, r, o.Groups)
}

// Render is RenderFiles for the stored spec, with the facts of the real cloud. It writes nothing.
func (c *Client) Render(ctx context.Context) (*RenderResult, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{}, true)
	if err != nil {
		return nil, err
	}
	r.AskRunningVersion(ctx)
	return update.Render(ctx, r, true)
}

// Assets lists the container images and the files that the cluster downloads. An entry may come more than once.
func (c *Client) Assets(ctx context.Context) ([]*assets.ImageAsset, []*assets.FileAsset, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{IgnoreKubeletVersionSkew: true}, false)
	if err != nil {
		return nil, nil, err
	}
	return update.Assets(ctx, r)
}

// request prepares an update. One that takes no node away can do without the API server.
func (c *Client) request(ctx context.Context, o ops.UpdateOptions, withAPI bool) (_ context.Context, r update.Request, err error) {
	r = update.NewRequest(drivers.All(), o)
	r.Clientset, r.Cloud = c.Clientset, c.Cloud
	// The digest is taken before any spec is read, so that the update notices every change after that.
	if err = checkSoak(o.Soak); err == nil && r.Target != stock.TargetDryRun && c.Clientset != nil {
		r.SpecDigest, err = store.Digest(ctx, c.Clientset, c.ClusterName)
	}
	if err == nil {
		// The Objects may be those of a new cluster.
		if r.Cluster, err = c.Cluster(ctx); o.Objects != nil && apierrors.IsNotFound(err) {
			err = nil
		}
	}
	if err != nil {
		return ctx, r, err
	}
	cluster := r.Cluster
	r.Connect = c.connector(cluster)
	connect := r.Connect
	if r.Reach = sync.OnceValues(func() (*live.API, error) { return c.reach(ctx, cluster, connect) }); withAPI {
		r.API, r.Tried = r.Reach()
	}
	return progress.With(ctx, c.Progress), r, nil
}

// apply runs an update on the request's objects, or else on the stored specs.
func (c *Client) apply(ctx context.Context, r update.Request) (*ops.UpdateResult, error) {
	if r.Objects != nil {
		return update.ApplyObjects(ctx, r, c.ClusterName)
	}
	return update.Apply(ctx, r)
}
