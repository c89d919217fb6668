package settings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	controllerContainer = "controller"
	kindDeployment      = "Deployment"
)

// controllerDeployment is what a patch is for unless it says otherwise.
var controllerDeployment = target{kind: kindDeployment, name: "karpenter", namespace: "kube-system"}

// Controller configures Karpenter's controller.
type Controller struct {
	Replicas *int32
	Env      map[string]string
	// CRDs is the VFS path or URL of the CRDs to publish in place of the built-in ones.
	CRDs string
	// Manifest is the VFS path or URL of a whole manifest to publish in place of the built-in one.
	Manifest string

	at      place
	patches []controllerPatch
}

// controllerPatch is an entry of "patches", which has the form of a kustomization's.
type controllerPatch struct {
	at     place
	target target
	steps  []patch
}

// target selects objects. An empty field matches any.
type target struct{ group, version, kind, namespace, name string }

func (t target) matches(object *unstructured.Unstructured) bool {
	gvk := object.GroupVersionKind()
	is := func(want, got string) bool { return want == "" || want == got }
	return is(t.group, gvk.Group) && is(t.version, gvk.Version) && is(t.kind, gvk.Kind) &&
		is(t.namespace, object.GetNamespace()) && is(t.name, object.GetName())
}

func (c *Controller) read(d *decoder, at place, value any) {
	c.at = at
	d.fields(at, value, readers{
		"crds":     func(at place, value any) { c.CRDs = d.text(at, value) },
		"manifest": func(at place, value any) { c.Manifest = d.text(at, value) },
		"replicas": func(at place, value any) {
			if n, ok := value.(int64); ok && n >= 0 && n <= math.MaxInt32 {
				c.Replicas = new(int32(n))
			} else if value != nil {
				d.fail(at, "must be a whole number, 0 or more, not "+describe(value), "Write a number such as 2")
			}
		},
		"env": func(at place, value any) { c.Env = d.env(at, value) },
		"patches": func(at place, value any) {
			for i, item := range d.list(at, value) {
				before := len(d.findings)
				if p := d.controllerPatch(at.index(i), item); len(d.findings) == before {
					c.patches = append(c.patches, p)
				}
			}
		},
		"logFormat": func(at place, value any) {
			if format := d.text(at, value); format != "" && format != "json" {
				d.report(finding.Warning, at, "Karpenter writes its log as JSON and has no setting for another format", "Remove it")
			}
		},
	})
}

func (d *decoder) env(at place, value any) map[string]string {
	env := map[string]string{}
	mapping := d.mapping(at, value)
	for _, name := range sortedKeys(mapping) {
		value := mapping[name]
		switch problems := validation.IsEnvVarName(name); {
		case len(problems) > 0:
			d.fail(at.child(name), "this is not the name of an environment variable", "Use letters, digits and underscores")
		case name == "CLUSTER_NAME":
			d.fail(at.child(name), "Karpenter finds its instances by the cluster's name, and would lose them", "Remove it")
		case value == nil || shape(value) != shape(""):
			d.fail(at.child(name), "must be a single value", `Write text, or "" for none. Use a patch for valueFrom`)
		default:
			env[name] = fmt.Sprint(value)
		}
	}
	return env
}

func (d *decoder) controllerPatch(at place, value any) controllerPatch {
	p := controllerPatch{at: at}
	into := func(field *string) func(place, any) {
		return func(at place, value any) { *field = d.text(at, value) }
	}
	before := len(d.findings)
	d.fields(at, value, readers{
		"target": func(at place, value any) {
			t := &p.target
			d.fields(at, value, readers{
				"group": into(&t.group), "version": into(&t.version), "kind": into(&t.kind), "namespace": into(&t.namespace), "name": into(&t.name),
			})
		},
		"patch": func(at place, value any) {
			if text, ok := value.(string); ok {
				value = d.yaml(at, text)
			}
			p.steps = d.patch(at, value)
		},
	})
	if len(p.steps) == 0 {
		if len(d.findings) == before {
			d.fail(at, "the entry has no patch", "Write it as {target: {kind: ..., name: ...}, patch: ...}")
		}
		return p
	}
	if merge := p.steps[0].merge; merge != nil {
		// As in kustomize, a merge's own type and name select the object, and never change it.
		own := unstructured.Unstructured{Object: runtime.DeepCopyJSON(merge)}
		p.target = cmp.Or(p.target, target{kind: own.GetKind(), name: own.GetName(), namespace: own.GetNamespace()})
		for _, path := range [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}} {
			unstructured.RemoveNestedField(own.Object, path...)
		}
		p.steps[0].merge = own.Object
	}
	p.target = cmp.Or(p.target, controllerDeployment)
	return p
}

// Patch returns the controller's objects with the replicas, the environment and then the patches applied.
// It does not change the objects it is given.
func (c Controller) Patch(objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, finding.List) {
	var d decoder
	result := slices.Clone(objects)
	for _, p := range slices.Concat(c.deploymentPatch(objects), c.patches) {
		if !slices.ContainsFunc(result, p.target.matches) {
			d.fail(p.at, "the controller's manifest has no such object", `Name the kind and name of one that "render --out" writes`)
		}
		var kept []*unstructured.Unstructured
		for _, object := range result {
			if p.target.matches(object) {
				object = d.patchControllerObject(p, object)
			}
			if object != nil {
				kept = append(kept, object)
			}
		}
		result = kept
	}
	return result, d.findings
}

// deploymentPatch states replicas and env as a patch. Variables keep their order, since one may refer to an earlier one.
func (c Controller) deploymentPatch(objects []*unstructured.Unstructured) []controllerPatch {
	var steps []patch
	if c.Replicas != nil {
		steps = append(steps, patch{at: c.at.child("replicas"), operation: &operation{Op: "add", Path: "/spec/replicas", Value: int64(*c.Replicas)}})
	}
	if len(c.Env) > 0 {
		var containers []any
		if i := slices.IndexFunc(objects, controllerDeployment.matches); i >= 0 {
			containers, _ = fieldpath.Lookup(objects[i].Object, fieldpath.Split("spec.template.spec.containers")).([]any)
		}
		index := max(0, slices.IndexFunc(containers, named(controllerContainer)))
		env, _ := fieldpath.Lookup(containers, []string{fmt.Sprint(index), "env"}).([]any)
		env = slices.Clone(env)
		for _, name := range slices.Sorted(maps.Keys(c.Env)) {
			variable := map[string]any{"name": name, "value": c.Env[name]}
			if i := slices.IndexFunc(env, named(name)); i >= 0 {
				env[i] = variable
			} else {
				env = append(env, variable)
			}
		}
		path := fmt.Sprintf("/spec/template/spec/containers/%d/env", index)
		steps = append(steps, patch{at: c.at.child("env"), operation: &operation{Op: "add", Path: path, Value: env}})
	}
	if len(steps) == 0 {
		return nil
	}
	return []controllerPatch{{at: c.at, target: controllerDeployment, steps: steps}}
}

func named(name string) func(any) bool {
	return func(entry any) bool { return fieldpath.Lookup(entry, []string{"name"}) == name }
}

// patchControllerObject returns nil if the patch deletes the object, and the object itself after an error.
func (d *decoder) patchControllerObject(p controllerPatch, object *unstructured.Unstructured) *unstructured.Unstructured {
	name := object.GetKind() + "/" + object.GetName()
	result := &unstructured.Unstructured{Object: object.Object}
	for _, step := range p.steps {
		var err error
		if result.Object, err = step.apply(result.Object); err != nil {
			d.failPatch(step, name, err)
			return object
		}
	}
	if err := checkPatched(object, result); err != nil {
		d.fail(p.at, fmt.Sprintf("cannot be applied to %s: %v", name, err), `Compare it with the manifest that "render --out" writes`)
		return object
	}
	if result.Object == nil {
		return nil
	}
	return result
}

// checkPatched refuses what would remove the controller or a CRD, and fields that a built-in type lacks.
func checkPatched(before, after *unstructured.Unstructured) error {
	if after.Object == nil {
		if controllerDeployment.matches(before) || before.GetKind() == "CustomResourceDefinition" {
			return errors.New("without it the nodes would have no owner")
		}
		return nil
	}
	if after.GroupVersionKind() != before.GroupVersionKind() || after.GetName() != before.GetName() || after.GetNamespace() != before.GetNamespace() {
		return errors.New("a patch may not change an object's type, name or namespace")
	}
	if !scheme.Scheme.Recognizes(after.GroupVersionKind()) {
		return nil
	}
	data, err := json.Marshal(after.Object)
	if err != nil {
		return err
	}
	if _, _, err := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer().Decode(data, nil, nil); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "strict decoding error: "))
	}
	containers, _ := fieldpath.Lookup(after.Object, fieldpath.Split("spec.template.spec.containers")).([]any)
	for _, container := range containers {
		if fieldpath.Lookup(container, []string{"image"}) == nil {
			return fmt.Errorf("the container %q has no image; Karpenter's is named %q", fieldpath.Lookup(container, []string{"name"}), controllerContainer)
		}
	}
	return nil
}
