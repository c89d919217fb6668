package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/node"
)

// launch is what a machine was started with. It takes further calls to find, so it is asked for only when the machine joins.
type launch struct {
	hardware node.Machine
	image    string
	// apiAddresses are those at which the machine reaches the API's load balancer.
	apiAddresses []string
}

// host is a machine that has run its script.
type host struct {
	node.Node
	boot, image string
	guest       bool
	// cni names the DaemonSet for whose pod the network waits.
	cni       string
	networked bool
	// admitted holds the verdict on each pod, since the informer may not show it yet.
	admitted map[types.UID]bool
}

func (k *Kubelet) join(ctx context.Context, m machine) error {
	h := &host{boot: m.boot, guest: k.lab.leftToGuest(m), admitted: map[types.UID]bool{}}
	if h.guest {
		k.hosts[m.name] = h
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
	var config nodeup.Config
	if err := yaml.Unmarshal(data, &config); err != nil {
		return err
	}
	launched, err := k.lab.cloud.inspect(ctx, m)
	if err != nil {
		return err
	}
	manifests, err := k.publishedManifests(ctx, &config)
	if err != nil {
		return err
	}
	var scriptFault, kubeletFault error
	if m.karpenter {
		script, err := k.lab.cloud.bootScript(ctx, m)
		if err != nil {
			return err
		}
		scriptFault = checkScript(script, published.HashOfConfig(data), config.UsesNoneDNS, launched.apiAddresses)
	}
	h.Node, kubeletFault = node.Derive(launched.hardware, &config, manifests...)
	if err := errors.Join(scriptFault, kubeletFault); err != nil {
		k.hosts[m.name] = h
		return fmt.Errorf("%s of %s will never join: %w", m.name, m.group, err)
	}
	h.image, h.cni = launched.image, cniDaemonSet(&config.Networking)
	h.networked = h.cni == ""
	if err := k.register(ctx, newNode(m, h, &config), h.StaticPods); err != nil {
		return err
	}
	k.hosts[m.name] = h
	return nil
}

// checkScript returns why nodeup would fail on a script. The lab has no DNS, so it takes any name for one that resolves.
func checkScript(script, configHash string, noDNS bool, apiAddresses []string) error {
	text, _ := published.BootConfig(script)
	var boot nodeup.BootConfig
	if err := yaml.Unmarshal([]byte(text), &boot); err != nil {
		return fmt.Errorf("reading its script's boot config: %w", err)
	}
	if boot.NodeupConfigHash != configHash {
		return errors.New("its script does not hold the hash of the group's config")
	}
	reachable := slices.ContainsFunc(boot.APIServerIPs, func(address string) bool { return slices.Contains(apiAddresses, address) })
	if !reachable && (noDNS || len(boot.APIServerIPs) > 0) {
		return fmt.Errorf("its script holds the API addresses %q, and the load balancer has %q", boot.APIServerIPs, apiAddresses)
	}
	return nil
}

// publishedManifests reads the static pods that nodeup takes from the state store.
func (k *Kubelet) publishedManifests(ctx context.Context, config *nodeup.Config) ([][]byte, error) {
	var manifests [][]byte
	for _, location := range append([]string{config.ChannelsManifest}, config.EtcdManifests...) {
		if key, ok := strings.CutPrefix(location, k.lab.cloud.stateStore()+"/"); ok {
			manifest, err := k.lab.cloud.readState(ctx, key)
			if err != nil {
				return nil, err
			}
			manifests = append(manifests, manifest)
		}
	}
	return manifests, nil
}

// cniDaemonSet names the DaemonSet of the CNI's addon. It is "" for a network that needs none.
func cniDaemonSet(networking *kops.NetworkingSpec) string {
	switch {
	case networking.Cilium != nil:
		return "cilium"
	case networking.AmazonVPC != nil:
		return "aws-node"
	case networking.Calico != nil:
		return "calico-node"
	case networking.Kindnet != nil:
		return "kindnet"
	case networking.KubeRouter != nil:
		return "kube-router"
	case networking.Flannel != nil:
		return "kube-flannel-ds"
	}
	return ""
}

// register makes a Node and its mirror pods. A recreated VM keeps its name, so those of its last boot may still be there.
func (k *Kubelet) register(ctx context.Context, n *corev1.Node, staticPods []corev1.Pod) error {
	kube, status := k.lab.Kube.Client, n.Status
	err := kube.Create(ctx, n)
	if apierrors.IsAlreadyExists(err) {
		if err = kube.Get(ctx, client.ObjectKeyFromObject(n), n); err == nil {
			n.Status = status
			err = kube.Status().Update(ctx, n)
		}
	}
	if err != nil {
		return err
	}
	for i := range staticPods {
		pod := mirrorPod(&staticPods[i], n)
		err := kube.Create(ctx, pod)
		if apierrors.IsAlreadyExists(err) {
			err = errors.Join(client.IgnoreNotFound(kube.Delete(ctx, pod, client.GracePeriodSeconds(0))), kube.Create(ctx, pod))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func newNode(m machine, h *host, config *nodeup.Config) *corev1.Node {
	arch := "amd64"
	if m.arm {
		arch = "arm64"
	}
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: m.name, Labels: map[string]string{
			corev1.LabelHostname: m.name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: arch,
			corev1.LabelInstanceTypeStable: m.instanceType, corev1.LabelTopologyRegion: m.region, corev1.LabelTopologyZone: m.zone,
		}},
		Spec: corev1.NodeSpec{ProviderID: m.providerID, Taints: []corev1.Taint{{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}}},
		Status: corev1.NodeStatus{
			Capacity: h.Capacity.DeepCopy(), Allocatable: h.Allocatable.DeepCopy(), Conditions: readyCondition(corev1.ConditionFalse, noNetwork),
			NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v" + config.KubernetesVersion, OperatingSystem: "linux", Architecture: arch},
		},
	}
	maps.Copy(n.Labels, m.labels)
	taints := config.KubeletConfig.Taints
	if m.controlPlane && len(taints) == 0 {
		taints = []string{"node-role.kubernetes.io/control-plane=:NoSchedule"}
	}
	for _, taint := range taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return n
}

// mirrorPod keeps of a static pod what scheduling and validation read.
func mirrorPod(static *corev1.Pod, n *corev1.Node) *corev1.Pod {
	static = static.DeepCopy()
	for _, containers := range [][]corev1.Container{static.Spec.InitContainers, static.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
		}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: static.Namespace, Name: static.Name + "-" + n.Name, Labels: static.Labels,
			Annotations:     map[string]string{corev1.MirrorPodAnnotationKey: "lab"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{
			NodeName: n.Name, HostNetwork: static.Spec.HostNetwork, PriorityClassName: static.Spec.PriorityClassName,
			InitContainers: static.Spec.InitContainers, Containers: static.Spec.Containers,
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}},
		},
	}
}
