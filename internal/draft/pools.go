package draft

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// The API versions of a pool.
const (
	V1Alpha5 = "karpenter.sh/v1alpha5"
	V1Beta1  = "karpenter.sh/v1beta1"
	V1       = "karpenter.sh/v1"
)

const (
	// KindProvisioner is the kind of a v1alpha5 pool, and ProvisionerLabel the label and instance tag that it put on its nodes.
	KindProvisioner  = "Provisioner"
	ProvisionerLabel = "karpenter.sh/provisioner-name"
)

// Format is a version of a pool, and the kind of class that goes with it.
type Format struct {
	Pool, Class schema.GroupVersionKind
	// Restate makes a Pair of a pool of Karpenter v0.x, or reports why it cannot. It is nil for v1.
	Restate func(r *Reader, pool *unstructured.Unstructured) *Pair
	// Foreign names the products whose classes a pool of this version may refer to, and no group can render.
	Foreign map[schema.GroupKind]string
}

// Pair is a pool and the class that it launches from.
type Pair struct {
	// Version is the API version that the pool was written in.
	Version string
	// Pool and Class are in v1 terms. The class of a v0.x pool holds only what the old objects said.
	Pool, Class *unstructured.Unstructured
	// PoolOrigin and ClassOrigin are the objects that the user wrote.
	PoolOrigin, ClassOrigin Origin
}

// Legacy reports whether the pool was written for Karpenter v0.x.
func (p *Pair) Legacy() bool { return p.Version != V1 }

// Origin is where a restated object came from.
type Origin struct {
	// Object is its kind and name, as in a finding.
	Object string
	// moves pairs a v1 path with the path that the user wrote. The first prefix that matches applies.
	moves [][2]string
}

// OnPool makes a finding about a v1 path of the pool, in the terms of the object that the user wrote.
func (p *Pair) OnPool(severity finding.Severity, path, cause, remedy string) finding.Finding {
	return p.PoolOrigin.finding(severity, path, cause, remedy)
}

// OnClass is OnPool for the class.
func (p *Pair) OnClass(severity finding.Severity, path, cause, remedy string) finding.Finding {
	if strings.HasPrefix(path, "spec.kubelet") && p.Legacy() {
		return p.OnPool(severity, path, cause, remedy)
	}
	return p.ClassOrigin.finding(severity, path, cause, remedy)
}

func (o Origin) finding(severity finding.Severity, path, cause, remedy string) finding.Finding {
	for _, move := range o.moves {
		if rest, ok := strings.CutPrefix(path, move[0]); ok {
			path = move[1] + rest
			break
		}
	}
	return finding.Finding{Severity: severity, Object: o.Object, Field: path, Cause: cause, Remedy: remedy}
}

// OriginOf returns the Origin of an object. Each move pairs a v1 path with the path that the user wrote.
func OriginOf(o *unstructured.Unstructured, moves ...[2]string) Origin {
	return Origin{Object: o.GetKind() + "/" + o.GetName(), moves: moves}
}

// identity is how a pool refers to its class.
type identity struct {
	kind schema.GroupVersionKind
	name string
}

// Reader holds one reading's classes and findings.
type Reader struct {
	Findings finding.List

	formats []Format
	classes map[identity]*unstructured.Unstructured
	used    map[identity]bool
}

// ReadPairs returns the pools among the objects, by name. It does not change the objects.
// A pool that cannot be restated is left out, and has an error among the findings.
func ReadPairs(objects []*unstructured.Unstructured, formats []Format) ([]*Pair, finding.List) {
	r := &Reader{formats: formats, classes: map[identity]*unstructured.Unstructured{}, used: map[identity]bool{}}
	var pairs []*Pair
	seen := map[string]bool{}
	for _, pool := range r.sort(objects) {
		if seen[pool.GetName()] {
			r.On(pool).Error("metadata.name", "another pool has this name, and both would become one group", "Remove or rename one of them")
			continue
		}
		seen[pool.GetName()] = true
		before := len(r.Findings)
		if pair := r.pair(pool); pair != nil && !r.Findings[before:].HasErrors() {
			pairs = append(pairs, pair)
		}
	}
	for id, class := range r.classes {
		if !r.used[id] {
			r.On(class).Warning("metadata.name", "no pool refers to it, so it is in no group", "")
		}
	}
	slices.SortFunc(pairs, func(a, b *Pair) int { return cmp.Compare(a.Pool.GetName(), b.Pool.GetName()) })
	return pairs, r.Findings.Sorted()
}

// IsPool reports whether the object is a Provisioner or a NodePool.
func IsPool(o *unstructured.Unstructured) bool {
	return strings.HasPrefix(o.GetAPIVersion(), "karpenter.sh/") && (o.GetKind() == KindProvisioner || o.GetKind() == api.KindNodePool)
}

// sort keeps the classes and returns the pools.
func (r *Reader) sort(objects []*unstructured.Unstructured) (pools []*unstructured.Unstructured) {
	versions := map[string][]string{}
	for _, format := range r.formats {
		for _, kind := range []schema.GroupVersionKind{format.Pool, format.Class} {
			if version := kind.GroupVersion().String(); !slices.Contains(versions[kind.Kind], version) {
				versions[kind.Kind] = append(versions[kind.Kind], version)
			}
		}
	}
	for _, o := range objects {
		known, id := versions[o.GetKind()], identity{o.GroupVersionKind(), o.GetName()}
		switch {
		case r.foreign(id.kind.Group, id.kind.Kind) != "":
			r.On(o).Error("kind", r.foreign(id.kind.Group, id.kind.Kind), "Leave it out, and give its pools a class that kOps supports")
		case known == nil && strings.HasPrefix(o.GetAPIVersion(), "karpenter."):
			r.On(o).Warning("kind", "only pools and node classes become part of a group, so it is left out", "")
		case known == nil:
		case !slices.Contains(known, o.GetAPIVersion()):
			r.On(o).Error("apiVersion", fmt.Sprintf("%q is not a version of this kind", o.GetAPIVersion()), "Use "+strings.Join(known, " or "))
		case o.GetName() == "":
			r.On(o).Error("metadata.name", "the object has no name", "")
		case IsPool(o):
			pools = append(pools, o)
		case r.classes[id] != nil:
			r.On(o).Error("metadata.name", "the object is given twice", "Remove one of them")
		default:
			r.classes[id] = o
		}
	}
	return pools
}

func (r *Reader) pair(pool *unstructured.Unstructured) *Pair {
	format := r.formats[slices.IndexFunc(r.formats, func(f Format) bool { return f.Pool == pool.GroupVersionKind() })]
	if format.Restate != nil {
		return format.Restate(r, pool)
	}
	class := r.ClassOf(pool)
	if class == nil {
		return nil
	}
	return &Pair{Version: V1, Pool: pool.DeepCopy(), Class: class.DeepCopy(), PoolOrigin: OriginOf(pool), ClassOrigin: OriginOf(class)}
}

// ClassOf returns the class that a NodePool refers to, or reports why it cannot.
func (r *Reader) ClassOf(pool *unstructured.Unstructured) *unstructured.Unstructured {
	var view struct {
		Spec struct {
			Template struct {
				Spec struct {
					NodeClassRef struct{ Group, Kind, Name string } `json:"nodeClassRef"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
	}
	if !Decode(pool.Object, &view, r.On(pool).Error) {
		return nil
	}
	ref := view.Spec.Template.Spec.NodeClassRef
	var kind schema.GroupVersionKind
	for _, format := range r.formats {
		if format.Pool == pool.GroupVersionKind() && (kind.Empty() || format.Class.Kind == ref.Kind) {
			kind = format.Class
		}
	}
	const path = "spec.template.spec.nodeClassRef"
	if ref.Kind != "" && ref.Kind != kind.Kind {
		r.On(pool).Error(path+".kind", cmp.Or(r.foreign(ref.Group, ref.Kind), "no group renders a class of the kind "+ref.Kind),
			"Restate the class as one of the kind "+kind.Kind+", with an image that kOps supports")
		return nil
	}
	return r.Class(pool, path, kind, ref.Name)
}

// foreign says why a class of another product's cannot be converted, or returns "".
func (r *Reader) foreign(group, kind string) string {
	for _, format := range r.formats {
		if product := format.Foreign[schema.GroupKind{Group: group, Kind: kind}]; product != "" {
			return fmt.Sprintf("the kind %s is that of %s, whose nodes cannot join a kOps cluster", kind, product)
		}
	}
	return ""
}

// Class returns the class that a pool names at a path, or reports that there is none.
func (r *Reader) Class(pool *unstructured.Unstructured, path string, kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
	id := identity{kind, name}
	r.used[id] = true
	if r.classes[id] == nil {
		r.On(pool).Error(path+".name", fmt.Sprintf("there is no %s %q in %s", kind.Kind, name, kind.GroupVersion()), "Give the pool's class too")
	}
	return r.classes[id]
}

// On returns the Reporter of an object.
func (r *Reader) On(o *unstructured.Unstructured) finding.Reporter {
	return r.Findings.For(o.GetKind(), o.GetName())
}

// Decode fills a typed view of an object, or says which field is of the wrong type.
func Decode(object map[string]any, view any, fail func(path, cause, remedy string)) bool {
	data, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(data, view)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok || mismatch.Field == "" {
		if err != nil {
			fail("spec", err.Error(), "")
		}
		return err == nil
	}
	// The decoder escapes a key as in a JSON pointer, and leaves its dots.
	path := fieldpath.Spell(object, fieldpath.Resolve(object, strings.NewReplacer("~1", "/", "~0", "~").Replace(mismatch.Field)))
	if kind, _, _ := strings.Cut(mismatch.Value, " "); mismatch.Type.Kind() == reflect.String && (kind == "bool" || kind == "number") {
		fail(path, "it must be text, and YAML reads it as a "+kind, "Quote it")
	} else {
		fail(path, "a value of type "+mismatch.Value+" does not belong here", "")
	}
	return false
}

// Set puts a value at a path. It makes the mappings on the way, also in place of a null.
func Set(object map[string]any, value any, path ...string) {
	for _, key := range path[:len(path)-1] {
		next, ok := object[key].(map[string]any)
		if !ok || next == nil {
			next = map[string]any{}
			object[key] = next
		}
		object = next
	}
	object[path[len(path)-1]] = value
}

// SelectPools returns the pools that keep accepts, and the classes that they refer to.
func SelectPools(objects []*unstructured.Unstructured, keep func(pool *unstructured.Unstructured) bool) []*unstructured.Unstructured {
	var selected []*unstructured.Unstructured
	for _, pool := range objects {
		if IsPool(pool) && keep(pool) {
			selected = append(selected, pool)
		}
	}
	pools := slices.Clone(selected)
	for _, class := range objects {
		if slices.ContainsFunc(pools, func(pool *unstructured.Unstructured) bool { return RefersTo(pool, class) }) {
			selected = append(selected, class)
		}
	}
	return selected
}

// NamedPools is Select for the pools of these names, each of which must be there.
func NamedPools(objects []*unstructured.Unstructured, names []string) ([]*unstructured.Unstructured, error) {
	for _, name := range names {
		if !slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return IsPool(o) && o.GetName() == name }) {
			return nil, fmt.Errorf("there is no pool named %q", name)
		}
	}
	return SelectPools(objects, func(pool *unstructured.Unstructured) bool { return slices.Contains(names, pool.GetName()) }), nil
}

// RefersTo reports whether a pool of any version names the class.
func RefersTo(pool, class *unstructured.Unstructured) bool {
	isTemplate := strings.HasSuffix(class.GetKind(), "NodeTemplate")
	if pool.GetKind() == KindProvisioner {
		return isTemplate && fieldpath.Get(pool.Object, "spec.providerRef.name") == class.GetName()
	}
	return !IsPool(class) && !isTemplate && fieldpath.Get(pool.Object, "spec.template.spec.nodeClassRef.name") == class.GetName()
}

// ArchitectureKey is the label whose values are the Architectures.
const ArchitectureKey = corev1.LabelArchStable

// Architectures are those that a group can have an image for.
var Architectures = []string{karpv1.ArchitectureAmd64, karpv1.ArchitectureArm64}

// TypedPool is the part of a NodePool that a group has fields for. Karpenter's own type would fail
// on a bad duration or quantity without naming the field, where admission names it.
type TypedPool struct {
	Spec struct {
		Replicas *int32 `json:"replicas"`
		Weight   int32  `json:"weight"`
		Limits   struct {
			Nodes any `json:"nodes"`
		} `json:"limits"`
		Disruption struct {
			ConsolidateAfter string   `json:"consolidateAfter"`
			Budgets          []Budget `json:"budgets"`
		} `json:"disruption"`
		Template struct {
			Metadata karpv1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Requirements  []corev1.NodeSelectorRequirement `json:"requirements"`
				Taints        []corev1.Taint                   `json:"taints"`
				StartupTaints []corev1.Taint                   `json:"startupTaints"`
				ExpireAfter   string                           `json:"expireAfter"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// Budget is a disruption budget.
type Budget struct {
	Nodes    string   `json:"nodes"`
	Schedule string   `json:"schedule"`
	Reasons  []string `json:"reasons"`
}

// TypedPoolOf returns a pool's TypedPool. A field of the wrong type is left empty, for the import to report.
func TypedPoolOf(pool map[string]any) *TypedPool {
	var view TypedPool
	Decode(pool, &view, func(_, _, _ string) {})
	return &view
}

// Values returns the values of the first requirement with that key and operator.
func (p *TypedPool) Values(key string, operator corev1.NodeSelectorOperator) []string {
	for _, r := range p.Spec.Template.Spec.Requirements {
		if r.Key == key && r.Operator == operator {
			return r.Values
		}
	}
	return nil
}

// In returns the values that a label must have one of.
func (p *TypedPool) In(key string) []string { return p.Values(key, corev1.NodeSelectorOpIn) }

// NotIn returns the values that a label must have none of, sorted.
func (p *TypedPool) NotIn(key string) []string {
	values := sets.New[string]()
	for _, r := range p.Spec.Template.Spec.Requirements {
		if r.Key == key && r.Operator == corev1.NodeSelectorOpNotIn {
			values.Insert(r.Values...)
		}
	}
	return sets.List(values)
}

// Allows reports whether the pool lets a label have a value. Its own labels bind as requirements do.
func (p *TypedPool) Allows(key, value string) bool {
	if own, ok := p.Spec.Template.Metadata.Labels[key]; ok && own != value {
		return false
	}
	return !slices.ContainsFunc(p.Spec.Template.Spec.Requirements, func(r corev1.NodeSelectorRequirement) bool {
		listed := slices.Contains(r.Values, value)
		return r.Key == key && (r.Operator == corev1.NodeSelectorOpIn && !listed || r.Operator == corev1.NodeSelectorOpNotIn && listed)
	})
}

// Allowed returns those of the values that the pool Allows.
func (p *TypedPool) Allowed(key string, values ...string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !p.Allows(key, value) })
}
