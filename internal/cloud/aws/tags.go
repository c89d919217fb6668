package aws

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
)

// templateTag starts the tags that tell the cluster autoscaler what a group's nodes will be like.
const templateTag = "k8s.io/cluster-autoscaler/node-template/"

// promisedLabels returns the node labels that tags promise, but for those that Karpenter and kOps set themselves.
func promisedLabels(tags map[string]string) map[string]string {
	promised := map[string]string{}
	for tag, value := range tags {
		key, ok := strings.CutPrefix(tag, templateTag+"label/")
		if ok && key != nodelabels.RoleLabelNode16 && !karpv1.WellKnownLabels.Has(key) && karpv1.NormalizedLabels[key] == "" {
			promised[key] = value
		}
	}
	return promised
}

// carryTemplateTags gives the pool what the tags promise. Karpenter reads no tags, so it would launch no node for a pod that selects such a label.
func carryTemplateTags(m *draft.Move) {
	g := m.New
	tags := labels.Merge(m.Cluster.Spec.CloudLabels, g.Spec.CloudLabels)
	promised := promisedLabels(tags)
	for _, tag := range slices.Sorted(maps.Keys(tags)) {
		rest, ok := strings.CutPrefix(tag, templateTag)
		if !ok {
			continue
		}
		field := "spec.cloudLabels[" + tag + "]"
		kind, key, _ := strings.Cut(rest, "/")
		_, isPromised := promised[key]
		_, isSet := g.Spec.NodeLabels[key]
		switch {
		case kind == "label" && isPromised && !isSet:
			draft.SetLabel(g, key, tags[tag])
			m.Report.Note(field, "Karpenter reads no tags, so the label goes to spec.nodeLabels", "")
		case kind == "taint" && !slices.ContainsFunc(g.Spec.Taints, func(text string) bool { taint, _ := util.ParseTaint(text); return taint["key"] == key }):
			g.Spec.Taints = append(g.Spec.Taints, strings.Replace(key+"="+tags[tag], "=:", ":", 1))
			m.Report.Warning(field, "Karpenter reads no tags, so the taint goes to spec.taints, and every new node has it", "Remove it there if the old nodes do not have it")
		case kind == "label" || kind == "taint":
		case rest == "autoscaling-options/scaledownunneededtime":
			m.UnneededTime = tags[tag]
		default:
			m.Report.Warning(field, "only the cluster autoscaler reads this tag. Karpenter goes by the instance type and the root volume", "")
		}
		delete(g.Spec.CloudLabels, tag)
	}
}
