// Package rollout sees a published change through: it has the canary prove it on new nodes, and goes back if they fail.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Finish carries on after an update that has returned result and err. It rolls out the groups that are held, those of earlier runs too.
// If the rollout fails, it returns both the result and the error.
func Finish(ctx context.Context, r update.Request, result *ops.UpdateResult, err error) (*ops.UpdateResult, error) {
	if r.Target != stock.TargetDirect {
		return result, err
	}
	if _, refused := errors.AsType[finding.List](err); refused && r.Cluster != nil {
		// A run that was killed as it went back is run again with the same specs, which are now refused.
		if _, failed := rollOut(ctx, r, nodes.RolloutOptions{GoingBack: true}); failed != nil {
			progress.Say(ctx, "warning: %v", failed)
		}
	}
	if err != nil || result.Plan == nil || !r.Wait && !slices.ContainsFunc(result.Objects, func(o *unstructured.Unstructured) bool { return published.HoldOf(o) != nil }) {
		return result, err
	}
	r.Cluster = result.Cluster
	result.Rollouts, err = rollOut(ctx, r, nodes.RolloutOptions{Soak: r.Soak, Wait: r.Wait, Forecast: r.AcceptUnschedulable})
	ends, err := AfterFailure(ctx, r, err)
	result.Rollouts = append(predicates.Filter(result.Rollouts, func(own ops.Rollout) bool {
		return !slices.ContainsFunc(ends, func(end ops.Rollout) bool { return end.Group == own.Group })
	}), ends...)
	return result, err
}

func rollOut(ctx context.Context, r update.Request, o nodes.RolloutOptions) ([]ops.Rollout, error) {
	if o.GoingBack {
		base, err := r.Clientset.ConfigBaseFor(r.Cluster)
		if err != nil {
			return nil, err
		}
		manifest, err := published.ReadPools(ctx, base)
		if err != nil || !slices.ContainsFunc(manifest.SortedGroups(), func(g *published.Group) bool { return fi.ValueOf(g.Hold()).Failure != "" }) {
			return nil, err
		}
	}
	f, err := live.Open(ctx, live.Options{Drivers: r.Drivers, Clientset: r.Clientset, Cluster: r.Cluster, Groups: r.InstanceGroups, Cloud: r.Cloud, API: r.API})
	if err != nil {
		return nil, err
	}
	if f.API == nil {
		f.API, f.Unreachable = r.Reach()
	}
	o.Groups = api.NamesOf(predicates.Filter(api.KarpenterGroups(f.Groups()), r.Selects))
	return nodes.RollOut(ctx, f, o)
}

// AfterFailure goes back if err is that of a canary whose new nodes did not pass: it rolls back the groups that the update
// has not released, and replaces the nodes of the bad version. It returns err, with what came of that.
func AfterFailure(ctx context.Context, r update.Request, err error) ([]ops.Rollout, error) {
	bad, is := errors.AsType[*nodes.BadNodesError](err)
	if !is || bad.Update == 0 || ctx.Err() != nil {
		return nil, err
	}
	cause, _, _ := strings.Cut(bad.Cause.Error(), "\n")
	progress.Say(ctx, "The change to %s has failed, and is being rolled back.", bad.Group)
	r.UpdateOptions, r.SpecDigest = ops.UpdateOptions{Target: stock.TargetDirect, AllowKopsDowngrade: r.AllowKopsDowngrade, IgnoreKubeletVersionSkew: true}, ""
	var groups []string
	quiet := progress.Printing(ctx, nil, nil)
	failed := progress.New(progress.From(ctx), r.Cluster.Name).Until(ctx, retryTimeout, func() (_ string, err error) {
		// A program that holds its own specs may not have stored them.
		if r.InstanceGroups == nil {
			if r, err = r.Reread(ctx); err != nil {
				return "", err
			}
		}
		groups, err = update.GoBack(quiet, r, update.Failure{Update: bad.Update, Group: bad.Group, Cause: cause})
		if _, refused := errors.AsType[finding.List](err); refused || errors.Is(err, update.ErrNoEarlierVersion) {
			return "", progress.Permanent(err)
		}
		return "", err
	})
	if failed != nil {
		// The findings of a refusal must not hide the failure.
		return nil, fmt.Errorf("%w\nThe change could not be rolled back: %s\nKarpenter replaces no node of a group that is held. Revert the change, and update the cluster", err, failed.Error())
	}
	ends := lo.Map(groups, func(name string, _ int) ops.Rollout {
		return ops.Rollout{Group: name, Outcome: ops.RolledBack, Detail: cause}
	})
	done, failed := rollOut(ctx, r, nodes.RolloutOptions{GoingBack: true})
	if i := slices.IndexFunc(done, func(end ops.Rollout) bool { return end.Outcome == ops.Held }); i >= 0 && failed == nil {
		failed = errors.New(done[i].String())
	}
	if failed != nil {
		return ends, fmt.Errorf("%w\nThe change to %s has been rolled back, but some of its nodes are left: %w", err, strings.Join(groups, ", "), failed)
	}
	return ends, fmt.Errorf("%w\nThe change to %s has been rolled back, and no node of it is left. Revert it in your specs too, or mend it: an update refuses it as it is",
		err, strings.Join(groups, ", "))
}

// retryTimeout is how long a rollback is tried again, as when another run holds the state store's lock.
const retryTimeout = 5 * time.Minute
