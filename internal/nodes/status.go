package nodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/pkg/validation"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// StartChecks starts those of "validate cluster", for the named groups or for all. It returns a function that adds to a status
// what they find, and the rollouts that are under way.
func StartChecks(ctx context.Context, f *live.Fleet, names []string) func(*ops.Status) error {
	chosen := func(g *kops.InstanceGroup) bool { return slices.Contains(names, g.Name) }
	checks := progress.Start(func() (validated, error) {
		return validate(ctx, f, ops.ValidateOptions{Filter: lo.Ternary(len(names) == 0, nil, chosen)}, nil)
	})
	return func(status *ops.Status) error {
		result, err := checks()
		if err != nil {
			return fmt.Errorf("validating %s: %w", f.Cluster.Name, err)
		}
		return addChecks(ctx, f, status, result)
	}
}

func addChecks(ctx context.Context, f *live.Fleet, status *ops.Status, result validated) error {
	attention := lo.Map(result.Failures, func(e *validation.ValidationError, _ int) string { return e.Message })
	for _, group := range result.groups {
		stored := result.manifest.Groups[group.Spec.Name]
		drains, err := blockedDrains(ctx, f, group, 0)
		if err != nil {
			return err
		}
		rollout, err := rolloutOf(ctx, f, group, stored)
		switch {
		case err != nil:
			return err
		case rollout == nil:
		case rollout.By == "" && whyWaiting(stored) != "":
			attention = append(attention, group.Spec.Name+" is held: "+whyWaiting(stored))
			fallthrough
		default:
			status.Rollouts = append(status.Rollouts, *rollout)
		}
		// A drain that is blocked shows here before it fails validation.
		for _, drain := range drains {
			if !slices.ContainsFunc(result.Failures, func(e *validation.ValidationError) bool { return e.Kind == drain.kind && e.Name == drain.name }) {
				attention = append(attention, drain.message)
			}
		}
	}
	for _, row := range status.Groups {
		if stored := fi.ValueOf(result.manifest).Groups[row.Name]; stored != nil && len(stored.Headroom) > 0 && row.Headroom == nil && row.Hibernation == nil {
			buffer := lo.LastOrEmpty(stored.Headroom)
			attention = append(attention, fmt.Sprintf("%s may have no headroom: CapacityBuffer %s/%s is missing, is not ready, or cannot be read", row.Name, buffer.GetNamespace(), buffer.GetName()))
		}
		if row.Stale > 0 && !slices.ContainsFunc(status.Rollouts, func(r ops.RolloutStatus) bool { return r.Group == row.Name }) {
			attention = append(attention, fmt.Sprintf(`%s has %s. "explain node" says what holds one, and "rolling-update cluster" replaces them`, row.Name, words.Count(row.Stale, "stale node")))
		}
	}
	status.Attention = append(lo.Map(attention, func(line string, _ int) string { return line + lo.Ternary(strings.HasSuffix(line, "--yes"), "", ".") }), status.Attention...)
	return nil
}

// rolloutOf returns nil unless the group is held, or a command or Karpenter is replacing its nodes.
func rolloutOf(ctx context.Context, f *live.Fleet, g *live.Group, stored *published.Group) (_ *ops.RolloutStatus, err error) {
	r := &ops.RolloutStatus{
		Group: g.Spec.Name, Held: stored.Hold() != nil, Stale: lo.CountBy(g.Machines, (*live.Machine).Outdated),
		UpToDate: lo.CountBy(g.Machines, func(m *live.Machine) bool { return m.Ready() && !m.Outdated() }),
	}
	if r.Stale == 0 && !r.Held {
		return nil, nil
	}
	if r.By, r.Doing, err = whoRuns(ctx, f, r.Group, r.Held); err != nil || r.By != "" {
		return r, err
	}
	going := predicates.Filter(g.Machines, func(m *live.Machine) bool { return m.Outdated() && m.Claim != nil && m.MarkedForRemoval() })
	switch {
	case r.Held:
		r.Doing = "held: " + cmp.Or(whyWaiting(stored), `it waits for "update cluster --yes"`)
	case len(going) > 0:
		r.By, r.Doing = "Karpenter", "replacing "+words.Brief(going, ", ")+g.WhyNotReady()
	case driftIsOn(g) && recentlyChanged(g):
		r.By, r.Doing = "Karpenter", "choosing the next node"
	default:
		return nil, nil
	}
	return r, nil
}

// recentlyChanged reports whether the group's objects or nodes have changed so lately that Karpenter may be between two replacements.
func recentlyChanged(g *live.Group) bool {
	const pause = 2 * time.Minute
	return time.Since(lastWritten(g)) < pause || slices.ContainsFunc(g.Machines, func(m *live.Machine) bool {
		return m.Node != nil && time.Since(m.Node.CreationTimestamp.Time) < pause
	})
}
