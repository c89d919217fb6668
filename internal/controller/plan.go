package controller

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// action is what an object that is not as published calls for.
type action string

const (
	create  action = "create"
	restore action = "restore"
	prune   action = "prune"
	// foreign is for somebody else's object that has the name of ours.
	foreign action = "foreign"
	// terminating is for a published object whose deletion waits for a finalizer.
	terminating action = "terminating"
)

// step is an action on one object. want is nil for prune, and live for create.
type step struct {
	action     action
	want, live *unstructured.Unstructured
	// fields are the paths at which live differs.
	fields []string
}

func (s step) object() *unstructured.Unstructured {
	if s.live != nil {
		return s.live
	}
	return s.want
}

// outcome records the spec that the API server made of a publication's. It differs from what the published CRD
// predicts under a mutating webhook or other CRDs, and writing it again would change nothing.
type outcome struct {
	hash       string
	uid        types.UID
	generation int64
}

func outcomeOf(p *publication, live *unstructured.Unstructured) outcome {
	return outcome{p.hash, live.GetUID(), live.GetGeneration()}
}

// plan lists the steps that bring the live objects to the publication, leaving out the held groups.
// Each class comes before its pools, and what is to be pruned comes last, pools first.
func plan(p *publication, live map[key]*unstructured.Unstructured, held sets.Set[string], outcomes map[key]outcome) []step {
	var steps []step
	for _, group := range slices.Sorted(maps.Keys(p.groups)) {
		if held.Has(group) {
			continue
		}
		for _, want := range p.groups[group].Objects() {
			s := step{want: want, live: live[keyOf(want)]}
			switch {
			case s.live == nil:
				s.action = create
			case !hasAddonLabels(s.live) && !appliedByKops(s.live):
				s.action = foreign
			case s.live.GetDeletionTimestamp() != nil:
				s.action = terminating
			default:
				s.action = restore
				if outcomes[keyOf(want)] != outcomeOf(p, s.live) {
					s.fields = fieldpath.Differences("spec", p.specs[keyOf(want)], s.live.Object["spec"])
				}
				s.fields = slices.Concat(s.fields,
					missing("metadata.labels", want.GetLabels(), s.live.GetLabels()),
					missing("metadata.annotations", want.GetAnnotations(), s.live.GetAnnotations()))
				if len(s.fields) == 0 {
					continue
				}
			}
			steps = append(steps, s)
		}
	}
	// Removing the last groups is left to channels, so that no mistake of ours can empty a cluster.
	if len(p.groups) == 0 {
		return steps
	}
	return append(steps, orphans(p, live, held)...)
}

func orphans(p *publication, live map[key]*unstructured.Unstructured, held sets.Set[string]) []step {
	var steps []step
	for k, object := range live {
		_, wanted := p.specs[k]
		group := object.GetLabels()[api.GroupLabel]
		// Labels alone are no proof: a user's copy of our pool has them too.
		ours := group != "" && hasAddonLabels(object) && appliedByKops(object)
		if !wanted && ours && !held.Has(group) && object.GetDeletionTimestamp() == nil {
			steps = append(steps, step{action: prune, live: object})
		}
	}
	rank := func(s step) int { return slices.Index([]string{api.KindNodePool}, s.live.GetKind()) }
	slices.SortFunc(steps, func(a, b step) int {
		return cmp.Or(rank(b)-rank(a), strings.Compare(b.live.GetName(), a.live.GetName()))
	})
	return steps
}

func hasAddonLabels(object *unstructured.Unstructured) bool {
	return len(missing("", addon.Labels(), object.GetLabels())) == 0
}

func appliedByKops(object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == live.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply
	})
}

// missing lists the paths of the wanted entries that live lacks. Further entries belong to others.
func missing(path string, want, live map[string]string) []string {
	var paths []string
	for name, value := range want {
		if got, found := live[name]; !found || got != value {
			paths = append(paths, path+"["+name+"]")
		}
	}
	slices.Sort(paths)
	return paths
}
