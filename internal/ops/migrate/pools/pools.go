// Package pools reads Karpenter's pools and node classes in every API version, from v1alpha5 to v1,
// pairs them, and restates them in v1 with the old versions' implicit behaviour written out.
package pools

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// The API versions of a pool.
const (
	V1Alpha5 = "karpenter.sh/v1alpha5"
	V1Beta1  = "karpenter.sh/v1beta1"
	V1       = "karpenter.sh/v1"
)

const (
	kindProvisioner  = "Provisioner"
	kindNodeTemplate = "AWSNodeTemplate"

	awsV1Alpha1 = "karpenter.k8s.aws/v1alpha1"
	awsV1Beta1  = "karpenter.k8s.aws/v1beta1"
	awsV1       = "karpenter.k8s.aws/v1"
	gceV1Alpha1 = "karpenter.k8s.gcp/v1alpha1"
)

// Pair is a pool and the class that it launches from.
type Pair struct {
	// Version is the API version that the pool was written in.
	Version string
	// Pool and Class are in v1 terms. The class of a v0.x pool holds only what the old objects said.
	Pool, Class *unstructured.Unstructured
	// LaunchTemplate names the launch template that a v1alpha5 pool used in place of a class's fields.
	LaunchTemplate string

	pool, class origin
}

// Legacy reports whether the pool was written for Karpenter v0.x.
func (p *Pair) Legacy() bool { return p.Version != V1 }

// origin is where a restated object came from.
type origin struct {
	object string
	// moves pairs a v1 path with the path that the user wrote. The first prefix that matches applies.
	moves [][2]string
}

// OnPool makes a finding about a v1 path of the pool, in the terms of the object that the user wrote.
func (p *Pair) OnPool(severity finding.Severity, path, cause, remedy string) finding.Finding {
	return p.pool.finding(severity, path, cause, remedy)
}

// OnClass is OnPool for the class.
func (p *Pair) OnClass(severity finding.Severity, path, cause, remedy string) finding.Finding {
	if strings.HasPrefix(path, "spec.kubelet") && p.Legacy() {
		return p.OnPool(severity, path, cause, remedy)
	}
	return p.class.finding(severity, path, cause, remedy)
}

func (o origin) finding(severity finding.Severity, path, cause, remedy string) finding.Finding {
	for _, move := range o.moves {
		if rest, ok := strings.CutPrefix(path, move[0]); ok {
			path = move[1] + rest
			break
		}
	}
	return finding.Finding{Severity: severity, Object: o.object, Field: path, Cause: cause, Remedy: remedy}
}

// identity is how a pool refers to its class.
type identity struct{ apiVersion, kind, name string }

func identify(o *unstructured.Unstructured) identity {
	return identity{o.GetAPIVersion(), o.GetKind(), o.GetName()}
}

func originOf(o *unstructured.Unstructured, moves ...[2]string) origin {
	return origin{object: o.GetKind() + "/" + o.GetName(), moves: moves}
}

// reader holds one reading's classes and findings.
type reader struct {
	classes  map[identity]*unstructured.Unstructured
	used     map[identity]bool
	findings finding.List
}

// Read returns the pools among the objects, by name. It does not change the objects.
// A pool that cannot be restated is left out, and has an error among the findings.
func Read(objects []*unstructured.Unstructured) ([]*Pair, finding.List) {
	r := &reader{classes: map[identity]*unstructured.Unstructured{}, used: map[identity]bool{}}
	var pairs []*Pair
	seen := map[string]bool{}
	for _, pool := range r.sort(objects) {
		if seen[pool.GetName()] {
			r.on(pool).Error("metadata.name", "another pool has this name, and both would become one group", "Remove or rename one of them")
			continue
		}
		seen[pool.GetName()] = true
		before := len(r.findings)
		if pair := r.pair(pool); pair != nil && !r.findings[before:].HasErrors() {
			pairs = append(pairs, pair)
		}
	}
	for id, class := range r.classes {
		if !r.used[id] {
			r.on(class).Warning("metadata.name", "no pool refers to it, so it is in no group", "")
		}
	}
	slices.SortFunc(pairs, func(a, b *Pair) int { return cmp.Compare(a.Pool.GetName(), b.Pool.GetName()) })
	return pairs, r.findings.Sorted()
}

// IsPool reports whether the object is a Provisioner or a NodePool.
func IsPool(o *unstructured.Unstructured) bool {
	return strings.HasPrefix(o.GetAPIVersion(), "karpenter.sh/") && (o.GetKind() == kindProvisioner || o.GetKind() == api.KindNodePool)
}

// sort keeps the classes and returns the pools.
func (r *reader) sort(objects []*unstructured.Unstructured) (pools []*unstructured.Unstructured) {
	versions := map[string][]string{
		kindProvisioner:      {V1Alpha5},
		kindNodeTemplate:     {awsV1Alpha1},
		api.KindNodePool:     {V1, V1Beta1},
		api.KindEC2NodeClass: {awsV1, awsV1Beta1},
		api.KindGCENodeClass: {gceV1Alpha1},
	}
	for _, o := range objects {
		known := versions[o.GetKind()]
		switch {
		case known == nil && strings.HasPrefix(o.GetAPIVersion(), "karpenter."):
			r.on(o).Warning("kind", "only pools and node classes become part of a group, so it is left out", "")
		case known == nil:
		case !slices.Contains(known, o.GetAPIVersion()):
			r.on(o).Error("apiVersion", fmt.Sprintf("%q is not a version of this kind", o.GetAPIVersion()), "Use "+strings.Join(known, " or "))
		case o.GetName() == "":
			r.on(o).Error("metadata.name", "the object has no name", "")
		case IsPool(o):
			pools = append(pools, o)
		case r.classes[identify(o)] != nil:
			r.on(o).Error("metadata.name", "the object is given twice", "Remove one of them")
		default:
			r.classes[identify(o)] = o
		}
	}
	return pools
}

func (r *reader) pair(pool *unstructured.Unstructured) *Pair {
	if pool.GetAPIVersion() == V1Alpha5 {
		return r.provisioner(pool)
	}
	var view struct {
		Spec struct {
			Template struct {
				Spec struct {
					NodeClassRef struct{ Kind, Name string } `json:"nodeClassRef"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
	}
	const path = "spec.template.spec.nodeClassRef"
	if field, err := Decode(pool.Object, &view); err != nil {
		r.on(pool).Error(field, err.Error(), "")
		return nil
	}
	ref := view.Spec.Template.Spec.NodeClassRef
	if pool.GetAPIVersion() == V1Beta1 {
		if class := r.class(pool, path, identity{awsV1Beta1, cmp.Or(ref.Kind, api.KindEC2NodeClass), ref.Name}); class != nil {
			return r.beta(pool, class)
		}
		return nil
	}
	id := identity{awsV1, cmp.Or(ref.Kind, api.KindEC2NodeClass), ref.Name}
	if ref.Kind == api.KindGCENodeClass {
		id.apiVersion = gceV1Alpha1
	}
	class := r.class(pool, path, id)
	if class == nil {
		return nil
	}
	return &Pair{Version: V1, Pool: pool.DeepCopy(), Class: class.DeepCopy(), pool: originOf(pool), class: originOf(class)}
}

func (r *reader) class(pool *unstructured.Unstructured, path string, id identity) *unstructured.Unstructured {
	r.used[id] = true
	if r.classes[id] == nil {
		r.on(pool).Error(path+".name", fmt.Sprintf("there is no %s %q in %s", id.kind, id.name, id.apiVersion), "Give the pool's class too")
	}
	return r.classes[id]
}

func (r *reader) on(o *unstructured.Unstructured) finding.Reporter {
	return r.findings.For(o.GetKind(), o.GetName())
}

// Decode fills a typed view of an object. On failure it names the field at fault, where it can.
func Decode(object map[string]any, view any) (field string, err error) {
	data, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(data, view)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return cmp.Or(mismatch.Field, "spec"), fmt.Errorf("a value of type %s does not belong here", mismatch.Value)
	}
	return "spec", err
}

// decodeSpec reads the spec of a v1alpha object, whose every field must be known: an unknown one would be lost.
func (r *reader) decodeSpec(o *unstructured.Unstructured, spec any) bool {
	wrapped := map[string]any{"spec": o.Object["spec"]}
	view := &struct {
		Spec any `json:"spec"`
	}{spec}
	if field, err := Decode(wrapped, view); err != nil {
		r.on(o).Error(field, err.Error(), "")
		return false
	}
	data, _ := json.Marshal(wrapped) // Decode has just done it.
	view.Spec = spec
	unknown, err := strictjson.UnmarshalStrict(data, view, strictjson.DisallowUnknownFields)
	if err != nil {
		unknown = append(unknown, err)
	}
	for _, err := range unknown {
		field := "spec"
		if located, ok := errors.AsType[strictjson.FieldError](err); ok {
			field = located.FieldPath()
		}
		r.on(o).Error(field, o.GetAPIVersion()+" has no such field", "Check the spelling")
	}
	return len(unknown) == 0
}

// restated builds a v1 object with the old one's labels and annotations, and a typed spec.
func restated(apiVersion, kind string, old *unstructured.Unstructured, spec any) *unstructured.Unstructured {
	var fields map[string]any
	data, _ := json.Marshal(spec) // The specs hold only what was read from JSON.
	_ = utiljson.Unmarshal(data, &fields)
	o := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind, "spec": fields}}
	o.SetName(old.GetName())
	o.SetLabels(old.GetLabels())
	o.SetAnnotations(old.GetAnnotations())
	return o
}
