package render

import (
	"math"
	"strconv"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

type budget struct {
	Nodes   string   `json:"nodes"`
	Reasons []string `json:"reasons"`
}

// driftBudget lets Karpenter replace as many nodes of a pool at once as a rolling update would. replicas is 0 for a dynamic pool.
// A percentage stays one where it can, though Karpenter rounds it up, and kOps rounds maxUnavailable down.
func driftBudget(g *provider.Group, replicas int) intstr.IntOrString {
	nodes, percent := sumOfPace(g)
	switch share, atOnce := driftShare(g), api.PaceOf(g.Cluster, g.InstanceGroup, replicas).AtOnce; {
	case share != nil && (replicas == 0 || nodesOf(*share, replicas) == min(atOnce, replicas)):
		return *share
	case replicas > 0:
		return intstr.FromInt32(int32(min(atOnce, math.MaxInt32)))
	case percent > 0:
		nodes++
		g.Report.Note("spec.rollingUpdate", "a budget cannot add a percentage to a number, so the percentage counts as one node", "Write both as numbers, or both as percentages")
	}
	return intstr.FromInt32(int32(min(max(nodes, 1), math.MaxInt32)))
}

// driftShare returns the budget as a percentage, or nil unless the settings are percentages alone.
func driftShare(g *provider.Group) *intstr.IntOrString {
	if nodes, percent := sumOfPace(g); nodes == 0 && percent > 0 {
		return new(intstr.FromString(strconv.Itoa(min(percent, 100)) + "%"))
	}
	return nil
}

// sumOfPace adds maxSurge and maxUnavailable, numbers and percentages apart.
func sumOfPace(g *provider.Group) (nodes, percent int) {
	wanted := api.RollingUpdateOf(g.Cluster, g.InstanceGroup)
	for _, value := range []*intstr.IntOrString{wanted.MaxSurge, wanted.MaxUnavailable} {
		// kOps's validation reports a value that is malformed.
		if n, _ := intstr.GetScaledValueFromIntOrPercent(value, 100, false); fi.ValueOf(value).Type == intstr.String {
			percent += max(n, 0)
		} else {
			nodes += max(n, 0)
		}
	}
	return nodes, percent
}

// nodesOf resolves a budget for a pool of that size, as Karpenter does.
func nodesOf(budget intstr.IntOrString, size int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(&budget, size, true)
	return n
}

// budgets paces drift as a rolling update, and leaves every other disruption at Karpenter's default.
func (r *Renderer) budgets(g *provider.Group, drift intstr.IntOrString, options settings.Group) []budget {
	if api.PaceOf(g.Cluster, g.InstanceGroup, 0).Disabled || options.Rollout == settings.RolloutManual {
		drift = intstr.FromInt32(0)
	}
	return []budget{{Nodes: drift.String(), Reasons: []string{"Drifted"}}, {Nodes: "10%", Reasons: r.traits.OtherDisruptions}}
}
