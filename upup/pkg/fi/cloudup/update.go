package cloudup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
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

// Reconcile updates and rolls the control plane, and then the nodes, so that no kubelet gets ahead of the control plane.
// It returns the preview of the whole change, which is all that it makes without Yes.
func (c *Client) Reconcile(ctx context.Context, o ops.ReconcileOptions) (*ops.UpdateResult, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{Target: stock.TargetDirect, AllowKopsDowngrade: o.AllowKopsDowngrade, Consent: o.Consent})
	if err != nil {
		return nil, err
	}
	// A refusal must come now, and not between the control plane and the nodes.
	preview := r
	preview.Target, preview.IgnoreKubeletVersionSkew = stock.TargetDryRun, true
	result, err := update.Apply(ctx, preview)
	if err != nil {
		return nil, err
	}
	if result.Plan != nil && !o.AcceptUnschedulable {
		// The nodes of a group with "rollout: manual" are rolled too.
		refusals, _ := result.Plan.Forecasts().Findings(true)
		result.Refusals = append(result.Refusals, refusals...).Sorted()
	}
	switch {
	case !o.Yes:
		return result, nil
	case len(result.Refusals) > 0:
		return nil, append(result.Findings, result.Refusals...)
	}
	progress.From(ctx).Findings(result.Findings)
	r.API = nil
	return result, reconciliation{c, r, o.StepOptions}.run(ctx)
}

// reconciliation is the part of Reconcile that writes.
type reconciliation struct {
	client *Client
	update update.Request
	steps  *ops.StepOptions
}

func (r reconciliation) run(ctx context.Context) error {
	for _, step := range []struct {
		title string
		run   func() error
	}{
		{"Updating the control plane", func() error { return r.updateControlPlane(ctx) }},
		{"Waiting for the Kubernetes API", func() error { return r.awaitAPI(ctx) }},
		{"Rolling the control plane", func() error { return r.roll(ctx, kops.InstanceGroupRoleControlPlane, kops.InstanceGroupRoleAPIServer) }},
		{"Updating the nodes", func() error { return r.updateAll(ctx, false) }},
		{"Rolling the nodes", func() error { return r.roll(ctx) }},
		{"Pruning old resources", func() error { return r.updateAll(ctx, true) }},
	} {
		// The updates work on the Cluster as it was read, and would undo an edit that was made since.
		if err := store.Unchanged(ctx, r.update.Clientset, r.client.ClusterName, r.update.SpecDigest); err != nil {
			return err
		}
		progress.Say(ctx, "==> %s", step.title)
		if err := step.run(); err != nil {
			return err
		}
	}
	return nil
}

func runsControlPlane(ig *kops.InstanceGroup) bool {
	return ig.Spec.Role.HasControlPlane() || ig.Spec.Role.HasAPIServer()
}

// apply announces only a plan that takes nodes away. The preview has shown the rest.
func (r reconciliation) apply(ctx context.Context) error {
	_, err := update.Apply(progress.Printing(ctx, nil, func(p *Plan) error {
		if !p.LosesNodes() {
			return nil
		}
		return progress.From(ctx).Announce(p)
	}), r.update)
	return err
}

func (r reconciliation) updateControlPlane(ctx context.Context) error {
	r.update.GroupFilter = runsControlPlane
	return r.apply(ctx)
}

func (r reconciliation) awaitAPI(ctx context.Context) error {
	ctx, f, err := r.client.open(ctx, needs{cloud: true, api: true})
	if err != nil {
		return err
	}
	result, err := nodes.Validate(ctx, f, ops.ValidateOptions{
		Filter: runsControlPlane, FilterPods: func(*corev1.Pod) bool { return false }, Wait: 10 * time.Minute, Interval: 10 * time.Second,
	})
	if err != nil {
		return fmt.Errorf("waiting for the Kubernetes API: %w", err)
	}
	if len(result.Failures) > 0 {
		return fmt.Errorf("the control plane is not ready: %s", result.Failures[0].Message)
	}
	return nil
}

func (r reconciliation) roll(ctx context.Context, roles ...kops.InstanceGroupRole) error {
	o := ops.RollOptions{Yes: true, Roles: roles, AcceptUnschedulable: r.update.AcceptUnschedulable, StepOptions: r.steps}
	roll, err := r.client.RollingUpdate(ctx, o)
	if err == nil {
		progress.Say(ctx, "%s", roll.Verdict(r.client.ClusterName, o))
	}
	return err
}

// updateAll reaches the API server as the rolling update did, so that it does not depend on a kubeconfig.
func (r reconciliation) updateAll(ctx context.Context, prune bool) (err error) {
	u := &r.update
	if u.API, err = r.client.connect(ctx, u.Cluster, u.Cloud); err != nil {
		return err
	}
	if u.ControlPlaneRunningVersion, err = u.API.ControlPlaneVersion(ctx, u.Cluster); err != nil {
		return fmt.Errorf("reading the control plane's version: %w", err)
	}
	if running, wanted := u.ControlPlaneRunningVersion, u.Cluster.Spec.KubernetesVersion; running != wanted {
		return fmt.Errorf("a control-plane node still runs %s, so the nodes cannot go to %s. Replace it with rolling-update cluster --force, and run this again", running, wanted)
	}
	u.Prune = prune
	return r.apply(ctx)
}
