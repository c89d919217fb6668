// Package addon turns the addon's templates into objects, and objects into YAML and back.
//
// A template only substitutes values that are already computed, and passes each through the function json,
// so that no user's text can become YAML syntax.
package addon

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/kops/third_party/forked/text/template"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/upup/models"
)

// ParseObjects parses a stream of YAML documents, skipping the empty ones.
func ParseObjects(data []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for n := 1; ; n++ {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		object := &unstructured.Unstructured{}
		if err == nil {
			object.Object, err = parseDocument(document)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("document %d: %w", n, err)
		case len(object.Object) == 0:
		case object.GetKind() == "" || object.GetName() == "":
			return nil, fmt.Errorf("document %d has no kind or no name", n)
		default:
			objects = append(objects, object)
		}
	}
}

// parseDocument gives what utilyaml.Unmarshal does, without writing and reading the whole document as JSON on the way.
func parseDocument(document []byte) (map[string]any, error) {
	var fields map[any]any
	if err := yaml.Unmarshal(document, &fields); err != nil {
		return nil, err
	}
	object, err := toJSONTypes(fields)
	return object.(map[string]any), err
}

func toJSONTypes(value any) (_ any, err error) {
	switch value := value.(type) {
	case nil, string, bool:
		return value, nil
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = toJSONTypes(value[i])
		}
		return value, err
	case map[any]any:
		fields := make(map[string]any, len(value))
		for key, field := range value {
			if fields[fmt.Sprint(key)], err = toJSONTypes(field); err != nil {
				break
			}
		}
		return fields, err
	}
	data, err := utiljson.Marshal(value)
	if err == nil {
		err = utiljson.Unmarshal(data, &value)
	}
	return value, err
}

// MarshalObjects serializes objects as a stream of YAML documents.
// They hold only JSON's types, so sigs.k8s.io/yaml's detour through JSON would give the same text at twice the cost.
func MarshalObjects(objects []*unstructured.Unstructured) ([]byte, error) {
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		var err error
		if documents[i], err = yaml.Marshal(object.Object); err != nil {
			return nil, fmt.Errorf("serializing %s/%s: %w", object.GetKind(), object.GetName(), err)
		}
		// Channels cuts the last line break off a document, and so off a script that ends one.
		if bytes.Contains(documents[i], []byte(": |\n")) || bytes.Contains(documents[i], []byte(": |+\n")) {
			documents[i] = append(documents[i], "# end\n"...)
		}
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

// PruneLabels are the labels by which channels finds what the addon once installed.
func PruneLabels() labels.Set {
	return labels.Set{"app.kubernetes.io/managed-by": "kops", "addon.kops.k8s.io/name": api.AddonName}
}

// Selector is the addon's selector in the bootstrap channel.
func Selector() labels.Set { return labels.Set{"k8s-addon": api.AddonName} }

// Labels are the labels that every object of the addon carries.
func Labels() map[string]string { return labels.Merge(PruneLabels(), Selector()) }

// Deployment returns the Deployment of that name in kube-system, or nil.
func Deployment(objects []*unstructured.Unstructured, name string) *unstructured.Unstructured {
	for _, o := range objects {
		if o.GetKind() == "Deployment" && o.GetNamespace() == metav1.NamespaceSystem && o.GetName() == name {
			return o
		}
	}
	return nil
}

// Pod returns a Deployment's pod. A field that a pod does not have is an error.
func Pod(deployment *unstructured.Unstructured) (*corev1.PodSpec, error) {
	fields, _, _ := unstructured.NestedMap(deployment.Object, "spec", "template", "spec")
	pod := &corev1.PodSpec{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(fields, pod, true); err != nil {
		return nil, fmt.Errorf("reading the pod of the Deployment %s: %w", deployment.GetName(), err)
	}
	return pod, nil
}

// EditPod changes a Deployment's pod.
func EditPod(deployment *unstructured.Unstructured, edit func(*corev1.PodSpec) error) error {
	pod, err := Pod(deployment)
	if err != nil {
		return err
	}
	if err := edit(pod); err != nil {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return err
	}
	return unstructured.SetNestedMap(deployment.Object, fields, "spec", "template", "spec")
}

// templates holds the addon's templates by file name. They are parsed once, since some are rendered for every group.
var templates = sync.OnceValues(func() (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{"json": toJSON}).Option("missingkey=error").
		ParseFS(models.Templates, "cloudup/resources/addons/"+api.AddonName+"/*.yaml.template")
})

// Objects renders the template <name>.yaml.template.
func Objects(name string, values any) ([]*unstructured.Unstructured, error) {
	parsed, err := templates()
	if err != nil {
		return nil, fmt.Errorf("parsing the addon's templates: %w", err)
	}
	var text bytes.Buffer
	if err := parsed.ExecuteTemplate(&text, name+".yaml.template", values); err != nil {
		return nil, fmt.Errorf("rendering template %s: %w", name, err)
	}
	objects, err := ParseObjects(text.Bytes())
	if err != nil {
		return nil, fmt.Errorf("rendering template %s: %w", name, err)
	}
	return objects, nil
}

// Object renders a template that holds one object.
func Object(name string, values any) (*unstructured.Unstructured, error) {
	objects, err := Objects(name, values)
	if err != nil {
		return nil, err
	}
	if len(objects) != 1 {
		return nil, fmt.Errorf("template %s holds %d objects, not one", name, len(objects))
	}
	return objects[0], nil
}

func toJSON(value any) (string, error) {
	data, err := json.Marshal(value)
	return string(data), err
}
