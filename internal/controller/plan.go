package controller

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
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

// plan lists the steps that bring the live objects to the publication, leaving out the groups to skip.
// Each class comes before its pools, and what is to be pruned comes last, pools first.
func plan(p *publication, objects map[key]*unstructured.Unstructured, skip sets.Set[string], outcomes map[key]outcome) []step {
	var steps, orphans []step
	wanted := (&published.Manifest{Groups: p.groups}).GroupObjects()
	for _, c := range live.Compare(wanted, lo.Values(objects), func(o *unstructured.Unstructured) any { return p.specs[keyOf(o)] }) {
		s := step{want: c.Published, live: c.Live}
		switch {
		case skip.Has(published.OwnerOf(cmp.Or(s.want, s.live))):
			continue
		case s.want == nil:
			// Labels alone are no proof: a user's copy of our pool has them too.
			ours := s.live.GetLabels()[api.GroupLabel] != "" && hasAddonLabels(s.live) && appliedByKops(s.live)
			// Removing the last groups is left to channels, so that no mistake of ours can empty a cluster.
			if ours && s.live.GetDeletionTimestamp() == nil && len(wanted) > 0 {
				orphans = append(orphans, step{action: prune, live: s.live})
			}
			continue
		case s.live == nil:
			s.action = create
		case !hasAddonLabels(s.live) && !appliedByKops(s.live):
			s.action = foreign
		case s.live.GetDeletionTimestamp() != nil:
			s.action = terminating
		default:
			s.action, s.fields = restore, slices.Concat(lo.Ternary(outcomes[keyOf(s.want)] == outcomeOf(p, s.live), nil, c.Fields),
				missing("metadata.labels", s.want.GetLabels(), s.live.GetLabels()),
				missing("metadata.annotations", s.want.GetAnnotations(), s.live.GetAnnotations()))
			if len(s.fields) == 0 {
				continue
			}
		}
		steps = append(steps, s)
	}
	slices.Reverse(orphans)
	pools, classes := lo.FilterReject(orphans, func(s step, _ int) bool { return s.live.GetKind() == api.KindNodePool })
	return slices.Concat(steps, pools, classes)
}

func hasAddonLabels(object *unstructured.Unstructured) bool {
	return len(missing("", addon.Labels(), object.GetLabels())) == 0
}

func appliedByKops(object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == live.ChannelsManager && entry.Operation == metav1.ManagedFieldsOperationApply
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
