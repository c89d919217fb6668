package addon

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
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
