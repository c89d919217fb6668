package settings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

// Headroom is room that a group keeps free, for that many pods that each request the resources.
type Headroom struct {
	Pods      int64
	Resources corev1.ResourceList
}

// maxHeadroom is far more pods than a group needs room for. Karpenter places each of them in every round.
const maxHeadroom = 1000

// headroom reads null as no headroom, by which a group turns off the Cluster's.
func (d *decoder) headroom(at place, value any) *Headroom {
	if value == nil {
		return nil
	}
	before := len(d.findings)
	h, fields := &Headroom{Pods: 1, Resources: corev1.ResourceList{}}, d.mapping(at, value)
	for _, key := range sortedKeys(fields) {
		name, text := corev1.ResourceName(key), fmt.Sprint(fields[key])
		amount, malformed := resource.ParseQuantity(text)
		_, whole := amount.AsInt64()
		extended := strings.Contains(key, "/") && len(content.IsLabelKey(key)) == 0
		switch known := []string{"pods", "cpu", "memory", "ephemeral-storage"}; {
		case !slices.Contains(known, key) && !extended && !strings.HasPrefix(key, corev1.ResourceHugePagesPrefix):
			d.fail(at.child(key), "unknown resource", input.SpellingRemedy(key, known))
		case name == corev1.ResourcePods && (malformed != nil || !whole || amount.Sign() < 0 || amount.Value() > maxHeadroom):
			d.fail(at.child(key), fmt.Sprintf("must be a whole number from 0 to %d", maxHeadroom), "Write how many pods to keep room for")
		case name == corev1.ResourcePods:
			h.Pods = amount.Value()
		case malformed != nil || amount.Sign() <= 0 || extended && !whole:
			d.fail(at.child(key), "must be an amount above 0", "Write it as in a pod's requests, such as 500m, 2Gi or 1")
		default:
			h.Resources[name] = amount
		}
	}
	if len(d.findings) == before && h.Pods > 0 && len(h.Resources) == 0 {
		d.fail(at, "does not say how large a pod to keep room for", "Add cpu or memory, as in {pods: 2, cpu: 1500m, memory: 2Gi}")
	}
	return lo.Ternary(len(d.findings) == before && h.Pods > 0, h, nil)
}
