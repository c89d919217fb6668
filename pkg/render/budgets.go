package render

import (
	"cmp"
	"strconv"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

type budget struct {
	Nodes   string   `json:"nodes"`
	Reasons []string `json:"reasons"`
}

// pace is how many nodes may be replaced at once: a number, or a percentage of the pool.
type pace struct {
	nodes, percent int64
	// held says that nothing may be replaced.
	held bool
}

// paceOf allows as many nodes at once as kOps's roller would: maxSurge and maxUnavailable together, and at least one.
func paceOf(g *provider.Group, size sizes) pace {
	own, inherited := fi.ValueOf(g.InstanceGroup.Spec.RollingUpdate), fi.ValueOf(g.Cluster.Spec.RollingUpdate)
	surge, unavailable := cmp.Or(own.MaxSurge, inherited.MaxSurge), cmp.Or(own.MaxUnavailable, inherited.MaxUnavailable)
	p := pace{held: !*cmp.Or(own.DrainAndTerminate, inherited.DrainAndTerminate, new(true))}
	for _, value := range []*intstr.IntOrString{surge, unavailable} {
		if fi.ValueOf(value).Type == intstr.String {
			p.percent += scaled(value, 100, false)
		} else {
			p.nodes += scaled(value, 0, false)
		}
	}
	if p.nodes > 0 && p.percent > 0 {
		// A budget cannot be a sum. kOps counts a percentage as at least one node.
		if size.static > 0 {
			p.nodes = max(scaled(surge, size.static, true), 1) + max(scaled(unavailable, size.static, false), 1)
		} else {
			p.nodes++
			g.Report.Note("spec.rollingUpdate", "a budget cannot add a percentage to a number, so the percentage counts as one node", "Write both as numbers, or both as percentages")
		}
		p.percent = 0
	}
	p.nodes, p.percent = max(p.nodes, 1), min(p.percent, 100)
	return p
}

// scaled resolves a value against a number of nodes. kOps's validation reports those that are malformed.
func scaled(value *intstr.IntOrString, nodes int64, roundUp bool) int64 {
	n, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(value, &intstr.IntOrString{}), int(nodes), roundUp)
	return int64(max(n, 0))
}

// nodesOf resolves the pace for a pool of that size. Karpenter rounds up.
func (p pace) nodesOf(size int64) int64 {
	if p.percent > 0 {
		return (size*p.percent + 99) / 100
	}
	return p.nodes
}

// budgets paces drift as a rolling update, and leaves every other disruption at Karpenter's default.
func (r *Renderer) budgets(p pace, options settings.Group) []budget {
	drift := strconv.FormatInt(p.nodes, 10)
	switch {
	case p.held || options.Rollout == settings.RolloutManual:
		drift = "0"
	case p.percent > 0:
		drift = strconv.FormatInt(p.percent, 10) + "%"
	}
	return []budget{{Nodes: drift, Reasons: []string{"Drifted"}}, {Nodes: "10%", Reasons: r.traits.OtherDisruptions}}
}
