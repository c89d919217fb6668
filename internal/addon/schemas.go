package addon

import (
	"errors"
	"fmt"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// Schemas holds the schemas by which the API server checks, prunes and defaults custom resources. Each is compiled when it is first needed.
type Schemas map[schema.GroupVersionKind]func() (*Schema, error)

// Schema is that of one version of one kind, without its status.
type Schema struct {
	Props      apiextensions.JSONSchemaProps
	Structural *structural.Structural
}

// NewSchemas reads the CRDs among the objects.
func NewSchemas(objects []*unstructured.Unstructured) (Schemas, error) {
	schemas := Schemas{}
	for _, crd := range objects {
		if crd.GetKind() != api.KindCRD {
			continue
		}
		group, kind := fieldpath.Text(crd.Object, "spec.group"), fieldpath.Text(crd.Object, "spec.names.kind")
		versions := fieldpath.List(crd.Object, "spec.versions")
		if group == "" || kind == "" || len(versions) == 0 {
			return nil, fmt.Errorf("the CRD %s lacks a group, a kind or versions", crd.GetName())
		}
		for _, version := range versions {
			if fieldpath.Get(version, "served") == true {
				gvk := schema.GroupVersionKind{Group: group, Version: fieldpath.Text(version, "name"), Kind: kind}
				schemas[gvk] = sync.OnceValues(func() (*Schema, error) { return NewSchema(fieldpath.Get(version, "schema.openAPIV3Schema")) })
			}
		}
	}
	return schemas, nil
}

// NewSchema compiles an OpenAPI schema.
func NewSchema(openAPI any) (_ *Schema, err error) {
	source, ok := openAPI.(map[string]any)
	if !ok {
		return nil, errors.New("it has no schema")
	}
	var external apiextensionsv1.JSONSchemaProps
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(source, &external); err != nil {
		return nil, err
	}
	delete(external.Properties, "status")
	s := &Schema{}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&external, &s.Props, nil); err != nil {
		return nil, err
	}
	s.Structural, err = structural.NewStructural(&s.Props)
	return s, err
}

// Store prunes and defaults an object in place, and returns the paths of its unknown fields.
func (s *Schema) Store(object map[string]any) []string {
	delete(object, "status")
	unknown := pruning.PruneWithOptions(object, s.Structural, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(object, s.Structural)
	defaulting.Default(object, s.Structural)
	return unknown
}

// Default returns a copy of the object as the API server would store it. Without a usable schema, that is a plain copy.
func (s Schemas) Default(object *unstructured.Unstructured) *unstructured.Unstructured {
	stored := object.DeepCopy()
	if load := s[object.GroupVersionKind()]; load != nil {
		if compiled, err := load(); err == nil {
			compiled.Store(stored.Object)
		}
	}
	return stored
}

// SpecOf returns the spec of Default.
func (s Schemas) SpecOf(object *unstructured.Unstructured) any {
	return s.Default(object).Object["spec"]
}
