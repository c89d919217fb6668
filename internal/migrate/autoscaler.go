package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

const (
	autoscalerField = "spec.clusterAutoscaler."
	maxWeight       = 100
)

// carryAutoscaler restates what the cluster autoscaler did for a group, and reports what Karpenter has no equal of.
func (c *conversion) carryAutoscaler(move *draft.Move) {
	g, config := move.New, fi.ValueOf(c.Cluster.Spec.ClusterAutoscaler)
	switch {
	case fi.ValueOf(g.Spec.MinSize) >= move.MaxSize:
		draft.Drop(&g.Spec.AutoscalePriority, move.Report, "spec.autoscalePriority", "the group has a fixed size, so it is left out")
		return
	case c.HasCluster && (!fi.ValueOf(config.Enabled) || !*cmp.Or(g.Spec.Autoscale, new(true))):
		move.Report.Warning("spec.maxSize", "kOps's cluster autoscaler does not scale this group, and Karpenter will", "For a fixed size, set minSize and maxSize to it")
		return
	}
	move.Report.Warning("spec.manager", "Karpenter ignores the annotations cluster-autoscaler.kubernetes.io/safe-to-evict and scale-down-disabled, "+
		"and also removes nodes whose pods have local storage or are in kube-system", "Protect such pods with karpenter.sh/do-not-disrupt or a PodDisruptionBudget")
	c.carryUnneededTime(move, cmp.Or(move.UnneededTime, fi.ValueOf(config.ScaleDownUnneededTime)))
	if slices.Contains(strings.Split(config.Expander, ","), "priority") {
		c.carryPriority(move, &config)
	} else if g.Spec.AutoscalePriority != 0 {
		move.Report.Note("spec.autoscalePriority", "it had no effect without the expander priority, and becomes the pool's weight", "")
	}

	report := c.Findings.For(api.KindCluster, c.Cluster.Name)
	for _, option := range []struct {
		field, instead string
		set            bool
	}{
		{"balanceSimilarNodeGroups", "it keeps no two groups even", fi.ValueOf(config.BalanceSimilarNodeGroups)},
		{"expander", "it takes the first pool that fits, by weight and then by name", config.Expander != "" && config.Expander != "priority"},
		{"ignoreDaemonSetsUtilization", "it always sets DaemonSets aside", config.IgnoreDaemonSetsUtilization != nil},
		{"maxNodeProvisionTime", "it gives a node 15 minutes to join", config.MaxNodeProvisionTime != ""},
		{"newPodScaleUpDelay", "it launches within seconds of a pending pod", config.NewPodScaleUpDelay != nil},
		{"scaleDownDelayAfterAdd", "only consolidateAfter delays the removal of a node", config.ScaleDownDelayAfterAdd != nil},
		{"scaleDownUnreadyTime", "it replaces a node that is not ready only with the feature gate NodeRepair", config.ScaleDownUnreadyTime != nil},
		{"scaleDownUtilizationThreshold", "it removes any node whose pods fit elsewhere, however full it is", config.ScaleDownUtilizationThreshold != nil},
		{"skipNodesWithCustomControllerPods", "it evicts such pods too", fi.ValueOf(config.SkipNodesWithCustomControllerPods)},
		{"skipNodesWithLocalStorage", "it evicts such pods too", fi.ValueOf(config.SkipNodesWithLocalStorage)},
		{"skipNodesWithSystemPods", "it evicts such pods too", fi.ValueOf(config.SkipNodesWithSystemPods)},
	} {
		if option.set {
			report.Warning(autoscalerField+option.field, "Karpenter has no equal of it: "+option.instead, "")
		}
	}
}

func (c *conversion) carryUnneededTime(move *draft.Move, written string) {
	g := move.New
	wait, err := time.ParseDuration(written)
	switch {
	case fi.ValueOf(g.Spec.InstanceProtection):
	case err != nil || wait < 0 || g.Annotations[api.NodePoolAnnotation] != "":
		move.Report.Note("spec.maxSize", "the cluster autoscaler removes a spare node after "+cmp.Or(written, "10m")+", and Karpenter after 1m",
			"To wait longer, set spec.disruption.consolidateAfter in the annotation "+api.NodePoolAnnotation)
	default:
		after := zeroUnits.ReplaceAllString(wait.Round(time.Second).String(), "$1$2")
		draft.Annotate(g, api.NodePoolAnnotation, map[string]any{"spec": map[string]any{"disruption": map[string]any{"consolidateAfter": after}}})
		move.Report.Note(settings.Field(api.NodePoolAnnotation, ""), "the cluster autoscaler's scaleDownUnneededTime becomes consolidateAfter: "+after, "")
	}
}

// zeroUnits matches the end of 1h0m0s and 45m0s.
var zeroUnits = regexp.MustCompile(`(h)0m0s$|(m)0s$`)

// carryPriority keeps the order of the priority expander. Weights run from 1 to 100, so other priorities give way to their ranks.
func (c *conversion) carryPriority(move *draft.Move, config *kops.ClusterAutoscalerConfig) {
	levels := map[int]bool{}
	var own int
	var listed bool
	for _, g := range c.Groups {
		if config.CustomPriorityExpanderConfig == nil && g.Spec.Role.HasNode() {
			levels[int(g.Spec.AutoscalePriority)], own, listed = true, int(move.Old.Spec.AutoscalePriority), true
		}
	}
	for key, patterns := range config.CustomPriorityExpanderConfig {
		level, err := strconv.Atoi(key)
		if err != nil {
			continue
		}
		levels[level] = true
		for _, name := range c.migrator.CloudGroupNames(c.Cluster, move.Old) {
			if slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := regexp.MatchString(pattern, name); return ok }) && (!listed || level > own) {
				own, listed = level, true
			}
		}
	}
	order := slices.Sorted(maps.Keys(levels))
	weight := own
	if listed && (order[0] < 0 || order[len(order)-1] > maxWeight) {
		weight = min(slices.Index(order, own)+1, maxWeight)
	}
	if move.New.Spec.AutoscalePriority = int16(weight); weight > 0 {
		move.Report.Note("spec.autoscalePriority", fmt.Sprintf("the expander's priority %d becomes the pool's weight, %d, which ranks it among Karpenter's groups alone", own, weight), "")
	}
}
