package update

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// Problem is one reason to refuse an object.
type Problem struct {
	// Path is the field of the object, as in "spec.template.spec.taints[0].effect" or "spec.tags[a.b/c]".
	Path string
	// Message is a clause and Remedy a sentence, each without a full stop.
	Message, Remedy string
	// Doubt marks a field that may be mistyped, but is no reason to refuse the object.
	Doubt bool
}

// Validator checks objects against a set of CRDs. It is safe for concurrent use.
type Validator struct {
	addon.Schemas
	servers map[schema.GroupVersionKind]func() (*server, error)
	// env is the environment of Karpenter's controller, or nil if it is not known.
	env map[string]string
}

// NewValidator returns a Validator for an addon's CRDs, and for its controller if that is among the objects.
func NewValidator(objects []*unstructured.Unstructured) (*Validator, error) {
	schemas, err := addon.NewSchemas(objects)
	v := &Validator{Schemas: schemas, servers: map[schema.GroupVersionKind]func() (*server, error){}, env: controllerEnv(objects)}
	for kind, load := range schemas {
		v.servers[kind] = sync.OnceValues(func() (*server, error) { return newServer(load()) })
	}
	return v, err
}

func (v *Validator) server(object *unstructured.Unstructured) (*server, error) {
	if load := v.servers[object.GroupVersionKind()]; load != nil {
		return load()
	}
	return nil, errors.New("there is none")
}

// Check returns all that is wrong with an object. If old is not nil, the object is checked as an update of it too.
func (v *Validator) Check(driver cloud.Driver, object, old *unstructured.Unstructured) []Problem {
	s, err := v.server(object)
	isClass := object.GetKind() == driver.NodeClassKind().Kind
	if own := driver.Profile().NodeClassSchema; err == nil && isClass && own != nil && s.schemaAt([]string{"spec"}).XPreserveUnknownFields {
		s, err = s.stricter(own)
	}
	if err != nil {
		return []Problem{{
			Path:    "kind",
			Message: fmt.Sprintf("the addon has no usable CRD for %s of %s: %v", object.GetKind(), object.GetAPIVersion(), err),
			Remedy:  "Point controller.crds at the CRDs of the controller's own release",
		}}
	}
	var previous map[string]any
	if old != nil && old.GroupVersionKind() == object.GroupVersionKind() {
		previous = v.Default(old).Object
	}
	r := &objectReview{object: object.Object, env: v.env}
	r.stored, r.wellTyped = s.admit(r, previous)

	r.settled = len(r.problems)
	checkName(r, object.GetName())
	if isClass {
		driver.CheckNodeClass(r.stored, r)
	} else if object.GetKind() == api.KindNodePool {
		checkNodePool(r, driver.Traits())
	}
	return append(r.problems, r.doubts...)
}

// objectReview collects the problems of one object.
type objectReview struct {
	// object is as it was given, and stored as the API server would store it.
	object, stored map[string]any
	wellTyped      bool
	env            map[string]string
	problems       []Problem
	doubts         []Problem
	// settled counts the problems that the API server found. Later checks overlap with those, and do not repeat them.
	settled int
}

func (r *objectReview) Refuse(path, message, remedy string) {
	steps := fieldpath.Resolve(r.object, path)
	problem := Problem{Path: fieldpath.Spell(r.object, steps), Message: message, Remedy: remedy}
	known := slices.ContainsFunc(r.problems[:r.settled], func(p Problem) bool {
		earlier := fieldpath.Resolve(r.object, p.Path)
		return len(earlier) >= len(steps) && len(earlier) <= len(steps)+1 && slices.Equal(earlier[:len(steps)], steps)
	})
	if !known && !slices.Contains(r.problems, problem) {
		r.problems = append(r.problems, problem)
	}
}

// controllerEnv returns the plain variables of Karpenter's container, or nil if the objects lack it.
func controllerEnv(objects []*unstructured.Unstructured) map[string]string {
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" && o.GetName() == "karpenter"
	})
	if i < 0 {
		return nil
	}
	env := map[string]string{}
	for _, container := range fieldpath.List(objects[i].Object, "spec.template.spec.containers") {
		if fieldpath.Text(container, "name") != "controller" {
			continue
		}
		if fieldpath.Get(container, "envFrom") != nil {
			return nil
		}
		for _, variable := range fieldpath.List(container, "env") {
			if strings.HasSuffix(fieldpath.Text(variable, "name"), "FEATURE_GATES") && fieldpath.Get(variable, "valueFrom") != nil {
				return nil
			}
			env[fieldpath.Text(variable, "name")] = fieldpath.Text(variable, "value")
		}
	}
	return env
}

// GateIsOff implements cloud.Review. It reads the gate as the controller will, after every setting and patch.
func (r *objectReview) GateIsOff(variable, gate string, byDefault bool) bool {
	on := byDefault
	for entry := range strings.SplitSeq(r.env[variable], ",") {
		if name, value, _ := strings.Cut(entry, "="); strings.TrimSpace(name) == gate {
			on, _ = strconv.ParseBool(strings.TrimSpace(value)) // The controller does not start with any other value.
		}
	}
	return r.env != nil && !on
}
