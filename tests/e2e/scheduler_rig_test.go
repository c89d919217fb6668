//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	storagehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	awsdriver "github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// schedulerRig is a control plane with fixed nodes and no kubelet, on which kube-scheduler places the pods of ReplicaSets.
type schedulerRig struct {
	*lab.Lab
	t     *testing.T
	fleet *live.Fleet
	// metrics reads those of kube-scheduler.
	metrics func() (string, error)
}

// storedScheduler is a state store that holds nothing but kube-scheduler's configuration.
type storedScheduler struct {
	simple.Clientset
	simple.AddonsClient
	config string
}

func (s storedScheduler) AddonsFor(*kops.Cluster) simple.AddonsClient { return s }

func (s storedScheduler) List(context.Context) (kubemanifest.ObjectList, error) {
	return kubemanifest.LoadObjectsFrom([]byte(s.config))
}

type noCatalog struct{ cloud.Driver }

func (noCatalog) InstanceCatalog(context.Context, fi.Cloud) (*cloud.InstanceCatalog, error) {
	return nil, errors.New("the nodes are fixed")
}

func startSchedulerRig(t *testing.T) *schedulerRig {
	l := lab.New(t)
	kube := l.StartAPIServer("--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection")
	kube.Apply(schedulerClasses)
	config := fmt.Sprintf("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nleaderElection: {leaderElect: false}\n"+
		"podInitialBackoffSeconds: 1\npodMaxBackoffSeconds: 1\nclientConnection: {kubeconfig: %q, qps: 500, burst: 500}%s", kube.Kubeconfig, schedulerProfiles)
	port := lab.FreePort()
	l.Exec(lab.Command{Program: "kube-scheduler", Args: []string{
		"--config=" + l.WriteFile("scheduler.yaml", config), "--bind-address=127.0.0.1", "--secure-port=" + port, "--authorization-always-allow-paths=/metrics",
	}})
	l.Exec(lab.Command{Program: "kube-controller-manager", Args: []string{
		"--kubeconfig=" + kube.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500",
		"--controllers=replicaset,ephemeral-volume,persistentvolume-binder", "--pvclaimbinder-sync-period=1s",
	}})
	scheduler := lo.Must(kubernetes.NewForConfig(&rest.Config{Host: "https://127.0.0.1:" + port, QPS: -1, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}))
	return &schedulerRig{
		Lab: l, t: t,
		fleet: &live.Fleet{Clientset: storedScheduler{config: config}, Cluster: &kops.Cluster{}, Driver: noCatalog{awsdriver.Driver{}}, API: lo.Must(live.Connect(kube.Config))},
		metrics: func() (string, error) {
			text, err := scheduler.RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
			return string(text), err
		},
	}
}

func (r *schedulerRig) must(err error) {
	if r.t.Helper(); client.IgnoreNotFound(err) != nil {
		r.t.Fatal(err)
	}
}

func (r *schedulerRig) create(object client.Object) {
	r.t.Helper()
	r.must(r.Kube.Client.Create(r.t.Context(), object.DeepCopyObject().(client.Object)))
}

func volumeAt(name, class, key, value string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: class, Capacity: corev1.ResourceList{"storage": resource.MustParse("1Gi")}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
		}}}},
	}}
}

func (r *schedulerRig) addNodes(nodes ...fixedNode) {
	for _, n := range nodes {
		r.create(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: n.Name}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: diskDriver, NodeID: n.Name, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(n.attachLimit))}},
		}}})
		for i := range n.localDisks {
			disk := volumeAt(fmt.Sprint(n.Name, "-", i), "local", hostKey, n.Name)
			disk.Spec.Local = &corev1.LocalVolumeSource{Path: "/disk"}
			r.create(disk)
		}
		r.create(n.Node)
	}
}

func (r *schedulerRig) deploy(w drawnWorkload) {
	if w.claim != nil {
		r.create(w.claim)
	}
	r.create(w.ReplicaSet)
}

func (r *schedulerRig) pods() []*corev1.Pod { return lo.Must(r.fleet.API.Pods(r.t.Context())) }

// provision gives a volume to each claim that kube-scheduler has chosen a node for.
func (r *schedulerRig) provision() {
	ctx := r.t.Context()
	for _, claim := range lo.Must(live.List[*corev1.PersistentVolumeClaim](ctx, r.fleet.API, &corev1.PersistentVolumeClaimList{})) {
		node := &corev1.Node{}
		if name := claim.Annotations[storagehelper.AnnSelectedNode]; name == "" || claim.Spec.VolumeName != "" {
			continue
		} else if err := r.Kube.Client.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
			delete(claim.Annotations, storagehelper.AnnSelectedNode)
			_ = r.Kube.Client.Update(ctx, claim) // The next round tries again.
			continue
		}
		disk := volumeAt(string(claim.UID), *claim.Spec.StorageClassName, zoneKey, node.Labels[zoneKey])
		disk.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: diskDriver, VolumeHandle: disk.Name}
		disk.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		r.must(client.IgnoreAlreadyExists(r.Kube.Client.Create(ctx, disk)))
	}
}

var schedulerIsBusy = regexp.MustCompile(`(?m)^scheduler_(pending_pods\{queue="(active|backoff)"\}|goroutines\{operation="binding"\}) [1-9]`)

// rest waits until kube-scheduler has nothing left to do, and returns the pods.
func (r *schedulerRig) rest() (pods []*corev1.Pod) {
	r.t.Helper()
	ctx, last, same := r.t.Context(), "", 0
	err := wait.PollUntilContextTimeout(ctx, 40*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		r.provision()
		pods = r.pods()
		wanted := lo.SumBy(lo.Must(live.List[*appsv1.ReplicaSet](ctx, r.fleet.API, &appsv1.ReplicaSetList{})), func(set *appsv1.ReplicaSet) int { return int(*set.Spec.Replicas) })
		state := fmt.Sprint(lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.ResourceVersion }))
		last, same = state, lo.Ternary(state == last, same+1, 0)
		if same < 2 || len(pods) != wanted || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && !r.isRefused(pod) }) {
			return false, nil
		}
		metrics, err := r.metrics()
		return err == nil && !schedulerIsBusy.MatchString(metrics), nil
	})
	if err != nil {
		r.t.Fatalf("kube-scheduler did not come to rest: %v\n%s", err, describePods(pods))
	}
	return pods
}

func describePods(pods []*corev1.Pod) string {
	var text strings.Builder
	for _, pod := range pods {
		fmt.Fprintln(&text, pod.Name, pod.Spec.NodeName, pod.Status.NominatedNodeName, lo.LastOrEmpty(pod.Status.Conditions).Message)
	}
	return text.String()
}

// isRefused reports whether kube-scheduler has found no node for a pod that has all its claims.
func (r *schedulerRig) isRefused(pod *corev1.Pod) bool {
	return podutils.FailedToSchedule(pod) && !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return strings.Contains(c.Message, "waiting for ephemeral volume controller")
	})
}

// settle is rest, but has each Pending pod made anew until that places no more, in case kube-scheduler has missed an event. It counts the placed pods by ReplicaSet.
func (r *schedulerRig) settle() (placed map[string]int) {
	r.t.Helper()
	for {
		bound, pending := lo.FilterReject(r.rest(), func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName != "" })
		counts := lo.CountValuesBy(bound, func(pod *corev1.Pod) string { return pod.OwnerReferences[0].Name })
		if len(pending) == 0 || placed != nil && maps.Equal(counts, placed) {
			return counts
		}
		placed = counts
		r.evict(pending)
	}
}

func (r *schedulerRig) evict(pods []*corev1.Pod) {
	for _, pod := range pods {
		r.must(r.Kube.Client.Delete(r.t.Context(), pod))
	}
}

func (r *schedulerRig) cordon(n fixedNode) {
	r.must(r.Kube.Client.Patch(r.t.Context(), n.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"spec": {"unschedulable": true}}`))))
}

// remove drains a node and deletes it.
func (r *schedulerRig) remove(n fixedNode) {
	r.cordon(n)
	for pods := r.rest(); ; pods = r.rest() {
		if pods = predicates.Filter(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == n.Name }); len(pods) == 0 {
			break
		}
		r.evict(pods)
	}
	r.must(r.Kube.Client.Delete(r.t.Context(), n.DeepCopy()))
}

// clear removes all that a case has made.
func (r *schedulerRig) clear() {
	ctx := r.t.Context()
	for first := true; first || len(r.pods()) > 0; first = false {
		for _, namespace := range []string{"shop", "lab"} {
			for _, kind := range []client.Object{&appsv1.ReplicaSet{}, &corev1.Pod{}, &corev1.PersistentVolumeClaim{}} {
				r.must(r.Kube.Client.DeleteAllOf(ctx, kind, client.InNamespace(namespace)))
			}
		}
		for _, kind := range []client.Object{&corev1.Node{}, &storagev1.CSINode{}, &corev1.PersistentVolume{}} {
			r.must(r.Kube.Client.DeleteAllOf(ctx, kind))
		}
	}
}
