package forecast

import (
	"fmt"
	"iter"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
)

// podSelector selects pods by their labels, in some namespaces or, if those are nil, in all.
type podSelector struct {
	namespaces sets.Set[string]
	labels     labels.Selector
}

func (s podSelector) matches(pod *corev1.Pod) bool {
	return (s.namespaces == nil || s.namespaces.Has(pod.Namespace)) && s.labels.Matches(labels.Set(pod.Labels))
}

func (s podSelector) and(other podSelector) podSelector {
	requirements, selectable := other.labels.Requirements()
	both := podSelector{namespaces: s.namespaces, labels: lo.Ternary(selectable, s.labels.Add(requirements...), labels.Nothing())}
	if s.namespaces == nil {
		both.namespaces = other.namespaces
	} else if other.namespaces != nil {
		both.namespaces = s.namespaces.Intersection(other.namespaces)
	}
	return both
}

func (s podSelector) id() string {
	return fmt.Sprint(s.namespaces == nil, sets.List(s.namespaces), s.labels.Empty(), s.labels)
}

// podLabel is a label in a namespace. With no namespace it stands for all, and with no key for every pod.
type podLabel struct{ namespace, key, value string }

func labelsOfPod(pod *podInfo) iter.Seq[podLabel] {
	return func(yield func(podLabel) bool) {
		for _, namespace := range [...]string{pod.Namespace, ""} {
			if !yield(podLabel{namespace: namespace}) {
				return
			}
			for key, value := range pod.Labels {
				if !yield(podLabel{namespace, key, value}) {
					return
				}
			}
		}
	}
}

// index finds the pods that a selector matches, and the terms that match a pod, without a look at all the others.
type index struct {
	all   []*podInfo
	pods  map[podLabel][]*podInfo
	terms map[podLabel][]*term
}

// narrowest returns labels of which every pod that the selector matches has one, and as few others as can be.
func (x *index) narrowest(s podSelector) []podLabel {
	if x.pods == nil {
		x.pods, x.terms = map[podLabel][]*podInfo{}, map[podLabel][]*term{}
		for _, pod := range x.all {
			for label := range labelsOfPod(pod) {
				x.pods[label] = append(x.pods[label], pod)
			}
		}
	}
	requirements, selectable := s.labels.Requirements()
	if !selectable {
		return nil
	}
	namespace := ""
	if s.namespaces.Len() == 1 {
		namespace = s.namespaces.UnsortedList()[0]
	}
	size := func(labels []podLabel) int {
		return lo.SumBy(labels, func(label podLabel) int { return len(x.pods[label]) })
	}
	best := []podLabel{{namespace: namespace}}
	for _, r := range requirements {
		if r.Operator() != selection.Equals && r.Operator() != selection.In {
			continue
		}
		if own := lo.Map(r.Values().List(), func(value string, _ int) podLabel { return podLabel{namespace, r.Key(), value} }); size(own) < size(best) {
			best = own
		}
	}
	return best
}

func (x *index) podsMatching(s podSelector) (pods []*podInfo) {
	for _, label := range x.narrowest(s) {
		pods = append(pods, predicates.Filter(x.pods[label], func(pod *podInfo) bool { return s.matches(pod.Pod) })...)
	}
	return pods
}

func (x *index) addTerm(t *term) {
	for _, label := range x.narrowest(t.podSelector) {
		x.terms[label] = append(x.terms[label], t)
	}
}

func (x *index) termsMatching(pod *podInfo) (terms []*term) {
	if len(x.terms) == 0 {
		return nil
	}
	for label := range labelsOfPod(pod) {
		for _, t := range x.terms[label] {
			if t.matches(pod.Pod) {
				terms = append(terms, t)
			}
		}
	}
	slices.SortFunc(terms, func(a, b *term) int { return a.number - b.number })
	return terms
}
