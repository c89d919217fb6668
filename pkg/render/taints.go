package render

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// parseTaint reads key[=value]:effect. kOps's parser also takes what the kubelet and the API server refuse.
func parseTaint(text string) (corev1.Taint, error) {
	parts, err := util.ParseTaint(text)
	if err != nil {
		return corev1.Taint{}, errors.New("it has more than one colon or equals sign")
	}
	taint := corev1.Taint{Key: parts["key"], Value: parts["value"], Effect: corev1.TaintEffect(parts["effect"])}
	if !slices.Contains([]corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, taint.Effect) {
		return taint, errors.New("its effect must be NoSchedule, PreferNoSchedule or NoExecute")
	}
	if faults := append(validation.IsQualifiedName(taint.Key), validation.IsValidLabelValue(taint.Value)...); len(faults) > 0 {
		return taint, errors.New(faults[0])
	}
	return taint, nil
}

func hasTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
}

// checkTaintList returns seen with the list's taints added.
func checkTaintList(field string, list []string, seen []corev1.Taint, report finding.Reporter) []corev1.Taint {
	for i, text := range list {
		at := fmt.Sprintf("%s[%d]", field, i)
		switch taint, err := parseTaint(text); {
		case err != nil:
			report.Error(at, fmt.Sprintf("%q is no taint: %v", text, err), "Write it as key=value:NoSchedule")
		case hasTaint(seen, taint) && !slices.Contains(seen, taint):
			report.Error(at, fmt.Sprintf("%s:%s is given twice with different values", taint.Key, taint.Effect), "Keep one of them")
		default:
			seen = append(seen, taint)
		}
	}
	return seen
}

func checkTaints(cluster *kops.Cluster, ig *kops.InstanceGroup, report finding.Reporter) {
	// The Cluster's own faults are reported on the Cluster.
	seen := checkTaintList("", fi.ValueOf(cluster.Spec.Kubelet).Taints, nil, new(finding.List).For(kindCluster, cluster.Name))
	seen = checkTaintList("spec.taints", ig.Spec.Taints, seen, report)
	checkTaintList("spec.kubelet.taints", fi.ValueOf(ig.Spec.Kubelet).Taints, seen, report)
}

// taints returns all that the kubelet registers with, split into those that stay and those that an agent lifts.
// Karpenter would buy nodes that pods cannot use if it missed one of the first, and more than they need if it missed one of the second.
func taints(g *provider.Group) (permanent, startup []corev1.Taint) {
	spec := &g.InstanceGroup.Spec
	for _, text := range slices.Concat(spec.Taints, spec.Kubelet.Taints) {
		switch taint, err := parseTaint(text); {
		case err != nil || hasTaint(permanent, taint) || hasTaint(startup, taint):
		case g.Compatible && slices.Contains(spec.Taints, text):
			permanent = append(permanent, taint)
		case taint.Key == karpv1.UnregisteredTaintKey || g.IgnoresForCompatibility("spec.kubelet.taints"):
		case strings.HasSuffix(taint.Key, "/agent-not-ready"), isStartupTaint(taint) && !g.Compatible:
			startup = append(startup, taint)
		default:
			permanent = append(permanent, taint)
		}
	}
	cilium := corev1.Taint{Key: "node.cilium.io/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}
	if g.Cluster.Spec.Networking.Cilium != nil && !g.Compatible {
		startup = append(slices.DeleteFunc(startup, func(t corev1.Taint) bool { return t.MatchTaint(&cilium) }), cilium)
	}
	return permanent, startup
}

// isStartupTaint knows the taints that the cluster autoscaler and Kubernetes expect something to lift once a node is ready.
func isStartupTaint(taint corev1.Taint) bool {
	prefixes := []string{"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"}
	keys := []string{corev1.TaintNodeNotReady, corev1.TaintNodeNetworkUnavailable, "node.cloudprovider.kubernetes.io/uninitialized"}
	return scheduling.IsKnownEphemeralTaint(&taint) || slices.Contains(keys, taint.Key) ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
}

// dropPermanentStartupTaints lets a patch declare one of spec.taints a startup taint. Karpenter refuses a taint in both lists.
func dropPermanentStartupTaints(pool *unstructured.Unstructured) {
	spec, _ := fieldpath.Get(pool.Object, "spec.template.spec").(map[string]any)
	permanent, _ := spec["taints"].([]any)
	startup, _ := spec["startupTaints"].([]any)
	if len(permanent) == 0 {
		return
	}
	identity := func(item any) string {
		taint, _ := item.(map[string]any)
		return fmt.Sprint(taint["key"], ":", taint["effect"])
	}
	permanent = slices.DeleteFunc(permanent, func(p any) bool {
		return slices.ContainsFunc(startup, func(s any) bool { return identity(s) == identity(p) })
	})
	if spec["taints"] = permanent; len(permanent) == 0 {
		delete(spec, "taints")
	}
}
