package plan

import (
	"maps"
	"reflect"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// The fields of a NodeClass that select what a node is compared with, instead of being hashed.
const (
	amiTerms           = "amiSelectorTerms"
	gceImageTerms      = "imageSelectorTerms"
	subnetTerms        = "subnetSelectorTerms"
	securityGroupTerms = "securityGroupSelectorTerms"
	reservationTerms   = "capacityReservationSelectorTerms"
)

var selectorFields = []string{amiTerms, gceImageTerms, subnetTerms, securityGroupTerms, reservationTerms}

// Ask returns the questions that the change from one manifest to another raises. Most changes raise none.
func Ask(_ cloud.Driver, before, after *published.Manifest) cloud.Questions {
	var q cloud.Questions
	images, types := sets.New[string](), sets.New[string]()
	for name, group := range after.Groups {
		old := before.Groups[name]
		if old == nil || old.NodeClass == nil || group.NodeClass == nil {
			continue
		}
		differs := func(field string) bool {
			return !reflect.DeepEqual(specOf(old.NodeClass)[field], specOf(group.NodeClass)[field])
		}
		q.Subnets = q.Subnets || differs(subnetTerms)
		q.SecurityGroups = q.SecurityGroups || differs(securityGroupTerms)
		if differs(amiTerms) {
			for _, term := range slices.Concat(listAt(old.NodeClass, amiTerms), listAt(group.NodeClass, amiTerms)) {
				images.Insert(imageName(term))
			}
		}
		pools := poolsByName(group)
		for _, pool := range old.NodePools {
			if now := pools[pool.GetName()]; now != nil {
				types.Insert(typesInQuestion(pool, now)...)
			}
		}
	}
	q.Images, q.InstanceTypes = sets.List(images.Delete("")), sets.List(types)
	return q
}

// typesInQuestion returns the old pool's instance types if a requirement on their CPU or memory has changed.
func typesInQuestion(oldObject, newObject *unstructured.Unstructured) []string {
	if reflect.DeepEqual(oldObject, newObject) {
		return nil
	}
	before, oldErr := decode[karpv1.NodePool](oldObject)
	after, newErr := decode[karpv1.NodePool](newObject)
	if oldErr != nil || newErr != nil {
		return nil
	}
	old := before.Spec.Template.Spec.Requirements
	var types []string
	for _, wanted := range after.Spec.Template.Spec.Requirements {
		sized := wanted.Key == awsv1.LabelInstanceCPU || wanted.Key == awsv1.LabelInstanceMemory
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

func imageName(term map[string]any) string {
	parameter, _ := term["ssmParameter"].(string)
	name, _ := term["name"].(string)
	owner, _ := term["owner"].(string)
	switch {
	case parameter != "":
		return "ssm:" + parameter
	case name == "" || owner == "" || term["tags"] != nil:
		return ""
	}
	return owner + "/" + name
}

// selection holds what a selector picks, by ID. A term that could not be resolved stands for itself, with an empty Resource.
type selection map[string]cloud.Resource

func (p *planner) selected(class *unstructured.Unstructured, field string) selection {
	candidates := map[string][]cloud.Resource{subnetTerms: p.Facts.Subnets, securityGroupTerms: p.Facts.SecurityGroups}[field]
	picked := selection{}
	for _, term := range listAt(class, field) {
		id, _ := term["id"].(string)
		if id == "" && field == amiTerms {
			id = p.Facts.Images[imageName(term)]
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
		case field != subnetTerms || candidates == nil:
			// A subnet that does not exist yet has no nodes in it, but a security group has yet to be put on them.
			picked[compact(term)] = cloud.Resource{}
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
	for _, field := range selectorFields {
		if reflect.DeepEqual(specOf(before)[field], specOf(after)[field]) {
			continue
		}
		old, wanted := p.selected(before, field), p.selected(after, field)
		dropped, added := old.without(wanted), wanted.without(old)
		d := drift{causes: []string{fieldCause("spec."+field, false)}, unseen: possible}
		if len(dropped) == len(old) {
			d.unseen = certain
		}
		if before.GetLabels()[api.GroupLabel] == "" && len(dropped)+len(added) == 0 {
			// Adoption says the same in other words.
			continue
		}
		switch {
		case len(dropped) == 0 && (len(added) == 0 || field != securityGroupTerms):
			d.unseen, d.hits = ruledOut, func(*karpv1.NodeClaim) bool { return false }
		case field == securityGroupTerms:
			d.unseen, d.hits = certain, everyNode
		case field == subnetTerms:
			d.hits = func(claim *karpv1.NodeClaim) bool {
				zone := claim.Labels[corev1.LabelTopologyZone]
				return dropped.has(func(r cloud.Resource) bool { return r.Zone == "" || zone == "" || r.Zone == zone })
			}
		case field == reservationTerms:
			d.unseen = possible
			d.hits = func(claim *karpv1.NodeClaim) bool {
				id := claim.Labels[awsv1.LabelCapacityReservationID]
				return id != "" && wanted[id].ID == ""
			}
		default:
			d.hits = func(claim *karpv1.NodeClaim) bool { return wanted[claim.Status.ImageID].ID == "" }
		}
		drifts = append(drifts, d)
	}
	return drifts
}
