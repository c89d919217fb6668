package migrate

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const drifted = string(karpv1.DisruptionReasonDrifted)

// inferPool sets the fields that follow from the pool alone.
func (c *conversion) inferPool(i *imported) {
	spec := &i.TypedPool.Spec
	i.Infer(func(g *kops.InstanceGroup) {
		for key, value := range spec.Template.Metadata.Labels {
			if key != nodelabels.RoleLabelNode16 && (key != kops.NodeLabelInstanceGroup || value != g.Name) {
				draft.SetLabel(g, key, value)
			}
		}
	}, "spec.nodeLabels")
	i.Infer(func(g *kops.InstanceGroup) { setTaints(g, spec.Template.Spec.Taints) }, "spec.taints").Replacing(taintsPath)
	i.startupTaints = slices.DeleteFunc(slices.Clone(spec.Template.Spec.StartupTaints), func(taint corev1.Taint) bool {
		// The group adds Cilium's by itself. Kubernetes adds its own, and a node that registers with one twice is refused.
		domain, _, _ := strings.Cut(taint.Key, "/")
		return strings.HasSuffix(domain, ".kubernetes.io") && strings.HasPrefix(domain, "node.") && !i.Rendered() ||
			c.Cluster.Spec.Networking.Cilium != nil && taint.Key == "node.cilium.io/agent-not-ready" && taint.Effect == corev1.TaintEffectNoSchedule
	})
	i.Infer(func(g *kops.InstanceGroup) { setTaints(g, i.startupTaints) }, "spec.taints")
	if lifetime, err := time.ParseDuration(spec.Template.Spec.ExpireAfter); err == nil && lifetime > 0 {
		i.Replace("maxInstanceLifetime", func(g *kops.InstanceGroup) { g.Spec.MaxInstanceLifetime = &metav1.Duration{Duration: lifetime} })
	}
	if spec.Disruption.ConsolidateAfter == karpv1.Never {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.InstanceProtection = new(true) }, "spec.instanceProtection")
	}
	if spec.Replicas == nil && spec.Weight >= 1 && spec.Weight <= maxWeight {
		i.Replace("autoscalePriority", func(g *kops.InstanceGroup) { g.Spec.AutoscalePriority = int16(spec.Weight) })
	}
	c.inferSize(i, c.inferBudgets(i))
	inferTypes(i)
	inferCapacityTypes(i)
}

// setTaints adds taints to a group's, in place of those with the same key and effect.
func setTaints(g *kops.InstanceGroup, taints []corev1.Taint) {
	for _, taint := range taints {
		at := slices.IndexFunc(g.Spec.Taints, func(text string) bool {
			parts, _ := util.ParseTaint(text)
			return parts["key"] == taint.Key && parts["effect"] == string(taint.Effect)
		})
		if at < 0 {
			g.Spec.Taints = append(g.Spec.Taints, taint.ToString())
		} else {
			g.Spec.Taints[at] = taint.ToString()
		}
	}
}

// keepStartupTaints leaves to a patch the start-up taints that the group's field would make permanent.
func (i *imported) keepStartupTaints(rendered *draft.TypedPool) {
	i.startupTaints = slices.DeleteFunc(i.startupTaints, func(taint corev1.Taint) bool {
		return !slices.ContainsFunc(rendered.Spec.Template.Spec.StartupTaints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
	})
}

// inferSize takes the number of nodes that drift may replace at once.
func (c *conversion) inferSize(i *imported, pace intstr.IntOrString) {
	replicas := i.TypedPool.Spec.Replicas
	if replicas != nil {
		if *replicas <= 0 {
			i.ReportPool(finding.Error, "spec.replicas", "a group with no static nodes is a dynamic one", "Raise it, or remove it")
		}
		i.Base.Spec.MinSize = replicas
		if c.Settings(i.Base).Scaling != settings.ScalingFixed {
			draft.SetSetting(i.Base, "scaling", settings.ScalingFixed)
		}
		if c.Settings(i.Base).Spread == settings.SpreadZones {
			draft.SetSetting(i.Base, "spread", settings.SpreadAny)
		}
		if i.TypedPool.Spec.Disruption.ConsolidateAfter == "0s" {
			// It is the API server's default, and a static pool is never consolidated.
			i.Forget(consolidateAfterPath)
		}
	}
	limit, err := strconv.ParseInt(fmt.Sprint(i.TypedPool.Spec.Limits.Nodes), 10, 32)
	if err != nil || limit <= 0 {
		return
	}
	size := new(int32(limit))
	if replicas != nil {
		// A static group adds the room for replacements to its size.
		room, _ := intstr.GetScaledValueFromIntOrPercent(&pace, int(*replicas), true)
		switch least := min(int64(*replicas)+int64(max(room, 1)), math.MaxInt32); {
		case limit < least:
			i.ReportPool(finding.Note, i.Table.Path("maxSize"), fmt.Sprintf("it rises to %d, so that new nodes can join before old ones go", least), "")
			fallthrough
		case limit == least:
			size = replicas
		}
	}
	i.Replace("maxSize", func(g *kops.InstanceGroup) { g.Spec.MaxSize = size })
}

// inferBudgets moves the standing budget for drift to rollingUpdate and rollout, and returns it. Karpenter applies
// a budget to each of its reasons apart, so one that names several can be split.
func (c *conversion) inferBudgets(i *imported) intstr.IntOrString {
	budgets, written := i.TypedPool.Spec.Disruption.Budgets, fieldpath.List(i.Pool.Object, budgetsPath)
	if written == nil {
		return intstr.FromInt32(1)
	}
	rollout, nodes, rest := settings.RolloutDrift, "", []any{}
	for n, budget := range budgets {
		others := slices.DeleteFunc(slices.Clone(budget.Reasons), func(reason string) bool { return reason == drifted })
		if len(budget.Reasons) == 0 {
			others = c.driver.Traits().OtherDisruptions
		}
		held := strings.TrimSuffix(budget.Nodes, "%") == "0"
		switch {
		case budget.Schedule != "" || budget.Nodes == "" || len(budget.Reasons) > 0 && len(others) == len(budget.Reasons) || nodes != "" && !held:
			rest = append(rest, written[n])
			continue
		case held:
			rollout = settings.RolloutManual
		default:
			nodes = budget.Nodes
		}
		if len(others) > 0 {
			rest = append(rest, map[string]any{"nodes": budget.Nodes, "reasons": list(others)})
		}
	}
	draft.Set(i.Pool.Object, rest, fieldpath.Split(budgetsPath)...)
	if c.Settings(i.Base).Rollout != rollout {
		draft.SetSetting(i.Base, "rollout", rollout)
	}
	switch {
	case nodes == "" && rollout == settings.RolloutManual:
		return intstr.FromInt32(1)
	case nodes == "":
		nodes = "100%"
	}
	pace, inherited := intstr.Parse(nodes), fi.ValueOf(c.Cluster.Spec.RollingUpdate)
	var update kops.RollingUpdate
	if inherited.MaxSurge != nil || inherited.MaxUnavailable != nil {
		update = kops.RollingUpdate{MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(0))}
	}
	switch {
	case pace.Type == intstr.String && i.TypedPool.Spec.Replicas != nil:
		// Of a static pool, only maxSurge is rounded up as a budget is.
		update.MaxSurge = &pace
	case nodes != "1" || update.MaxSurge != nil:
		update.MaxUnavailable = &pace
	}
	i.Base.Spec.RollingUpdate = lo.EmptyableToPtr(update)
	return pace
}

func list(values []string) []any {
	items := make([]any, len(values))
	for n, value := range values {
		items[n] = value
	}
	return items
}
