package forecast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	catalogTimeout = time.Minute
)

// IsKarpenter reports whether the pod runs Karpenter's controller.
func IsKarpenter(pod *corev1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem && pod.Labels["app.kubernetes.io/name"] == "karpenter"
}

func controllerSettings(pod *corev1.Pod) map[string]string {
	settings := map[string]string{}
	for _, container := range pod.Spec.Containers {
		for _, variable := range container.Env {
			switch variable.Name {
			case "PREFERENCE_POLICY", "MIN_VALUES_POLICY", "FEATURE_GATES", "VM_MEMORY_OVERHEAD_PERCENT", "RESERVED_ENIS", "SCHEDULER_CONFIG":
				settings[strings.ToLower(strings.ReplaceAll(variable.Name, "_", "-"))] = variable.Value
			}
		}
	}
	return settings
}

// Gather takes a snapshot, with one paged list of each kind. It fails without the nodes, pods, DaemonSets or
// Karpenter's objects. Any other part that cannot be read is named in Unread.
func Gather(ctx context.Context, f *live.Fleet) (*Snapshot, error) {
	s := &Snapshot{
		Cluster: f.Cluster.Name, Cloud: f.Driver.ID(), Time: time.Now().UTC().Truncate(time.Second),
		ClusterAutoscaler: fi.ValueOf(fi.ValueOf(f.Cluster.Spec.ClusterAutoscaler).Enabled), Unread: map[string]string{},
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
	reads.Go(collect(readCtx, f.API, &corev1.NodeList{}, &s.Nodes, trimNode))
	reads.Go(collect(readCtx, f.API, &appsv1.DaemonSetList{}, &s.DaemonSets, trimDaemonSet))
	reads.Go(collect(readCtx, f.API, &karpv1.NodePoolList{}, &s.NodePools, trimNodePool))
	reads.Go(collect(readCtx, f.API, &karpv1.NodeClaimList{}, &s.NodeClaims, trimNodeClaim))
	reads.Go(collect(readCtx, f.API, &corev1.PodList{}, &s.Pods, func(pod *corev1.Pod) *corev1.Pod {
		if IsKarpenter(pod) && podutils.IsActive(pod) {
			s.Settings = controllerSettings(pod)
		}
		return TrimPod(pod)
	}, client.MatchingFieldsSelector{Selector: fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")}))
	reads.Go(func() error {
		s.NodeClasses = []*cloud.NodeClass{}
		return live.Each(readCtx, f.API, live.ListOf(f.Driver.NodeClassKind()), func(object *unstructured.Unstructured) error {
			class, err := ReadNodeClass(f.Driver, object, f.Cluster, nil)
			s.NodeClasses = append(s.NodeClasses, class)
			return err
		})
	})
	optional(PartBudgets, collect(readCtx, f.API, &policyv1.PodDisruptionBudgetList{}, &s.Budgets, trimBudget))
	optional(PartDeployments, collect(readCtx, f.API, &appsv1.DeploymentList{}, &s.Deployments, trimDeployment))
	optional(PartNamespaces, collect(readCtx, f.API, &corev1.NamespaceList{}, &s.Namespaces, trimNamespace))
	optional(PartVolumes, collect(readCtx, f.API, &corev1.PersistentVolumeClaimList{}, &s.VolumeClaims, trimClaim))
	optional(PartVolumes, collect(readCtx, f.API, &corev1.PersistentVolumeList{}, &s.Volumes, trimVolume))
	optional(PartVolumes, collect(readCtx, f.API, &storagev1.StorageClassList{}, &s.StorageClasses, trimStorageClass))
	optional(PartVolumes, collect(readCtx, f.API, &storagev1.CSINodeList{}, &s.CSINodes, trimCSINode))
	optional(PartAdmission, collect(readCtx, f.API, &corev1.LimitRangeList{}, &s.LimitRanges, trimLimitRange))
	optional(PartAdmission, collect(readCtx, f.API, &nodev1.RuntimeClassList{}, &s.RuntimeClasses, trimRuntimeClass))
	optional(PartAdmission, collect(readCtx, f.API, &schedulingv1.PriorityClassList{}, &s.PriorityClasses, trimPriorityClass))
	optional(PartBuffers, func() (err error) {
		s.BufferedPods, err = readBuffers(readCtx, f.API)
		return err
	})
	optional(PartScheduler, func() (err error) {
		if f.Clientset != nil {
			s.Profiles, err = ReadProfiles(readCtx, f.Clientset, f.Cluster)
		}
		if lo.SomeBy(lo.Values(s.Profiles), func(p Profile) bool { return len(p.DefaultSpread) > 0 }) {
			err = collect(readCtx, f.API, &corev1.ServiceList{}, &s.Services, trimService)()
		}
		return err
	})
	optional(PartCatalog, func() (err error) {
		ctx, cancel := context.WithTimeout(readCtx, catalogTimeout)
		defer cancel()
		s.Catalog, err = f.Driver.InstanceCatalog(ctx, f.KopsCloud)
		return err
	})
	if err := cmp.Or(reads.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	if !s.featureGates().CapacityBuffer {
		s.BufferedPods = nil
		delete(s.Unread, PartBuffers)
	}
	return s, nil
}

// collect returns a step that fills a list with trimmed objects, or with none if a page fails.
func collect[T client.Object](ctx context.Context, api *live.API, empty client.ObjectList, into *[]T, trim func(T) T, options ...client.ListOption) func() error {
	return func() error {
		items := []T{}
		err := live.Each(ctx, api, empty, func(item T) error {
			items = append(items, trim(item))
			return nil
		}, options...)
		if err == nil {
			*into = items
		}
		return err
	}
}

// OfCluster takes a snapshot and forecasts a change. If either fails, the groups that are named are unknown.
func OfCluster(ctx context.Context, f *live.Fleet, change Change, groups ...string) ops.Forecasts {
	if f.API == nil {
		return ops.UnknownForecasts(cmp.Or(f.Unreachable, errors.New("the API server was not asked")), groups...)
	}
	s, err := Gather(ctx, f)
	if err != nil {
		return ops.UnknownForecasts(fmt.Errorf("the cluster could not be read: %w", err), groups...)
	}
	return Try(ctx, s, f.Driver, change, groups...)
}

// Survey is Gather with what the cloud says of the groups.
func Survey(ctx context.Context, f *live.Fleet) (*Snapshot, []Inventory, error) {
	gathered := progress.Start(func() (*Snapshot, error) { return Gather(ctx, f) })
	running, err := f.Inventory(ctx)
	if err != nil {
		return nil, nil, err
	}
	ordinary, err := f.OrdinaryGroups(f.Groups(), running, false)
	if err != nil {
		return nil, nil, err
	}
	s, err := gathered()
	if err != nil {
		return nil, nil, err
	}
	s.OrdinaryNodes = map[string]string{}
	return s, lo.Map(f.Groups(), func(spec *kops.InstanceGroup, _ int) Inventory {
		entry := Inventory{Name: spec.Name}
		if group := running.Groups[spec.Name]; group != nil {
			_, entry.Desired, _ = group.Sizes()
			entry.Stale = lo.CountBy(group.Machines, (*live.Machine).Outdated)
			if pause := group.Pause(); pause != nil {
				entry.Paused = pause.String()
			}
		}
		// The cloud may have a group in each zone for it.
		for _, group := range ordinary {
			if group.InstanceGroup.Name != spec.Name {
				continue
			}
			entry.Desired, entry.Stale = entry.Desired+group.TargetSize, entry.Stale+len(group.NeedUpdate)
			for _, instance := range slices.Concat(group.Ready, group.NeedUpdate) {
				if instance.Node != nil {
					s.OrdinaryNodes[instance.Node.Name] = spec.Name
				}
			}
		}
		return entry
	}), nil
}
