package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// machine is an instance or a VM.
type machine struct {
	// boot tells a recreated VM from the old one of its name.
	boot                       string
	name, providerID, group    string
	region, zone, instanceType string
	cpus, memoryMiB            int64
	running, arm               bool
	controlPlane, karpenter    bool
	labels                     map[string]string
}

// Kubelet stands in for all that runs on the cluster's machines. No container runs, except Karpenter's.
//
//   - As nodeup and the kubelet, it registers a Ready Node once for each running machine, with the taints of the group's
//     published config. A machine of Karpenter's whose script holds another config's hash never joins.
//   - As the kubelet, it makes bound pods ready and finishes their deletion. A stopped machine's Node turns NotReady.
//   - As Cilium, it lifts the agent's startup taint.
//   - As the cloud controller manager, it deletes the Node of a machine that has gone.
//   - It runs Karpenter's controller, with the pod's environment and ServiceAccount, for as long as that pod is on a running machine.
//     So scaling the Deployment to zero, or terminating the control plane, stops it.
type Kubelet struct {
	lab     *Lab
	stopped atomic.Bool
	nodes   corelisters.NodeLister
	pods    corelisters.PodLister
	// booted holds the boot of each machine that has run its script, by name.
	booted    map[string]string
	guests    map[string]bool
	karpenter *karpenterPod
}

// LeaveToGuests keeps the stand-in off the machines that the function selects by name and group, so that a real kubelet can register them.
// It is asked once for each machine, so call this before they are launched. The stand-in still deletes the Node and pods of one that has gone.
func (l *Lab) LeaveToGuests(selects func(name, group string) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isGuest = selects
}

func (l *Lab) leftToGuest(m machine) bool {
	l.mu.Lock()
	selects := l.isGuest
	l.mu.Unlock()
	return selects != nil && selects(m.name, m.group)
}

// StopJoins keeps new machines from joining, until ResumeJoins.
func (k *Kubelet) StopJoins() { k.stopped.Store(true) }

// ResumeJoins lets machines join again, those that were kept waiting included.
func (k *Kubelet) ResumeJoins() { k.stopped.Store(false) }

// AwaitKarpenterStopped waits until no Karpenter controller runs.
func (k *Kubelet) AwaitKarpenterStopped() {
	k.lab.t.Helper()
	k.lab.Wait("Karpenter to stop", func() error {
		if slices.ContainsFunc(k.karpenterRuns(), func(p *Process) bool { return !p.Ended() }) {
			return errors.New("it still runs")
		}
		return nil
	})
}

// KarpenterLog returns what every run of Karpenter's controller has printed.
func (k *Kubelet) KarpenterLog() string {
	var log strings.Builder
	for _, p := range k.karpenterRuns() {
		log.WriteString(p.Output())
	}
	return log.String()
}

func (k *Kubelet) karpenterRuns() []*Process {
	k.lab.mu.Lock()
	defer k.lab.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.lab.processes), func(p *Process) bool { return p.name != string(k.lab.cloud.karpenter()) })
}

func (l *Lab) startKubelet() {
	l.t.Helper()
	nodes := coreinformers.NewNodeInformer(l.Kube.Clientset, 0, nil)
	pods := coreinformers.NewPodInformer(l.Kube.Clientset, metav1.NamespaceAll, 0, nil)
	wake := make(chan struct{}, 1)
	changed := func(any) {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
	for _, informer := range []cache.SharedIndexInformer{nodes, pods} {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, o any) { changed(o) }})
		l.must(err)
		go informer.RunWithContext(l.t.Context())
	}
	l.Kubelet = &Kubelet{
		lab:    l,
		nodes:  corelisters.NewNodeLister(nodes.GetIndexer()),
		pods:   corelisters.NewPodLister(pods.GetIndexer()),
		booted: map[string]string{},
		guests: map[string]bool{},
	}
	l.every("kubelet", time.Second, wake, l.Kubelet.sync)
}

func (k *Kubelet) sync(ctx context.Context) error {
	list, err := k.lab.cloud.machines(ctx)
	if err != nil {
		return err
	}
	var errs []error
	machines := map[string]machine{}
	for _, m := range list {
		machines[m.name] = m
		if m.running && m.group != "" && k.booted[m.name] != m.boot && !k.stopped.Load() {
			errs = append(errs, k.join(ctx, m))
		}
	}
	nodes, err := k.nodes.List(labels.Everything())
	for _, node := range nodes {
		if m, exists := machines[node.Name]; k.booted[node.Name] != "" && (!k.guests[node.Name] || !exists) {
			errs = append(errs, k.syncNode(ctx, node.DeepCopy(), exists, m.running))
		}
	}
	return errors.Join(err, errors.Join(errs...), k.syncPods(ctx, machines))
}

// nodeupConfig is the part of a group's config that shows in its Nodes.
type nodeupConfig struct {
	KubernetesVersion string
	KubeletConfig     struct {
		Taints  []string
		MaxPods int64
	}
}

func (k *Kubelet) join(ctx context.Context, m machine) error {
	if k.lab.leftToGuest(m) {
		k.booted[m.name], k.guests[m.name] = m.boot, true
		return nil
	}
	role := "node"
	if m.controlPlane {
		role = "control-plane"
	}
	data, err := k.lab.cloud.readState(ctx, fmt.Sprintf("%s/igconfig/%s/%s/nodeupconfig.yaml", ClusterName, role, m.group))
	if err != nil {
		return err
	}
	if data == nil {
		return fmt.Errorf("%s cannot join: its group %s has no config", m.name, m.group)
	}
	if m.karpenter {
		script, err := k.lab.cloud.bootScript(ctx, m)
		if err != nil {
			return err
		}
		if hash, err := published.ConfigHash(script); err != nil || hash != published.HashOfConfig(data) {
			k.booted[m.name] = m.boot
			return fmt.Errorf("%s will never join: its script does not hold the hash of the config of %s", m.name, m.group)
		}
	}
	var config nodeupConfig
	if err := yaml.Unmarshal(data, &config); err != nil {
		return err
	}
	node := newNode(m, config)
	if err := client.IgnoreAlreadyExists(k.lab.Kube.Client.Create(ctx, node)); err != nil {
		return err
	}
	if m.controlPlane {
		for _, app := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			// A recreated VM keeps its name, and its last boot's pod may be waiting to be collected.
			pod := mirrorPod(app, node)
			if err := client.IgnoreNotFound(k.lab.Kube.Client.Delete(ctx, pod, client.GracePeriodSeconds(0))); err != nil {
				return err
			}
			if err := k.lab.Kube.Client.Create(ctx, pod); err != nil {
				return err
			}
		}
	}
	k.booted[m.name] = m.boot
	return nil
}

func newNode(m machine, config nodeupConfig) *corev1.Node {
	arch := "amd64"
	if m.arm {
		arch = "arm64"
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(m.cpus, resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(m.memoryMiB<<20, resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(cmp.Or(config.KubeletConfig.MaxPods, 110), resource.DecimalSI),
		corev1.ResourceEphemeralStorage: resource.MustParse("128Gi"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: m.name, Labels: map[string]string{
			corev1.LabelHostname: m.name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: arch,
			corev1.LabelInstanceTypeStable: m.instanceType, corev1.LabelTopologyRegion: m.region, corev1.LabelTopologyZone: m.zone,
		}},
		Spec: corev1.NodeSpec{ProviderID: m.providerID},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity, Conditions: readyCondition(corev1.ConditionTrue),
			NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v" + config.KubernetesVersion, OperatingSystem: "linux", Architecture: arch},
		},
	}
	maps.Copy(node.Labels, m.labels)
	taints := config.KubeletConfig.Taints
	if m.controlPlane && len(taints) == 0 {
		taints = []string{"node-role.kubernetes.io/control-plane=:NoSchedule"}
	}
	for _, taint := range taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return node
}

func readyCondition(status corev1.ConditionStatus) []corev1.NodeCondition {
	return []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}}
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// syncNode never turns a Node ready again, so a test may mark one NotReady.
func (k *Kubelet) syncNode(ctx context.Context, node *corev1.Node, exists, running bool) error {
	kube := k.lab.Kube.Client
	ciliumTaint := func(t corev1.Taint) bool { return t.Key == "node.cilium.io/agent-not-ready" }
	switch {
	case !running && nodeReady(node):
		node.Status.Conditions = readyCondition(corev1.ConditionUnknown)
		return ignoreRace(kube.Status().Update(ctx, node))
	case !exists && node.DeletionTimestamp == nil:
		return ignoreRace(kube.Delete(ctx, node))
	case running && slices.ContainsFunc(node.Spec.Taints, ciliumTaint):
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, ciliumTaint)
		return ignoreRace(kube.Update(ctx, node))
	}
	return nil
}
