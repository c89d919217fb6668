package forecast

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
)

// reader is the API server that Karpenter's packages see: a simulation as it stands. They only read, so nothing is copied deeply.
type reader struct {
	client.Client
	*simulation
}

func (r reader) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	found := false
	switch object := object.(type) {
	case *corev1.Node:
		if n := r.present[key.Name]; n != nil {
			found = load(object, n.seen)
		}
	case *storagev1.CSINode:
		if n := r.present[key.Name]; n != nil {
			found = load(object, r.storage.csiNode(n.node))
		}
	case *corev1.PersistentVolumeClaim:
		found = load(object, r.storage.claims[key])
	case *corev1.PersistentVolume:
		found = load(object, r.storage.volumes[key.Name])
	case *storagev1.StorageClass:
		found = load(object, r.storage.classes[key.Name])
	default:
		return fmt.Errorf("a snapshot holds no %T", object)
	}
	if !found {
		return apierrors.NewNotFound(schema.GroupResource{Resource: "object"}, key.Name)
	}
	return nil
}

func (r reader) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	o := (&client.ListOptions{LabelSelector: labels.Everything()}).ApplyOptions(options)
	switch list := list.(type) {
	case *corev1.PodList:
		list.Items = nil
		for _, pod := range r.podsFor(o) {
			if o.LabelSelector.Matches(labels.Set(pod.Labels)) {
				list.Items = append(list.Items, *pod)
			}
		}
	case *corev1.NamespaceList:
		for _, namespace := range r.Namespaces {
			if o.LabelSelector.Matches(labels.Set(namespace.Labels)) {
				list.Items = append(list.Items, *namespace)
			}
		}
	case *policyv1.PodDisruptionBudgetList:
		for _, budget := range r.Budgets {
			list.Items = append(list.Items, *budget)
		}
	default:
		return fmt.Errorf("a snapshot holds no %T", list)
	}
	return nil
}

// podsFor returns the pods of a node, or the fewest of a namespace's that include all that the selector matches.
func (r reader) podsFor(o *client.ListOptions) []*corev1.Pod {
	if o.FieldSelector != nil {
		name, _ := o.FieldSelector.RequiresExactMatch("spec.nodeName")
		return r.present[name].bound
	}
	uids := r.labelled[podLabel{namespace: o.Namespace}]
	requirements, _ := o.LabelSelector.Requirements()
	for _, requirement := range requirements {
		if values, op := requirement.ValuesUnsorted(), requirement.Operator(); len(values) == 1 && (op == selection.Equals || op == selection.In) {
			if fewer := r.labelled[podLabel{o.Namespace, requirement.Key(), values[0]}]; len(fewer) < len(uids) {
				uids = fewer
			}
		}
	}
	var pods []*corev1.Pod
	for _, uid := range uids {
		if pod := r.placed[uid]; pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// podLabel indexes pods. With only a namespace, it stands for all the pods there.
type podLabel struct{ namespace, key, value string }

type noEvents struct{}

func (noEvents) Publish(...events.Event) {}

// index notes where a pod is. An entry of nil in placed is a pod that has been indexed, and has no node now.
func (s *simulation) index(pod *corev1.Pod) {
	if _, indexed := s.placed[pod.UID]; !indexed {
		add := func(label podLabel, uid types.UID) { s.labelled[label] = append(s.labelled[label], uid) }
		add(podLabel{namespace: pod.Namespace}, pod.UID)
		for key, value := range pod.Labels {
			add(podLabel{pod.Namespace, key, value}, pod.UID)
		}
	}
	s.placed[pod.UID] = pod
}
