package planner

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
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
// If a change is reverted before it has been rolled out, some nodes match the new class already.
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
