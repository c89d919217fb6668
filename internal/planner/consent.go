package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// stockFaults are the causes for which a group that is rendered as stock would loses nodes that stock would have kept.
var stockFaults = []struct{ field, why, remedy string }{
	{"subnets", "stock kOps goes on using a subnet that was taken from a group", "list the subnet again"},
	{"containerd.nvidiaGPU", "stock kOps lets one group's GPU settings into the configs of others", "give this group the settings that the plan shows it losing"},
}

// Refusals returns an error for each group that the update must not touch without more consent, and the forecast's warnings.
// compatible tells whether a group is rendered as stock would, so that what replaces its nodes is the user's own change,
// or one of stockFaults.
func (p *Result) Refusals(consent ops.Consent, compatible func(group string) bool) (refusals, warnings finding.List) {
	for _, g := range p.Groups {
		report := refusals.For("InstanceGroup", g.Name)
		if g.Adopted && g.ReplacesNodes && !consent.AcceptReplacement {
			p.refuseAdoption(g, report, compatible(g.Name))
		}
		if g.ByRelease && !consent.AcceptReplacement && (g.RemovesNodes && !p.Shrinks(g.Name) || slices.ContainsFunc(g.Pools, func(pool ops.PoolPlan) bool { return !pool.Held || pool.Paused })) {
			report.Error("", "this release of kops-karpenter renders the group differently, which would replace or remove its nodes",
				`To choose the moment, add the setting "rollout: manual" and run rolling-update then. To go ahead now, pass --`+ops.ReplacementFlag)
		}
		for _, pool := range g.Pools {
			if !pool.Deleted || consent.AcceptPoolDeletion || pool.Nodes != nil && *pool.Nodes == 0 {
				continue
			}
			nodes := "its nodes, which could not be counted,"
			if pool.Nodes != nil {
				nodes = fmt.Sprintf("its %d node(s)", *pool.Nodes)
			}
			remedy := `Restore the group and remove it with "delete instancegroup", which drains in steps`
			if pool.Name != g.Name {
				remedy = lo.Ternary(pool.Name == g.Name+api.BurstSuffix, `If "replace -f" erased "scaling: floor" from the annotation kops-karpenter/settings, put it back`,
					"Keep the group's size when you take a zone away, so that its nodes move to the other zones first")
			}
			report.Error("", fmt.Sprintf("this update would delete NodePool %s and drain %s all at once", pool.Name, nodes),
				remedy+". To delete the pool now, pass --"+ops.PoolDeletionFlag)
		}
	}
	if consent.AcceptUnschedulable {
		return refusals, nil
	}
	forecasts := p.Forecasts()
	if p.planner.Restored != nil {
		// A rollback must work when little else does.
		forecasts = forecasts.Made()
	}
	unschedulable, warnings := forecasts.Findings(false)
	return append(refusals, unschedulable...), warnings
}

func (p *Result) refuseAdoption(g ops.GroupPlan, report finding.Reporter, compatible bool) {
	const (
		replaces = "taking this group over from stock kOps would replace its nodes: "
		orAccept = ". To replace them, pass --" + ops.ReplacementFlag
	)
	if !compatible {
		report.Error("metadata.annotations[kops-karpenter/settings].compatibility", replaces+strings.Join(g.Reasons[1:], ", "),
			`To keep them, set "compatibility: kops-1.37" in this annotation, on the group or on the Cluster`+orAccept)
		return
	}
	for _, fault := range stockFaults {
		if slices.ContainsFunc(p.planner.causes[g.Name], func(c cause) bool { return c.field == fault.field }) {
			report.Error("spec."+fault.field, replaces+fault.why, "To keep them, "+fault.remedy+orAccept)
		}
	}
}
