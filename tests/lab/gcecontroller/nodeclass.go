package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const (
	group                 = "karpenter.k8s.gcp"
	finalizer             = group + "/termination"
	hashAnnotation        = group + "/gcenodeclass-hash"
	hashVersionAnnotation = hashAnnotation + "-version"
	imagesReady           = "ImagesReady"
)

// GCENodeClass keeps its spec as it came, so that the hash covers every field.
type GCENodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
	Status            struct {
		Conditions []status.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

// GCENodeClassList is a list of GCENodeClass.
type GCENodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []GCENodeClass `json:"items"`
}

type imageTerm struct{ ID string }

// launchSpec is the part of a spec that shows on a VM or in an instance type.
type launchSpec struct {
	ImageSelectorTerms []imageTerm
	Disks              []struct {
		Category string
		SizeGiB  int64
		Boot     bool
	}
	KubeletConfiguration struct {
		MaxPods                      int64
		KubeReserved, SystemReserved corev1.ResourceList
		EvictionHard                 map[string]string
	}
	ShieldedInstanceConfig *compute.ShieldedInstanceConfig
	StartupScript          string
	Labels, Metadata       map[string]string
	NetworkTags            []string
	NetworkConfig          struct{ Subnetwork string }
}

func registerNodeClass() {
	version := schema.GroupVersion{Group: group, Version: "v1alpha1"}
	metav1.AddToGroupVersion(scheme.Scheme, version)
	scheme.Scheme.AddKnownTypes(version, &GCENodeClass{}, &GCENodeClassList{})
}

func (c *GCENodeClass) DeepCopyObject() runtime.Object {
	out := *c
	c.DeepCopyInto(&out.ObjectMeta)
	out.Spec, out.Status.Conditions = slices.Clone(c.Spec), slices.Clone(c.Status.Conditions)
	return &out
}

func (l *GCENodeClassList) DeepCopyObject() runtime.Object {
	out := *l
	out.Items = nil
	for _, item := range l.Items {
		if class, ok := item.DeepCopyObject().(*GCENodeClass); ok {
			out.Items = append(out.Items, *class)
		}
	}
	return &out
}

func (c *GCENodeClass) GetConditions() []status.Condition           { return c.Status.Conditions }
func (c *GCENodeClass) SetConditions(conditions []status.Condition) { c.Status.Conditions = conditions }

func (c *GCENodeClass) StatusConditions(options ...status.ForOption) status.ConditionSet {
	return status.NewReadyConditions(imagesReady).For(c, options...)
}

// read returns the spec, and the annotations that hold the hash of all of it but the images.
func (c *GCENodeClass) read() (spec launchSpec, annotations map[string]string, err error) {
	var fields map[string]any
	if err := json.Unmarshal(c.Spec, &fields); err != nil {
		return spec, nil, err
	}
	delete(fields, "imageSelectorTerms")
	sortLists(fields)
	hashed, err := json.Marshal(fields)
	if err != nil {
		return spec, nil, err
	}
	annotations = map[string]string{hashAnnotation: fmt.Sprintf("%.8x", sha256.Sum256(hashed)), hashVersionAnnotation: "v4"}
	err = json.Unmarshal(c.Spec, &spec)
	return spec, annotations, err
}

// sortLists takes away the order of lists, which the provider's hash does not see.
func sortLists(value any) {
	switch v := value.(type) {
	case map[string]any:
		for _, child := range v {
			sortLists(child)
		}
	case []any:
		for _, child := range v {
			sortLists(child)
		}
		slices.SortFunc(v, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	}
}

// classController stamps each class with its hash, marks it ready, and holds it while a NodeClaim refers to it.
type classController struct{ kube client.Client }

func (c *classController) Register(_ context.Context, manager ctrl.Manager) error {
	// Like the provider since v0.7, it does not start unless it can watch this kind.
	customTypes := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: group + "/v1alpha1", Kind: "GCECustomMachineType"}}
	return ctrl.NewControllerManagedBy(manager).For(&GCENodeClass{}).WatchesMetadata(customTypes, handler.Funcs{}).Complete(reconcile.AsReconciler(c.kube, c))
}

func (c *classController) Reconcile(ctx context.Context, class *GCENodeClass) (reconcile.Result, error) {
	if class.DeletionTimestamp != nil {
		var claims karpv1.NodeClaimList
		if err := c.kube.List(ctx, &claims, client.MatchingFields{"spec.nodeClassRef.name": class.Name}); err != nil || len(claims.Items) > 0 {
			return reconcile.Result{RequeueAfter: time.Second}, err
		}
		controllerutil.RemoveFinalizer(class, finalizer)
		return reconcile.Result{}, client.IgnoreNotFound(c.kube.Update(ctx, class))
	}
	_, annotations, err := class.read()
	if err != nil {
		return reconcile.Result{}, err
	}
	if controllerutil.AddFinalizer(class, finalizer) || class.Annotations[hashAnnotation] != annotations[hashAnnotation] {
		for key, value := range annotations {
			metav1.SetMetaDataAnnotation(&class.ObjectMeta, key, value)
		}
		return reconcile.Result{}, c.kube.Update(ctx, class)
	}
	if class.StatusConditions().SetTrue(imagesReady) {
		return reconcile.Result{}, c.kube.Status().Update(ctx, class)
	}
	return reconcile.Result{}, nil
}
