package render

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// kubeletFigures states what the node really keeps back. Karpenter would otherwise assume EKS's or GKE's reservations.
func kubeletFigures(spec *kops.KubeletConfigSpec) provider.Kubelet {
	figures := provider.Kubelet{
		MaxPods:        spec.MaxPods,
		SystemReserved: spec.SystemReserved,
		KubeReserved:   map[string]string{"cpu": "0", "memory": "0", "ephemeral-storage": "0"},
	}
	maps.Copy(figures.KubeReserved, spec.KubeReserved)
	// checkKubelet has reported a malformed list.
	figures.EvictionHard, _ = parseEviction(fi.ValueOf(spec.EvictionHard))
	return figures
}

// parseEviction reads the kubelet's "signal<threshold,...", and keeps the signals that a NodeClass takes.
// The others do not change what fits on a node.
func parseEviction(list string) (map[string]string, error) {
	known := []string{"memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available", "imagefs.inodesFree", "pid.available"}
	thresholds := map[string]string{}
	for entry := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		signal, threshold, _ := strings.Cut(entry, "<")
		signal, threshold = strings.TrimSpace(signal), strings.TrimSpace(threshold)
		if signal == "" || !validThreshold(threshold) {
			return nil, fmt.Errorf("%q is not a signal, a < and a quantity or percentage", entry)
		}
		if slices.Contains(known, signal) {
			thresholds[signal] = threshold
		}
	}
	return thresholds, nil
}

func validThreshold(threshold string) bool {
	if number, isPercentage := strings.CutSuffix(threshold, "%"); isPercentage {
		percent, err := strconv.ParseFloat(number, 64)
		return err == nil && percent >= 0 && percent <= 100
	}
	// The parser works an exponent out in full, which for a long one takes minutes.
	if _, exponent, found := strings.Cut(strings.ToLower(threshold), "e"); found && len(exponent) > 3 {
		return false
	}
	quantity, err := resource.ParseQuantity(threshold)
	return err == nil && quantity.Sign() >= 0
}

// checkKubelet checks the kubelet block of a Cluster or a group.
func (r *Renderer) checkKubelet(spec *kops.KubeletConfigSpec, compatible bool, report finding.Reporter) {
	if _, err := parseEviction(fi.ValueOf(spec.EvictionHard)); err != nil {
		report.Error("spec.kubelet.evictionHard", err.Error(), "Write it as memory.available<100Mi,nodefs.available<10%")
	}
	if spec.MaxPods != nil && *spec.MaxPods < 1 {
		report.Error("spec.kubelet.maxPods", "Karpenter would find no room for a pod on any node", "Remove the field for the default")
	}
	r.checkLabels("spec.kubelet.nodeLabels", spec.NodeLabels, compatible, report)
	checkTaintList("spec.kubelet.taints", spec.Taints, nil, report)
}
