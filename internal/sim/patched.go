package sim

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// patchedArchitecture returns the one architecture that a group's patches choose, by name or through types or families, or "".
func (w *World) patchedArchitecture(options settings.Group) string {
	var chosen string
	for _, requirement := range options.PatchedRequirements() {
		key, architectures := fieldpath.Text(requirement, "key"), map[string]bool{}
		for _, entry := range fieldpath.List(requirement, "values") {
			switch value, _ := entry.(string); {
			case fieldpath.Text(requirement, "operator") != string(corev1.NodeSelectorOpIn):
			case key == corev1.LabelArchStable && (value == amd64 || value == arm64):
				architectures[value] = true
			case strings.HasSuffix(key, "/instance-type"):
				architectures[w.simulator.TypeArchitecture(value)] = true
			case strings.HasSuffix(key, "/instance-family"):
				// A type's name goes on with a dot or with a dash.
				architectures[max(w.simulator.TypeArchitecture(value+"."), w.simulator.TypeArchitecture(value+"-"))] = true
			}
		}
		for architecture := range architectures {
			if len(architectures) == 1 {
				chosen = architecture
			}
		}
	}
	return chosen
}
