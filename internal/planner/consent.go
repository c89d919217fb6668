package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// The flags that set Consent, for the remedies to name.
const (
	ReplacementFlag  = "accept-replacement"
	PoolDeletionFlag = "accept-pool-deletion"
)

// Consent is what the user has agreed to beyond the update itself.
type Consent struct {
	// Replacement lets a new release, or the adoption of stock kOps's groups, replace nodes.
	Replacement bool
	// PoolDeletion lets the update delete a pool that has nodes, or may have.
	PoolDeletion bool
}

// stockFaults are the causes for which a group that is rendered as stock would loses nodes that stock would have kept.
var stockFaults = []struct{ field, cause, why, remedy string }{
	{
		"spec.subnets", "subnets changed",
		"stock kOps goes on using a subnet that was taken from a group", "list the subnet again",
	},
	{
		"spec.containerd.nvidiaGPU", "containerd.nvidiaGPU changed",
		"stock kOps lets one group's GPU settings into the configs of others", "give this group the settings that the plan shows it losing",
	},
}

// Refusals returns an error for each group that the update must not touch without more consent.
// compatible tells whether a group is rendered as stock would, so that what replaces its nodes is the user's own change,
// or one of stockFaults.
func (p *Plan) Refusals(consent Consent, compatible func(group string) bool) finding.List {
	var refusals finding.List
	for _, g := range p.Groups {
		report := refusals.For("InstanceGroup", g.Name)
		if g.Adopted && g.ReplacesNodes && !consent.Replacement {
			g.refuseAdoption(report, compatible(g.Name))
		}
		if g.ByRelease && !consent.Replacement && (g.RemovesNodes || slices.ContainsFunc(g.Pools, func(pool Pool) bool { return !pool.Held || pool.Paused })) {
			report.Error("", "this release of kops-karpenter renders the group differently, which would replace or remove its nodes",
				`To choose the moment, add the setting "rollout: manual" and run rolling-update then. To go ahead now, pass --`+ReplacementFlag)
		}
		for _, pool := range g.Pools {
			if !pool.Deleted || consent.PoolDeletion || pool.Nodes != nil && *pool.Nodes == 0 {
				continue
			}
			nodes := "its nodes, which could not be counted,"
			if pool.Nodes != nil {
				nodes = fmt.Sprintf("its %d node(s)", *pool.Nodes)
			}
			remedy := `Restore the group and remove it with "delete instancegroup", which drains in steps`
			if pool.Name != g.Name {
				remedy = `If "replace -f" erased "scaling: floor" or "spread: zones" from the annotation kops-karpenter/settings, put it back`
			}
			report.Error("", fmt.Sprintf("this update would delete NodePool %s and drain %s all at once", pool.Name, nodes),
				remedy+". To delete the pool now, pass --"+PoolDeletionFlag)
		}
	}
	return refusals
}

func (g Group) refuseAdoption(report finding.Reporter, compatible bool) {
	const (
		replaces = "taking this group over from stock kOps would replace its nodes: "
		orAccept = ". To replace them, pass --" + ReplacementFlag
	)
	if !compatible {
		report.Error("metadata.annotations[kops-karpenter/settings].compatibility", replaces+strings.Join(g.Reasons[1:], ", "),
			`To keep them, set "compatibility: kops-1.37" in this annotation, on the group or on the Cluster`+orAccept)
		return
	}
	for _, fault := range stockFaults {
		if slices.ContainsFunc(g.Reasons, func(reason string) bool { return strings.HasPrefix(reason, fault.cause) }) {
			report.Error(fault.field, replaces+fault.why, "To keep them, "+fault.remedy+orAccept)
		}
	}
}
