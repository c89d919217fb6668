package addon

import (
	"fmt"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// Defaults holds the schemas by which the API server prunes and defaults custom resources.
type Defaults map[schema.GroupVersionKind]*structural.Structural

// NewDefaults reads the CRDs among the objects.
func NewDefaults(objects []*unstructured.Unstructured) (Defaults, error) {
	defaults := Defaults{}
	for _, object := range objects {
		if object.GetKind() != api.KindCRD {
			continue
		}
		if err := defaults.add(object); err != nil {
			return nil, fmt.Errorf("reading the CRD %s: %w", object.GetName(), err)
		}
	}
	return defaults, nil
}

func (d Defaults) add(object *unstructured.Unstructured) error {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd); err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		if !version.Served || version.Schema == nil || version.Schema.OpenAPIV3Schema == nil {
			continue
		}
		var props apiextensions.JSONSchemaProps
		if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &props, nil); err != nil {
			return err
		}
		s, err := structural.NewStructural(&props)
		if err != nil {
			return err
		}
		d[schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind}] = s
	}
	return nil
}

// SpecOf returns a copy of the object's spec as the API server would store it.
func (d Defaults) SpecOf(object *unstructured.Unstructured) any {
	stored := object.DeepCopy().Object
	if s := d[object.GroupVersionKind()]; s != nil {
		pruning.Prune(stored, s, true)
		defaulting.PruneNonNullableNullsWithoutDefaults(stored, s)
		defaulting.Default(stored, s)
	}
	return stored["spec"]
}
