package planner

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Ask returns the questions that the change from one manifest to another raises. Most changes raise none.
func Ask(driver cloud.Driver, before, after *published.Manifest) cloud.Questions {
	var q cloud.Questions
	images, types := sets.New[string](), sets.New[string]()
	for name, group := range after.Groups {
		old := before.Groups[name]
		if old == nil || old.NodeClass == nil || group.NodeClass == nil {
			continue
		}
		drift := driver.Drift()
		for _, selector := range drift.Selectors {
			if reflect.DeepEqual(specOf(old.NodeClass)[selector.Field], specOf(group.NodeClass)[selector.Field]) {
				continue
			}
			q.Subnets = q.Subnets || selector.Of == cloud.SelectsSubnets
			q.SecurityGroups = q.SecurityGroups || selector.Of == cloud.SelectsSecurityGroups
			if selector.Of == cloud.SelectsImages && drift.ImageName != nil {
				for _, term := range slices.Concat(listAt(old.NodeClass, selector.Field), listAt(group.NodeClass, selector.Field)) {
					images.Insert(drift.ImageName(term))
				}
			}
		}
		pools := poolsByName(group)
		for _, pool := range old.NodePools {
			if now := pools[pool.GetName()]; now != nil {
				types.Insert(typesInQuestion(driver.Traits(), pool, now)...)
			}
		}
	}
	q.Images, q.InstanceTypes = sets.List(images.Delete("")), sets.List(types)
	return q
}

// typesInQuestion returns the old pool's instance types if a requirement on their CPU or memory has changed.
func typesInQuestion(traits provider.Traits, oldObject, newObject *unstructured.Unstructured) []string {
	if reflect.DeepEqual(oldObject, newObject) {
		return nil
	}
	before, oldErr := api.As[karpv1.NodePool](oldObject)
	after, newErr := api.As[karpv1.NodePool](newObject)
	if oldErr != nil || newErr != nil {
		return nil
	}
	old := before.Spec.Template.Spec.Requirements
	var types []string
	for _, wanted := range after.Spec.Template.Spec.Requirements {
		sized := wanted.Key == traits.CPULabel || wanted.Key == traits.MemoryLabel
		if !sized || slices.ContainsFunc(old, func(r karpv1.NodeSelectorRequirementWithMinValues) bool { return reflect.DeepEqual(r, wanted) }) {
			continue
		}
		for _, r := range old {
			if r.Key == corev1.LabelInstanceTypeStable && r.Operator == corev1.NodeSelectorOpIn {
				types = append(types, r.Values...)
			}
		}
	}
	return types
}

// selection holds what a selector picks, by ID. A term that could not be resolved stands for itself, with an empty Resource.
type selection map[string]cloud.Resource

func (p *planner) selected(class *unstructured.Unstructured, selector cloud.Selector) selection {
	candidates := map[cloud.Selectable][]cloud.Resource{cloud.SelectsSubnets: p.Facts.Subnets, cloud.SelectsSecurityGroups: p.Facts.SecurityGroups}[selector.Of]
	picked := selection{}
	for _, term := range listAt(class, selector.Field) {
		id, _ := term["id"].(string)
		if id == "" && selector.Of == cloud.SelectsImages && p.drift.ImageName != nil {
			id = p.Facts.Images[p.drift.ImageName(term)]
		}
		matched := false
		for _, candidate := range candidates {
			if matches(term, candidate) {
				picked[candidate.ID], matched = candidate, true
			}
		}
		switch {
		case matched:
		case id != "":
			picked[id] = cloud.Resource{ID: id}
		case selector.Of != cloud.SelectsSubnets || candidates == nil:
			// A subnet that does not exist yet has no nodes in it, but a security group has yet to be put on them.
			picked[words.JSON(term)] = cloud.Resource{}
		}
	}
	return picked
}

func matches(term map[string]any, r cloud.Resource) bool {
	if term["id"] != nil {
		return term["id"] == r.ID
	}
	if term["name"] != nil {
		return term["name"] == r.Name
	}
	tags, _ := term["tags"].(map[string]any)
	for key, wanted := range tags {
		if value, ok := r.Tags[key]; !ok || wanted != "*" && wanted != value {
			return false
		}
	}
	return true
}

func (s selection) without(other selection) selection {
	rest := maps.Clone(s)
	maps.DeleteFunc(rest, func(id string, _ cloud.Resource) bool { _, ok := other[id]; return ok })
	return rest
}

func (s selection) has(test func(cloud.Resource) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s)), test)
}

// selectorDrifts restates the providers' drift by comparison, for each selector that changed.
func (p *planner) selectorDrifts(before, after *unstructured.Unstructured) []drift {
	var drifts []drift
	for _, selector := range p.drift.Selectors {
		field := selector.Field
		if reflect.DeepEqual(specOf(before)[field], specOf(after)[field]) {
			continue
		}
		old, wanted := p.selected(before, selector), p.selected(after, selector)
		dropped, added := old.without(wanted), wanted.without(old)
		d := drift{causes: []cause{p.fieldCause("spec."+field, false)}, unseen: possible}
		if len(dropped) == len(old) {
			d.unseen = certain
		}
		if before.GetLabels()[api.GroupLabel] == "" && len(dropped)+len(added) == 0 {
			// Adoption says the same in other words.
			continue
		}
		switch {
		case len(dropped) == 0 && (len(added) == 0 || selector.Of != cloud.SelectsSecurityGroups):
			d.unseen, d.hits = ruledOut, func(*karpv1.NodeClaim) bool { return false }
		case selector.Of == cloud.SelectsSecurityGroups:
			d.unseen, d.hits = certain, everyNode
		case selector.Of == cloud.SelectsSubnets:
			d.hits = func(claim *karpv1.NodeClaim) bool {
				zone := claim.Labels[corev1.LabelTopologyZone]
				return dropped.has(func(r cloud.Resource) bool { return r.Zone == "" || zone == "" || r.Zone == zone })
			}
		case selector.Of == cloud.SelectsReservations:
			d.unseen = possible
			d.hits = func(claim *karpv1.NodeClaim) bool {
				id := claim.Labels[p.drift.ReservationLabel]
				return id != "" && wanted[id].ID == ""
			}
		default:
			d.hits = func(claim *karpv1.NodeClaim) bool { return wanted[claim.Status.ImageID].ID == "" }
		}
		drifts = append(drifts, d)
	}
	return drifts
}
