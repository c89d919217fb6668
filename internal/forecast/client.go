package forecast

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// reader is the API server that Karpenter's packages see: a simulation as it stands. They only read, so nothing is copied deeply.
type reader struct {
	client.Client
	*simulation
	// shown holds the nodes whose pods Karpenter is told of, and hosts those of the pods that it has listed.
	shown, hosts map[string]*placement
}

func (s *simulation) reader(shown ...*placement) reader {
	return reader{simulation: s, shown: lo.KeyBy(shown, (*placement).GetName), hosts: map[string]*placement{}}
}

func (r reader) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if node, wanted := object.(*corev1.Node); wanted && r.hosts[key.Name] != nil {
		*node = *r.asKarpenterSees(r.hosts[key.Name])
		return nil
	}
	return apierrors.NewNotFound(schema.GroupResource{Resource: "object"}, key.Name)
}

func (r reader) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	o := (&client.ListOptions{LabelSelector: labels.Everything()}).ApplyOptions(options)
	switch list := list.(type) {
	case *corev1.PodList:
		list.Items = r.listPods(o)
	case *corev1.NamespaceList:
		list.Items = lo.FromSlicePtr(predicates.Filter(r.Namespaces, func(n *corev1.Namespace) bool { return o.LabelSelector.Matches(labels.Set(n.Labels)) }))
	case *policyv1.PodDisruptionBudgetList:
		list.Items = lo.FromSlicePtr(r.Budgets)
	default:
		return fmt.Errorf("a snapshot holds no %T", list)
	}
	return nil
}

// listPods returns those of a node, or those of a namespace that a selector matches.
func (r reader) listPods(o *client.ListOptions) (pods []corev1.Pod) {
	if o.FieldSelector != nil {
		name, _ := o.FieldSelector.RequiresExactMatch("spec.nodeName")
		return lo.Map(fi.ValueOf(r.shown[name]).bound, func(pod *podInfo, _ int) corev1.Pod { return boundTo(pod, r.shown[name]) })
	}
	for _, pod := range r.index.podsMatching(podSelector{sets.New(o.Namespace), o.LabelSelector}) {
		for _, n := range r.nodesOf(pod) {
			r.hosts[n.Name], pods = n, append(pods, boundTo(pod, n))
		}
	}
	return pods
}

// boundTo returns a pod as Karpenter is to see it on a node. Its volumes are left to our own checks.
func boundTo(pod *podInfo, n *placement) corev1.Pod {
	bound := *pod.Pod
	bound.Spec.NodeName, bound.Spec.Volumes = n.Name, nil
	if pod.template {
		bound.Name += "-" + n.Name
	}
	return bound
}

// asKarpenterSees returns a node that has joined and has no NodeClaim, for which Karpenter would overlook some taints.
func (s *simulation) asKarpenterSees(n *placement) *corev1.Node {
	seen := *n.Node
	seen.Spec.ProviderID, seen.Spec.Taints = n.Name, n.taints
	seen.Labels = lo.Assign(n.Labels, map[string]string{karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true"})
	if s.stance == cautious && n.launch != nil {
		maps.DeleteFunc(seen.Labels, func(key, _ string) bool { return n.launch.guessed[key] != "" })
		seen.Status.Allocatable = n.launch.leastAllocatable
	}
	return &seen
}

// forKarpenter returns a copy of a pod that needs a node, with what the cloud's provider and Karpenter's settings make of it.
func (m *model) forKarpenter(info *podInfo) *corev1.Pod {
	pod := info.DeepCopy()
	// Karpenter would leave a pod with resource claims out.
	pod.Spec.Volumes, pod.Spec.ResourceClaims = nil, nil
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Resources.Claims = nil
		}
	}
	pod.Spec.NodeSelector = lo.MapKeys(pod.Spec.NodeSelector, func(_, key string) string { return m.normalized(key) })
	for _, term := range requiredNodeTerms(pod) {
		for i, expression := range term.MatchExpressions {
			term.MatchExpressions[i].Key = m.normalized(expression.Key)
		}
	}
	if m.Settings["scheduler-config"] != "" {
		pod.Spec.TopologySpreadConstraints = (&corev1.PodSpec{TopologySpreadConstraints: m.spreadOf(pod)}).DeepCopy().TopologySpreadConstraints
	}
	return pod
}

// normalized returns the usual label of the zone for that of a storage driver.
func (m *model) normalized(key string) string {
	return lo.Ternary(m.Catalog != nil && slices.Contains(m.Catalog.ZoneLabels, key), corev1.LabelTopologyZone, key)
}

// volumeRequirements returns the sets of requirements of which a node must meet one for the pod's volumes.
func (m *model) volumeRequirements(pod *podInfo) []scheduling.Requirements {
	all := []scheduling.Requirements{scheduling.NewRequirements()}
	for _, v := range pod.volumes {
		for _, need := range v.needs {
			all = lo.CrossJoinBy2(all, need.terms, func(before scheduling.Requirements, term corev1.NodeSelectorTerm) scheduling.Requirements {
				both := scheduling.NewRequirements(before.Values()...)
				for _, e := range term.MatchExpressions {
					both.Add(scheduling.NewRequirement(m.normalized(e.Key), e.Operator, e.Values...))
				}
				return both
			})
		}
	}
	return predicates.Filter(all, func(r scheduling.Requirements) bool { return len(r) > 0 })
}

type noEvents struct{}

func (noEvents) Publish(...events.Event) {}
