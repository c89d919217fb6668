package addon

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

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
