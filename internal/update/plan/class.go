package plan

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

func (p *planner) compareClasses(before, after *published.Group) (*comparison, error) {
	c := &comparison{}
	if before.NodeClass == nil || after.NodeClass == nil {
		if before.NodeClass != after.NodeClass {
			c.drifts = []drift{{causes: []string{"the NodeClass was missing"}, hits: everyNode}}
		}
		return c, nil
	}
	oldObject, newObject := p.Default(before.NodeClass), p.Default(after.NodeClass)
	c.changes = diffObjects(oldObject, newObject, showGroupValue)

	fields, err := hashedFields(oldObject, newObject)
	if err != nil {
		return nil, err
	}
	hashed := drift{}
	if hashed.hits, err = p.differsFrom(newObject); err != nil {
		return nil, err
	}
	for _, change := range slices.Clone(c.changes) {
		rest, inSpec := strings.CutPrefix(change.Path, "spec.")
		switch field := firstField(rest); {
		case !inSpec || slices.Contains(selectorFields, field):
		case field == published.ScriptField(newObject.GetKind()):
			causes, changes := compareBoot(before.Script(), after.Script(), p.Old.Configs[before.Name], p.New.Configs[after.Name])
			if len(causes) == 0 {
				causes = []string{fieldCause(change.Path, before.WrittenByStock())}
			}
			hashed.causes = append(hashed.causes, causes...)
			c.changes = append(c.changes, changes...)
		case fields.Has(field):
			hashed.causes = append(hashed.causes, fieldCause(change.Path, before.WrittenByStock()))
		default:
			c.mild = append(c.mild, fieldCause(change.Path, before.WrittenByStock()))
		}
	}
	if p.OldIsUnannounced {
		hashed.causes = append(hashed.causes, unannounced)
	}
	c.drifts = append(p.selectorDrifts(oldObject, newObject), hashed)
	if p.AddressesChange && p.updates(after.Name) {
		c.drifts = append(c.drifts, drift{causes: []string{"the API's addresses are about to change"}, hits: everyNode})
	}
	return c, nil
}

// hashedFields returns the fields of the spec whose change is what changes the class's hash.
func hashedFields(before, after *unstructured.Unstructured) (sets.Set[string], error) {
	fields := sets.New[string]()
	oldHash, err := ClassHash(before, "")
	if err != nil {
		return nil, err
	}
	if newHash, err := ClassHash(after, ""); err != nil || newHash == oldHash {
		return fields, err
	}
	oldSpec, newSpec := specOf(before), specOf(after)
	for field := range sets.KeySet(oldSpec).Union(sets.KeySet(newSpec)) {
		if reflect.DeepEqual(oldSpec[field], newSpec[field]) {
			continue
		}
		mixed := maps.Clone(oldSpec)
		mixed[field] = newSpec[field]
		hash, err := ClassHash(&unstructured.Unstructured{Object: map[string]any{"kind": before.GetKind(), "spec": mixed}}, "")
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
	if p.Live == nil || class.GetKind() != api.KindEC2NodeClass {
		return everyNode, nil
	}
	hashes := sets.New[string]()
	for _, bundle := range p.Live.CABundles {
		hash, err := ClassHash(class, bundle)
		if err != nil {
			return nil, err
		}
		hashes.Insert(hash)
	}
	return func(claim *karpv1.NodeClaim) bool {
		return !hashes.Has(claim.Annotations[awsv1.AnnotationEC2NodeClassHash])
	}, nil
}

// ClassHash returns a value that differs between two defaulted NodeClasses when their provider's hash does.
// For an EC2NodeClass it is that hash.
func ClassHash(class *unstructured.Unstructured, caBundle string) (string, error) {
	if class.GetKind() == api.KindGCENodeClass {
		// The GCP provider is not a dependency. It hashes all but the image, and ignores order and zero values.
		spec := maps.Clone(specOf(class))
		delete(spec, gceImageTerms)
		if spec["gpuDriverVersion"] == "default" {
			delete(spec, "gpuDriverVersion")
		}
		return compact(canonical("", spec)), nil
	}
	typed, err := decode[awsv1.EC2NodeClass](class)
	if err != nil {
		return "", err
	}
	return typed.Hash(&caBundle), nil
}

// canonical sorts lists and drops zero values. A false or a 0 stays where the provider's type has a pointer,
// and so does an empty entry of a map.
func canonical(field string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for name, entry := range value {
			if field != "labels" && field != "metadata" {
				entry = canonical(name, entry)
			}
			if entry != nil {
				kept[name] = entry
			}
		}
		if len(kept) > 0 {
			return kept
		}
		return nil
	case []any:
		var entries []string
		for _, entry := range value {
			entries = append(entries, compact(canonical(field, entry)))
		}
		if len(entries) > 0 {
			return slices.Sorted(slices.Values(entries))
		}
		return nil
	}
	if value == "" || value == false && (field == "boot" || field == "autoGPUTaint") {
		return nil
	}
	return value
}

// compact returns a value that came from YAML as one line of JSON.
func compact(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n")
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
