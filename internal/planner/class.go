package planner

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func (p *planner) compareClasses(before, after *published.Group) (*comparison, error) {
	c := &comparison{}
	if before.NodeClass == nil || after.NodeClass == nil {
		if before.NodeClass != after.NodeClass {
			c.drifts = []drift{{causes: because("the NodeClass was missing"), hits: everyNode}}
		}
		return c, nil
	}
	oldObject, newObject := p.Default(before.NodeClass), p.Default(after.NodeClass)
	c.changes = p.groupDiffer().objects(oldObject, newObject)

	fields, err := p.hashedFields(oldObject, newObject)
	if err != nil {
		return nil, err
	}
	hashed := drift{}
	if hashed.hits, err = p.differsFrom(newObject); err != nil {
		return nil, err
	}
	var figures []cause
	for _, change := range slices.Clone(c.changes) {
		rest, inSpec := strings.CutPrefix(change.Path, "spec.")
		switch field := firstField(rest); {
		case !inSpec || slices.ContainsFunc(p.drift.Selectors, func(s cloud.Selector) bool { return s.Field == field }):
		case change.Path == p.table.Script():
			causes, changes := p.compareBoot(fieldpath.Text(oldObject.Object, change.Path), fieldpath.Text(newObject.Object, change.Path),
				p.Old.Configs[before.Name], p.New.Configs[after.Name])
			if len(causes) == 0 {
				causes = []cause{p.fieldCause(change.Path, before.WrittenByStock())}
			}
			hashed.causes = append(hashed.causes, causes...)
			c.changes = append(c.changes, changes...)
		case fields.Has(field) && "spec."+field == p.table.Path("kubelet") && !before.WrittenByStock():
			figures = append(figures, p.fieldCause(change.Path, false))
		case fields.Has(field):
			hashed.causes = append(hashed.causes, p.fieldCause(change.Path, before.WrittenByStock()))
		default:
			c.mild = append(c.mild, p.fieldCause(change.Path, before.WrittenByStock()))
		}
	}
	// The kubelet's figures follow from the disks and from nodeup's config. They are a cause only where a patch has changed them alone.
	if len(hashed.causes) == 0 {
		hashed.causes = figures
	}
	if p.OldIsUnannounced {
		hashed.causes = append(hashed.causes, cause{text: unannounced})
	}
	c.drifts = append(p.selectorDrifts(oldObject, newObject), hashed)
	if p.AddressesChange && p.updates(after.Name) {
		c.drifts = append(c.drifts, drift{causes: because("the API's addresses are about to change"), hits: everyNode})
	}
	return c, nil
}

// hashedFields returns the fields of the spec whose change is what changes the class's hash.
func (p *planner) hashedFields(before, after *unstructured.Unstructured) (sets.Set[string], error) {
	fields := sets.New[string]()
	oldHash, err := p.classHash(before, "")
	if err != nil {
		return nil, err
	}
	if newHash, err := p.classHash(after, ""); err != nil || newHash == oldHash {
		return fields, err
	}
	oldSpec, newSpec := specOf(before), specOf(after)
	for field := range sets.KeySet(oldSpec).Union(sets.KeySet(newSpec)) {
		if reflect.DeepEqual(oldSpec[field], newSpec[field]) {
			continue
		}
		mixed := maps.Clone(oldSpec)
		mixed[field] = newSpec[field]
		hash, err := p.classHash(&unstructured.Unstructured{Object: map[string]any{"kind": before.GetKind(), "spec": mixed}}, "")
		if err != nil {
			return nil, err
		}
		if hash != oldHash {
			fields.Insert(field)
		}
	}
	return fields, nil
}

// differsFrom returns a test for whether a node was launched from another class than this one.
// Not all were, if a change is taken back before it has been rolled out.
func (p *planner) differsFrom(class *unstructured.Unstructured) (func(*karpv1.NodeClaim) bool, error) {
	if p.Live == nil || p.drift.HashAnnotation == "" {
		return everyNode, nil
	}
	hashes := sets.New[string]()
	for _, bundle := range p.Live.CABundles {
		hash, err := p.classHash(class, bundle)
		if err != nil {
			return nil, err
		}
		hashes.Insert(hash)
	}
	return func(claim *karpv1.NodeClaim) bool {
		return !hashes.Has(claim.Annotations[p.drift.HashAnnotation])
	}, nil
}

func (p *planner) classHash(class *unstructured.Unstructured, caBundle string) (string, error) {
	if p.drift.Hash == nil {
		return words.JSON(specOf(class)), nil
	}
	return p.drift.Hash(class, caBundle)
}

func specOf(object *unstructured.Unstructured) map[string]any {
	spec, _ := object.Object["spec"].(map[string]any)
	return spec
}

// listAt returns the entries of a list of objects in the spec.
func listAt(object *unstructured.Unstructured, field string) []map[string]any {
	list, _ := specOf(object)[field].([]any)
	var entries []map[string]any
	for _, entry := range list {
		if entry, ok := entry.(map[string]any); ok {
			entries = append(entries, entry)
		}
	}
	return entries
}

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
