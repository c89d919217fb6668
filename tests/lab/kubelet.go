package lab

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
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
//   - As nodeup and the kubelet, it registers a Node once for each running machine, with the resources, static pods and taints
//     that the group's published config gives. A machine of Karpenter's never joins if its script holds another config's hash,
//     or no address of the API's load balancer.
//   - As the kubelet, it refuses a bound pod that does not fit, makes the others ready and finishes their deletion.
//     A Node is NotReady until the CNI's pod on it is ready, and again once its machine has stopped.
//   - As Cilium, it lifts the agent's startup taint.
//   - As the cloud controller manager, it deletes the Node of a machine that has gone.
//   - It runs Karpenter's controller, with the pod's environment, ServiceAccount and IAM role, for as long as that pod is on a running machine.
//     So scaling the Deployment to zero, or terminating the control plane, stops it.
type Kubelet struct {
	lab *Lab
	// mayJoin is nil while every machine may.
	mayJoin atomic.Pointer[func(providerID string) bool]
	nodes   corelisters.NodeLister
	pods    corelisters.PodLister
	// hosts holds each machine that has run its script, by name.
	hosts     map[string]*host
	karpenter *karpenterPod
	// metricsURL is that of the latest controller.
	metricsURL atomic.Value

	mu     sync.Mutex
	faults []*podFault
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
func (k *Kubelet) StopJoins() { k.JoinOnly(func(string) bool { return false }) }

// JoinOnly keeps new machines from joining unless the function accepts their provider IDs, until ResumeJoins.
func (k *Kubelet) JoinOnly(accepts func(providerID string) bool) { k.mayJoin.Store(&accepts) }

// ResumeJoins lets machines join again, those that were kept waiting included.
func (k *Kubelet) ResumeJoins() { k.mayJoin.Store(nil) }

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
		lab:   l,
		nodes: corelisters.NewNodeLister(nodes.GetIndexer()),
		pods:  corelisters.NewPodLister(pods.GetIndexer()),
		hosts: map[string]*host{},
	}
	l.every("kubelet", time.Second, wake, l.Kubelet.sync)
}

func (k *Kubelet) sync(ctx context.Context) error {
	list, err := k.lab.cloud.machines(ctx)
	if err != nil {
		return err
	}
	var errs []error
	machines, mayJoin := map[string]machine{}, k.mayJoin.Load()
	for _, m := range list {
		machines[m.name] = m
		if h := k.hosts[m.name]; m.running && m.group != "" && (h == nil || h.boot != m.boot) && (mayJoin == nil || (*mayJoin)(m.providerID)) {
			errs = append(errs, k.join(ctx, m))
		}
	}
	nodes, nodesErr := k.nodes.List(labels.Everything())
	pods, podsErr := k.pods.List(labels.Everything())
	errs = append(errs, nodesErr, podsErr, k.syncKarpenter(ctx, pods, machines))
	bound := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		bound[pod.Spec.NodeName] = append(bound[pod.Spec.NodeName], pod)
	}
	for _, node := range nodes {
		if h := k.hosts[node.Name]; h != nil {
			m, exists := machines[node.Name]
			errs = append(errs, k.syncNode(ctx, h, node.DeepCopy(), bound[node.Name], exists, m.running))
		}
	}
	for name, h := range k.hosts {
		m, exists := machines[name]
		if _, err := k.nodes.Get(name); err != nil && !m.running {
			// The pods of a Node that has gone are collected, even if its machine has only stopped.
			exists = false
		}
		if !exists || m.running && !h.guest {
			errs = append(errs, k.syncPods(ctx, h, bound[name], exists))
		}
	}
	return errors.Join(errs...)
}

// noNetwork is the message of a Node that waits for its CNI.
const noNetwork = "container runtime network not ready: cni plugin not initialized"

func readyCondition(status corev1.ConditionStatus, message string) []corev1.NodeCondition {
	return []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, Message: message, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}}
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// syncNode turns a Node ready only once, so a test may mark one NotReady.
func (k *Kubelet) syncNode(ctx context.Context, h *host, node *corev1.Node, pods []*corev1.Pod, exists, running bool) error {
	kube := k.lab.Kube.Client
	h.networked = h.networked || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOf(pod)
		return owner != nil && owner.Kind == "DaemonSet" && owner.Name == h.cni && podReady(pod)
	})
	awaitsNetwork := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Message == noNetwork })
	lifted := func(t corev1.Taint) bool {
		return t.Key == "node.cilium.io/agent-not-ready" && h.cni == "cilium" || t.Key == corev1.TaintNodeNotReady && nodeReady(node)
	}
	switch {
	case h.guest && exists:
	case !running && nodeReady(node):
		node.Status.Conditions = readyCondition(corev1.ConditionUnknown, "")
		return ignoreRace(kube.Status().Update(ctx, node))
	case !exists && node.DeletionTimestamp == nil:
		return ignoreRace(kube.Delete(ctx, node))
	case !running || !h.networked:
	case awaitsNetwork:
		node.Status.Conditions = readyCondition(corev1.ConditionTrue, "")
		return ignoreRace(kube.Status().Update(ctx, node))
	case slices.ContainsFunc(node.Spec.Taints, lifted):
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, lifted)
		return ignoreRace(kube.Update(ctx, node))
	}
	return nil
}
