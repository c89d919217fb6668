package planner

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	testingclock "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const requirementsPath = "spec.template.spec.requirements"

type poolComparison struct {
	comparison
	after *karpv1.NodePool
}

func (p *planner) comparePools(oldObject, newObject, class *unstructured.Unstructured) (*poolComparison, error) {
	adopted := oldObject.GetLabels()[api.GroupLabel] == ""
	oldObject, newObject = p.Default(oldObject), p.Default(newObject)
	before, err := api.As[karpv1.NodePool](oldObject)
	if err != nil {
		return nil, err
	}
	after, err := api.As[karpv1.NodePool](newObject)
	if err != nil {
		return nil, err
	}

	c := &poolComparison{after: after}
	c.changes = p.groupDiffer().objects(oldObject, newObject)
	hash := after.Hash()
	hashed := drift{hits: func(claim *karpv1.NodeClaim) bool { return claim.Annotations[karpv1.NodePoolHashAnnotationKey] != hash }}
	rehashed := before.Hash() != hash
	for _, change := range c.changes {
		switch {
		case !strings.HasPrefix(change.Path, "spec.") || strings.HasPrefix(change.Path, requirementsPath):
		case (change.Path == "spec.limits.pods" || change.Path == "spec.limits.ephemeral-storage") && !before.Spec.Limits["nodes"].Equal(after.Spec.Limits["nodes"]):
			// These follow from the limit on nodes, which is the cause to name.
		case rehashed && strings.HasPrefix(change.Path, "spec.template."):
			hashed.causes = append(hashed.causes, p.fieldCause(change.Path, adopted))
		default:
			c.mild = append(c.mild, p.fieldCause(change.Path, adopted))
		}
	}
	if p.OldIsUnannounced {
		hashed.causes = append(hashed.causes, cause{text: unannounced})
	}
	c.drifts = slices.Concat([]drift{hashed}, p.requirementDrifts(before, after, class))

	if api.Consolidates(after) && p.widens(before, after, class) && (p.Live == nil || len(p.claims[after.Name]) > 0) && !p.isEmpty(after.Name) {
		p.widened.Insert(published.OwnerOf(after))
		c.mild = append(c.mild, cause{text: "consolidation may swap its nodes for cheaper ones that it now allows"})
	}
	if api.HoldsDrift(before) && !api.HoldsDrift(after) {
		c.drifts = append(c.drifts, drift{
			causes: because("nodes that have drifted are no longer held"),
			hits:   func(claim *karpv1.NodeClaim) bool { return api.ClaimIs(claim, karpv1.ConditionTypeDrifted) },
			unseen: ruledOut,
		})
	}
	return c, nil
}

// requirementDrifts returns a drift for each label whose requirement changed. Requirements are not hashed:
// a node drifts when its labels no longer meet them.
func (p *planner) requirementDrifts(before, after *karpv1.NodePool, class *unstructured.Unstructured) []drift {
	old := scheduling.NewNodeSelectorRequirementsWithMinValues(before.Spec.Template.Spec.Requirements...)
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(after.Spec.Template.Spec.Requirements...)
	var drifts []drift
	relisted := listsTypes(old) != listsTypes(wanted)
	for _, key := range sets.List(old.Keys().Union(wanted.Keys())) {
		if old.Has(key) == wanted.Has(key) && describe(old.Get(key)) == describe(wanted.Get(key)) {
			continue
		}
		d := drift{causes: []cause{p.requirementCause(key, relisted)}, unseen: ruledOut, hits: func(*karpv1.NodeClaim) bool { return false }}
		if wanted.Has(key) {
			requirement := wanted.Get(key)
			d.unseen = p.excludes(requirement, before, old, class)
			d.hits = func(claim *karpv1.NodeClaim) bool {
				if !api.ClaimIs(claim, karpv1.ConditionTypeLaunched) {
					return d.unseen != ruledOut
				}
				return scheduling.NewLabelRequirements(claim.Labels).Compatible(scheduling.NewRequirements(requirement)) != nil
			}
		}
		drifts = append(drifts, d)
	}
	return drifts
}

// widens reports whether a pool may launch a node that it could not before.
func (p *planner) widens(before, after *karpv1.NodePool, class *unstructured.Unstructured) bool {
	old := scheduling.NewNodeSelectorRequirementsWithMinValues(before.Spec.Template.Spec.Requirements...)
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(after.Spec.Template.Spec.Requirements...)
	return slices.ContainsFunc(old.Values(), func(r *scheduling.Requirement) bool {
		return r.Key != corev1.LabelTopologyZone && describe(r) != describe(wanted.Get(r.Key)) && p.excludes(r, after, wanted, class) != ruledOut
	})
}

func listsTypes(r scheduling.Requirements) bool {
	return r.Get(corev1.LabelInstanceTypeStable).Operator() == corev1.NodeSelectorOpIn
}

// describe is Requirement.String without its limit of five values.
func describe(r *scheduling.Requirement) string {
	return r.String() + strings.Join(slices.Sorted(slices.Values(r.Values())), ",")
}

// excludes tells whether a requirement shuts out nodes that the old pool could have launched.
func (p *planner) excludes(wanted *scheduling.Requirement, before *karpv1.NodePool, old scheduling.Requirements, class *unstructured.Unstructured) likelihood {
	key := wanted.Key
	if values := p.knownValues(key, before, old, class); values != nil {
		switch kept := slices.DeleteFunc(slices.Clone(values), func(v string) bool { return !wanted.Has(v) }); len(kept) {
		case len(values):
			return ruledOut
		case 0:
			return certain
		}
		return possible
	}
	if !old.Has(key) && key == corev1.LabelArchStable {
		// The image decides it, and a change of image is a drift of its own.
		return ruledOut
	}
	if (!old.Has(key) || allowsAbsence(old.Get(key))) && !allowsAbsence(wanted) {
		return possible
	}
	// Each requirement is a range with some values left out, so it is enough to compare them at the values that they name.
	allowed := old.Get(key)
	probes := slices.Concat(allowed.Values(), wanted.Values(), bounds(allowed), bounds(wanted), []string{"0", "2147483647", "any other value"})
	if slices.ContainsFunc(probes, func(v string) bool { return allowed.Has(v) && !wanted.Has(v) }) {
		return possible
	}
	return ruledOut
}

func allowsAbsence(r *scheduling.Requirement) bool {
	return r.Operator() == corev1.NodeSelectorOpNotIn || r.Operator() == corev1.NodeSelectorOpDoesNotExist
}

// bounds returns the numbers at and next to the ends of a requirement's range.
func bounds(r *scheduling.Requirement) []string {
	var numbers []string
	for _, word := range strings.FieldsFunc(r.String(), func(c rune) bool { return c < '0' || c > '9' }) {
		if n, err := strconv.Atoi(word); err == nil {
			numbers = append(numbers, strconv.Itoa(n-1), word, strconv.Itoa(n+1))
		}
	}
	return numbers
}

// knownValues returns all the values that a label can have on the old pool's nodes, or nil if they cannot be listed.
func (p *planner) knownValues(key string, before *karpv1.NodePool, old scheduling.Requirements, class *unstructured.Unstructured) []string {
	if value, ok := before.Spec.Template.Labels[key]; ok {
		return []string{value}
	}
	if types := old.Get(corev1.LabelInstanceTypeStable); types.Operator() == corev1.NodeSelectorOpIn {
		values := sets.New[string]()
		for _, name := range types.Values() {
			values.Insert(p.typeLabels(name)[key])
		}
		if !values.Has("") {
			return slices.DeleteFunc(sets.List(values), func(v string) bool { return !old.Get(key).Has(v) })
		}
	}
	switch {
	case old.Get(key).Operator() == corev1.NodeSelectorOpIn:
		return old.Get(key).Values()
	case old.Has(key):
		return nil
	case key == corev1.LabelOSStable:
		return []string{string(corev1.Linux)}
	case key == karpv1.CapacityTypeLabelKey:
		return []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot}
	case p.drift.ImpliedLabel != nil && class != nil:
		if value := p.drift.ImpliedLabel(class.Object, key); value != "" {
			return []string{value}
		}
	}
	return nil
}

// typeLabels returns the labels that follow from an instance type.
func (p *planner) typeLabels(name string) map[string]string {
	labels := map[string]string{corev1.LabelInstanceTypeStable: name}
	if p.drift.TypeLabels != nil {
		maps.Copy(labels, p.drift.TypeLabels(name))
	}
	maps.Copy(labels, p.Facts.InstanceTypes[name])
	return labels
}

// drift is one way in which a change makes Karpenter find nodes drifted.
type drift struct {
	causes []cause
	// hits reports whether a running node is affected.
	hits func(*karpv1.NodeClaim) bool
	// unseen is what to believe without nodes to look at.
	unseen likelihood
}

type likelihood int

const (
	certain likelihood = iota
	// possible: it depends on which of the nodes that were allowed are running.
	possible
	// ruledOut: no node that the old objects allowed is affected.
	ruledOut
)

func everyNode(*karpv1.NodeClaim) bool { return true }

// comparison is how an object differs.
type comparison struct {
	changes []ops.Change
	drifts  []drift
	// mild holds the causes of the changes that replace no node.
	mild []cause
}

// replacement applies drifts to a pool's nodes, less those from before the time restored. It returns the causes that replace some, and those that turn out not to.
func (p *planner) replacement(pool *poolComparison, drifts []drift, restored time.Time) (effect ops.PoolPlan, causes, spared []cause) {
	claims := p.claims[pool.after.Name]
	drifted := map[*karpv1.NodeClaim]bool{}
	for _, d := range drifts {
		if len(d.causes) == 0 {
			continue
		}
		hit := len(claims) == 0 && d.unseen != ruledOut
		for _, claim := range claims {
			if d.hits(claim) && !claim.CreationTimestamp.Time.Before(restored.Truncate(time.Second)) {
				hit, drifted[claim] = true, true
			}
		}
		for _, c := range d.causes {
			switch {
			case hit && len(claims) == 0 && d.unseen == possible:
				causes = append(causes, c.with("for nodes that no longer match"))
			case hit:
				causes = append(causes, c)
			case d.unseen == ruledOut:
				spared = append(spared, c)
			default:
				spared = append(spared, c.with("the running nodes match"))
			}
		}
	}

	for claim := range drifted {
		p.drifted[pool.after.Name] = append(p.drifted[pool.after.Name], claim.Name)
	}
	effect = ops.PoolPlan{Name: pool.after.Name, Held: api.HoldsDrift(pool.after), Paused: pool.after.Annotations[api.PausedAnnotation] != ""}
	if p.Live != nil {
		effect.Nodes, effect.Replaced = new(len(claims)), new(len(drifted))
		effect.AtOnce = new(min(len(drifted), atOnce(pool.after, claims, p.Live.Now)))
	} else if p.isEmpty(pool.after.Name) {
		effect.Nodes, effect.Replaced, effect.AtOnce = new(0), new(0), new(0)
	}
	return effect, causes, spared
}

func atOnce(pool *karpv1.NodePool, claims []*karpv1.NodeClaim, now time.Time) int {
	initialized := lo.CountBy(claims, func(claim *karpv1.NodeClaim) bool { return api.ClaimIs(claim, karpv1.ConditionTypeInitialized) })
	allowed := pool.MustGetAllowedDisruptions(testingclock.NewFakeClock(now), max(initialized, 1), karpv1.DisruptionReasonDrifted)
	// A static pool starts each replacement first, within its limit.
	if limit, limited := pool.Spec.Limits["nodes"]; limited && pool.Spec.Replicas != nil {
		allowed = min(allowed, max(0, int(limit.Value()-*pool.Spec.Replicas)))
	}
	return allowed
}
