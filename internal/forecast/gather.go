package forecast

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

const (
	requestTimeout = 30 * time.Second
	catalogTimeout = time.Minute
)

// Source is a running cluster.
type Source struct {
	Driver  cloud.Driver
	Cluster *kops.Cluster
	Cloud   fi.Cloud
	REST    *rest.Config
}

func (src Source) clients() (kubernetes.Interface, dynamic.Interface, error) {
	config := rest.CopyConfig(src.REST)
	config.Timeout, config.QPS, config.Burst = requestTimeout, 50, 100
	config.WarningHandlerWithContext = rest.NoWarnings{}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	custom, err := dynamic.NewForConfig(config)
	return kube, custom, err
}

// HasPendingPods reports whether kube-scheduler has found no node for some pod. It lists only the pods that have none.
func (src Source) HasPendingPods(ctx context.Context) (bool, error) {
	kube, _, err := src.clients()
	if err != nil {
		return false, err
	}
	found := false
	err = each(ctx, "pods", kube.CoreV1().Pods("").List, "spec.nodeName=,status.phase=Pending", func(pod *corev1.Pod) error {
		found = found || podutils.IsProvisionable(pod)
		return nil
	})
	return found, err
}

// Gather takes a snapshot, with one paged list of each kind. It fails without the nodes, pods, DaemonSets or
// Karpenter's objects. Any other part that cannot be read is named in Unread.
func (src Source) Gather(ctx context.Context) (*Snapshot, error) {
	kube, custom, err := src.clients()
	if err != nil {
		return nil, err
	}
	autoscaler := src.Cluster.Spec.ClusterAutoscaler
	s := &Snapshot{
		Cluster: src.Cluster.Name, Cloud: src.Driver.ID(), Time: time.Now().UTC().Truncate(time.Second),
		ClusterAutoscaler: autoscaler != nil && fi.ValueOf(autoscaler.Enabled), Unread: map[string]string{},
	}
	reads, readCtx := errgroup.WithContext(ctx)
	var unread sync.Mutex
	optional := func(part string, read func() error) {
		reads.Go(func() error {
			if err := read(); err != nil {
				unread.Lock()
				defer unread.Unlock()
				s.Unread[part] = cmp.Or(s.Unread[part], err.Error())
			}
			return nil
		})
	}
	core, storage := kube.CoreV1(), kube.StorageV1()

	reads.Go(collect(readCtx, "nodes", core.Nodes().List, &s.Nodes, trimNode))
	reads.Go(collect(readCtx, "daemonsets", kube.AppsV1().DaemonSets("").List, &s.DaemonSets, trimDaemonSet))
	reads.Go(func() error {
		s.Pods = []*corev1.Pod{}
		return each(readCtx, "pods", core.Pods("").List, "status.phase!=Succeeded,status.phase!=Failed", func(pod *corev1.Pod) error {
			if IsKarpenter(pod) && podutils.IsActive(pod) {
				s.Settings = controllerSettings(pod)
			}
			s.Pods = append(s.Pods, TrimPod(pod))
			return nil
		})
	})
	karpenter := schema.GroupVersion{Group: "karpenter.sh", Version: "v1"}
	reads.Go(collectCustom(readCtx, custom, karpenter.WithKind("NodePool"), &s.NodePools, trimNodePool))
	reads.Go(collectCustom(readCtx, custom, karpenter.WithKind("NodeClaim"), &s.NodeClaims, trimNodeClaim))
	reads.Go(collectCustom(readCtx, custom, src.Driver.NodeClassKind(), &s.NodeClasses, func(object *unstructured.Unstructured) (*cloud.NodeClass, error) {
		return ReadNodeClass(src.Driver, object, src.Cluster, nil)
	}))

	optional(PartBudgets, collect(readCtx, "poddisruptionbudgets", kube.PolicyV1().PodDisruptionBudgets("").List, &s.Budgets, trimBudget))
	optional(PartNamespaces, collect(readCtx, "namespaces", core.Namespaces().List, &s.Namespaces, trimNamespace))
	optional(PartVolumes, collect(readCtx, "persistentvolumeclaims", core.PersistentVolumeClaims("").List, &s.VolumeClaims, trimClaim))
	optional(PartVolumes, collect(readCtx, "persistentvolumes", core.PersistentVolumes().List, &s.Volumes, trimVolume))
	optional(PartVolumes, collect(readCtx, "storageclasses", storage.StorageClasses().List, &s.StorageClasses, trimStorageClass))
	optional(PartVolumes, collect(readCtx, "csinodes", storage.CSINodes().List, &s.CSINodes, trimCSINode))
	optional(PartCatalog, func() (err error) {
		ctx, cancel := context.WithTimeout(readCtx, catalogTimeout)
		defer cancel()
		s.Catalog, err = src.Driver.InstanceCatalog(ctx, src.Cloud)
		return err
	})

	if err := cmp.Or(reads.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return s, nil
}

// IsKarpenter reports whether the pod runs Karpenter's controller.
func IsKarpenter(pod *corev1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem && pod.Labels["app.kubernetes.io/name"] == "karpenter"
}

func controllerSettings(pod *corev1.Pod) map[string]string {
	settings := map[string]string{}
	for _, container := range pod.Spec.Containers {
		for _, variable := range container.Env {
			switch variable.Name {
			case "PREFERENCE_POLICY", "MIN_VALUES_POLICY", "FEATURE_GATES", "VM_MEMORY_OVERHEAD_PERCENT", "RESERVED_ENIS":
				settings[strings.ToLower(strings.ReplaceAll(variable.Name, "_", "-"))] = variable.Value
			}
		}
	}
	return settings
}

// each visits a list page by page, so that the whole objects are never held together.
func each[T, L runtime.Object](ctx context.Context, resource string, list func(context.Context, metav1.ListOptions) (L, error), fields string, visit func(T) error) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	pages.PageBufferSize = 1
	err := pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: fields}, func(object runtime.Object) error { return visit(object.(T)) })
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource, err)
	}
	return nil
}

// collect returns a step that fills a list with trimmed objects, or with none if a page fails.
func collect[T, L runtime.Object](ctx context.Context, resource string, list func(context.Context, metav1.ListOptions) (L, error), into *[]T, trim func(T) T) func() error {
	return func() error {
		items := []T{}
		err := each(ctx, resource, list, "", func(item T) error {
			items = append(items, trim(item))
			return nil
		})
		if err == nil {
			*into = items
		}
		return err
	}
}

// collectCustom is collect for one of Karpenter's kinds, which has no objects while its CRD is not installed.
func collectCustom[T any](ctx context.Context, client dynamic.Interface, kind schema.GroupVersionKind, into *[]T, trim func(*unstructured.Unstructured) (T, error)) func() error {
	return func() error {
		*into = []T{}
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		err := each(ctx, resource.Resource, client.Resource(resource).List, "", func(object *unstructured.Unstructured) error {
			item, err := trim(object)
			if err != nil {
				return fmt.Errorf("reading %s: %w", object.GetName(), err)
			}
			*into = append(*into, item)
			return nil
		})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
}
