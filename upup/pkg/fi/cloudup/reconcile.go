package cloudup

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Reconcile updates and rolls the control plane, and then the nodes, so that no kubelet gets ahead of the control plane.
// It returns the preview of the whole change, which is all that it makes without Yes.
func (c *Client) Reconcile(ctx context.Context, o ops.ReconcileOptions) (*ops.UpdateResult, error) {
	ctx, r, err := c.request(ctx, ops.UpdateOptions{Target: stock.TargetDirect, AllowKopsDowngrade: o.AllowKopsDowngrade, Objects: o.Objects, Soak: o.Soak, Consent: o.Consent}, true)
	if err != nil {
		return nil, err
	}
	r.AwaitsRoll = true
	// A refusal must come now, and not between the control plane and the nodes.
	preview := r
	preview.Target, preview.IgnoreKubeletVersionSkew = stock.TargetDryRun, true
	result, err := c.apply(ctx, preview)
	if err != nil {
		return nil, err
	}
	if result.Plan != nil && !o.AcceptUnschedulable {
		// The nodes of a group with "rollout: manual" are rolled too.
		refusals, _ := result.Plan.Forecasts().Findings(true)
		result.Refusals = lo.Uniq(append(result.Refusals, refusals...)).Sorted()
	}
	switch {
	case !o.Yes:
		return result, nil
	case len(result.Refusals) > 0:
		return nil, append(result.Findings, result.Refusals...)
	}
	progress.From(ctx).Findings(result.Findings)
	if result.Changed && r.Cluster != nil {
		// Karpenter must not act on a part of the change, as it would when it restarts on a control plane with another CA.
		ctx, f, err := c.open(ctx, needs{})
		if err == nil {
			f.API = r.API
			err = nodes.HoldAll(ctx, f)
		}
		if err != nil {
			return nil, fmt.Errorf("holding the Karpenter groups: %w", err)
		}
	}
	r.API = nil
	return result, (&reconciliation{c, r, o.StepOptions}).run(ctx)
}

// reconciliation is the part of Reconcile that writes.
type reconciliation struct {
	client *Client
	update update.Request
	steps  *ops.StepOptions
}

func (r *reconciliation) run(ctx context.Context) error {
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
func (r *reconciliation) apply(ctx context.Context) error {
	_, err := r.client.apply(progress.Printing(ctx, nil, func(p *Plan) error {
		if !p.LosesNodes() {
			return nil
		}
		return progress.From(ctx).Announce(p)
	}), r.update)
	return err
}

func (r *reconciliation) updateControlPlane(ctx context.Context) (err error) {
	own := *r
	own.update.GroupFilter, own.update.IgnoreKubeletVersionSkew = runsControlPlane, r.update.Objects != nil
	if err := own.apply(ctx); err != nil || r.update.Objects == nil {
		return err
	}
	// That has stored the objects, and the further steps work on the stored specs.
	r.update.Objects, r.update.Cluster = nil, &kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: r.client.ClusterName}}
	r.update, err = r.update.Reread(ctx)
	return err
}

func (r *reconciliation) awaitAPI(ctx context.Context) error {
	ctx, f, err := r.client.open(ctx, needs{cloud: true})
	if err != nil {
		return err
	}
	left, err := r.client.awaitAPI(ctx, f, 10*time.Minute)
	if err != nil {
		return err
	}
	result, err := nodes.Validate(ctx, f, ops.ValidateOptions{
		Filter: runsControlPlane, FilterPods: func(*corev1.Pod) bool { return false }, Wait: left, Interval: 10 * time.Second,
	})
	if err != nil {
		return fmt.Errorf("waiting for the Kubernetes API: %w", err)
	}
	if len(result.Failures) > 0 {
		return fmt.Errorf("the control plane is not ready: %s", result.Failures[0].Message)
	}
	return nil
}

func (r *reconciliation) roll(ctx context.Context, roles ...kops.InstanceGroupRole) error {
	o := ops.RollOptions{Yes: true, Roles: roles, Soak: r.update.Soak, AcceptUnschedulable: r.update.AcceptUnschedulable, StepOptions: r.steps}
	roll, err := r.client.RollingUpdate(ctx, o)
	if err != nil {
		return err
	}
	return progress.From(ctx).Announce(ops.Verdict(roll.Verdict(r.client.ClusterName, o)))
}

// updateAll reaches the API server anew, since the control plane may now have another CA.
func (r *reconciliation) updateAll(ctx context.Context, prune bool) (err error) {
	own := *r
	u := &own.update
	if u.API, err = r.client.reach(ctx, u.Cluster, r.client.connector(u.Cluster)); err != nil {
		return err
	}
	if u.ControlPlaneRunningVersion, err = u.API.ControlPlaneVersion(ctx, u.Cluster); err != nil {
		return fmt.Errorf("reading the control plane's version: %w", err)
	}
	if running, wanted := u.ControlPlaneRunningVersion, u.Cluster.Spec.KubernetesVersion; running != wanted {
		return fmt.Errorf("a control-plane node still runs %s, so the nodes cannot go to %s. Replace it with rolling-update cluster --force, and run this again", running, wanted)
	}
	u.Prune = prune
	return own.apply(ctx)
}
