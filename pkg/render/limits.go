package render

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// podLimitToCome stands in limits.pods while the patches apply, so that they can replace or remove it.
const podLimitToCome = "to come"

// limitPods turns a dynamic pool's limit on nodes into one that holds. Within one batch of pods,
// Karpenter charges new nodes to every resource of their type's capacity, and not to limits.nodes.
func (r *Renderer) limitPods(g *provider.Group, class, pool *unstructured.Unstructured, hadLimit bool, types []provider.Type, published *Output) {
	limits, _ := fieldpath.Get(pool.Object, "spec.limits").(map[string]any)
	if own, set := limits["pods"]; own != podLimitToCome && (set || hadLimit) {
		return
	}
	delete(limits, "pods")
	nodes, err := strconv.ParseInt(fmt.Sprint(limits["nodes"]), 10, 32)
	if err != nil || nodes < 0 {
		if limits != nil && len(limits) == 0 {
			unstructured.RemoveNestedField(pool.Object, "spec", "limits")
		}
		return
	}
	least, most := r.podsPerNode(g, class, types)
	earlier := r.earlierPods(g, published, pool.GetName())
	// Under a limit that the running nodes exceed, the pool could neither grow nor replace them.
	limit := nodes * max(most, earlier)
	limits["pods"] = strconv.FormatInt(limit, 10)
	remedy := "For an exact cap, set spec.kubelet.maxPods to what every type of the group can hold, or list types of one size"
	if earlier > most {
		pool.SetAnnotations(labels.Merge(pool.GetAnnotations(), labels.Set{api.EarlierPodsAnnotation: strconv.FormatInt(earlier, 10)}))
		remedy = fmt.Sprintf("Once the nodes that take %d pods are gone, publish spec.limits.pods: %d through the annotation %s, which you can then remove",
			earlier, nodes*most, api.NodePoolAnnotation)
	}
	bound := limit / least
	if least < most && limits[storageLimit] == nil && nodes > 0 {
		bound = min(bound, r.limitStorage(g, class, pool, nodes, published))
	}
	if bound > nodes {
		g.Report.Note("spec.maxSize", fmt.Sprintf("a node counts as %d to %d pods, so the limit of %d pods that stands for %d nodes lets one burst of pods launch up to %d",
			least, max(most, earlier), limit, nodes, bound), remedy)
	}
}

const storageLimit = string(corev1.ResourceEphemeralStorage)

// limitStorage also limits a pool by its nodes' disks, which unlike their pods are the same for every type. It returns the most nodes that this allows.
// It sets no limit if something may give the kubelet a larger disk than the class says, since the pool would then stop short of its size.
func (r *Renderer) limitStorage(g *provider.Group, class, pool *unstructured.Unstructured, nodes int64, published *Output) int64 {
	spec, size := &g.InstanceGroup.Spec, r.kubeletDiskSize(class)
	if size == 0 || fieldpath.Get(class.Object, "spec.instanceStorePolicy") != nil || len(spec.VolumeMounts)+len(spec.AdditionalUserData)+len(spec.Hooks)+len(g.Cluster.Spec.Hooks) > 0 {
		return math.MaxInt64
	}
	each := size
	if before := publishedPool(published, pool.GetName()); before != nil {
		// Under a limit that the running nodes exceed, the pool could neither grow nor replace them.
		each = max(each, r.kubeletDiskSize(published.NodeClass))
		if typed, err := api.As[karpv1.NodePool](before); err == nil {
			if storage, count := typed.Spec.Limits[corev1.ResourceEphemeralStorage], typed.Spec.Limits["nodes"]; count.Value() > 0 {
				each = max(each, storage.Value()/count.Value())
			}
		}
		if fieldpath.Get(published.NodeClass.Object, "spec.instanceStorePolicy") != nil {
			return math.MaxInt64
		}
	}
	set(pool.Object, resource.NewQuantity(nodes*each, resource.BinarySI).String(), "spec.limits."+storageLimit)
	return nodes * each / size
}

// publishedPool returns nil unless the group has a class and a pool of that name.
func publishedPool(published *Output, name string) *unstructured.Unstructured {
	if published == nil || published.NodeClass == nil {
		return nil
	}
	pool, _ := lo.Find(published.NodePools, func(pool *unstructured.Unstructured) bool { return pool.GetName() == name })
	return pool
}

// earlierPods returns the most pods that a node of a published pool can take.
func (r *Renderer) earlierPods(g *provider.Group, published *Output, name string) int64 {
	pool := publishedPool(published, name)
	if pool == nil {
		return 0
	}
	pods := r.maxPodsOf(published.NodeClass)
	if pods == 0 {
		pods = int64(provider.DefaultMaxPods)
		if _, most := podsOf(r.allowedTypes(g, pool)); g.AddressesBoundPods() && most > 0 {
			pods = min(pods, most)
		}
	}
	noted, _ := strconv.ParseInt(pool.GetAnnotations()[api.EarlierPodsAnnotation], 10, 32) // Most pools have none.
	return max(pods, noted)
}

// maxPodsOf returns 0 for a class that states no number.
func (r *Renderer) maxPodsOf(class *unstructured.Unstructured) int64 {
	pods, _ := strconv.ParseInt(fmt.Sprint(fieldpath.Get(class.Object, r.traits.Fields.Path("kubelet")+".maxPods")), 10, 32)
	return max(pods, 0)
}

func podsOf(types []provider.Type) (least, most int64) {
	least = math.MaxInt32
	for _, t := range types {
		if t.Pods > 0 {
			least, most = min(least, int64(t.Pods)), max(most, int64(t.Pods))
		}
	}
	return least, most
}

// podsPerNode returns the range of what a node counts as: Karpenter's figure for its type until it runs, and its kubelet's from then on.
func (r *Renderer) podsPerNode(g *provider.Group, class *unstructured.Unstructured, types []provider.Type) (least, most int64) {
	kubelet := int64(max(*cmp.Or(g.Kubelet.MaxPods, new(provider.DefaultMaxPods)), 1))
	if planned := r.maxPodsOf(class); planned > 0 {
		return min(planned, kubelet), max(planned, kubelet)
	}
	least, most = podsOf(types)
	if most == 0 {
		return kubelet, kubelet
	}
	if g.Kubelet.MaxPods != nil || !g.AddressesBoundPods() {
		most = max(most, kubelet)
	}
	return min(least, kubelet), most
}
