package planner

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// blameRelease names this release as the cause if a group loses running nodes that the user's own edits would not take.
func (p *planner) blameRelease(g *ops.GroupPlan) {
	_, other := p.OtherRelease[g.Name]
	// Only maxSize lowers a pool's limit on nodes.
	removes := g.RemovesNodes && !p.shrinking.Has(g.Name)
	if g.ByRelease = other && (p.replacedUnasked.Has(g.Name) || removes && !p.followsEdit(g.Name, p.causes[g.Name])); g.ByRelease {
		g.Reasons = slices.Insert(g.Reasons, 0, "this release of kops-karpenter renders it differently")
	}
}

// replacesUnasked reports whether a pool's drifts replace a node that the user's edits alone would leave.
func (p *planner) replacesUnasked(group, pool string, drifts []drift) bool {
	drifts = predicates.Filter(drifts, func(d drift) bool { return len(d.causes) > 0 })
	asked, unasked := lo.FilterReject(drifts, func(d drift, _ int) bool { return p.followsEdit(group, d.causes) })
	if p.Live == nil && !p.isEmpty(pool) {
		return slices.ContainsFunc(unasked, func(d drift) bool { return d.unseen != ruledOut }) &&
			!slices.ContainsFunc(asked, func(d drift) bool { return d.unseen == certain })
	}
	return slices.ContainsFunc(p.claims[pool], func(claim *karpv1.NodeClaim) bool {
		hits := func(d drift) bool { return d.hits(claim) }
		return slices.ContainsFunc(unasked, hits) && !slices.ContainsFunc(asked, hits)
	})
}

// followsEdit reports whether one of the causes names a field that the user has changed since another release published the group.
func (p *planner) followsEdit(group string, causes []cause) bool {
	// A cause may name several fields, as in "machineType or mixedInstancesPolicy".
	named := lo.FlatMap(causes, func(c cause, _ int) []string { return strings.Fields(c.field) })
	return slices.ContainsFunc(p.OtherRelease[group], func(edited string) bool {
		edited, _, _ = strings.Cut(strings.TrimPrefix(edited, "spec."), "[")
		return slices.ContainsFunc(named, func(field string) bool { return strings.HasPrefix(edited+".", field+".") })
	})
}
