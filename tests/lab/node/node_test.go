package node_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/node"
)

// m5Large has 7578 MiB once the hidden share is gone, and file systems of 63 and 126 GiB.
var m5Large = node.Machine{
	CPUs: 2, MemoryMiB: 8192, HiddenMemory: node.HiddenOnAWS, Interfaces: 3, AddressesPerInterface: 10,
	RootDiskGiB: 64, DisksGiB: map[string]int64{"/dev/xvdf": 128},
}

const watching = "KubeletConfig: {podManifestPath: /etc/kubernetes/manifests}\n"

func derive(t *testing.T, text string) (node.Node, error) {
	t.Helper()
	var config nodeup.Config
	if err := yaml.UnmarshalStrict([]byte(text), &config); err != nil {
		t.Fatal(err)
	}
	return node.Derive(m5Large, &config)
}

func TestFree(t *testing.T) {
	const agent = `'{kind: Pod, metadata: {name: agent}, spec: {containers: [{name: a, resources: {requests: {cpu: 250m}, limits: {cpu: 1, memory: 1Gi}}}]}}'`
	for name, c := range map[string]struct{ config, want string }{
		"defaults":     {"{}", "cpu=2 memory=7478Mi pods=110 ephemeral-storage=60881161320"},
		"reservations": {"KubeletConfig: {kubeReserved: {cpu: 100m, pid: '9'}, systemReserved: {cpu: 50m, memory: 1Gi}}", "cpu=1850m memory=6454Mi"},
		"one threshold drops the other's default": {"KubeletConfig: {evictionHard: memory.available<50%}", "memory=3789Mi ephemeral-storage=63Gi"},
		"thresholds turned off":                   {"KubeletConfig: {evictionHard: 'memory.available<100%, nodefs.available<0%'}", "memory=7578Mi ephemeral-storage=63Gi"},
		"thresholds ignored":                      {"KubeletConfig: {experimentalAllocatableIgnoreEviction: true}", "memory=7578Mi"},
		"addresses of the VPC":                    {"Networking: {amazonVPC: {}}", "pods=29"},
		"maxPods wins":                            {"{Networking: {cilium: {ipam: eni}}, KubeletConfig: {maxPods: 200}}", "pods=200"},
		"huge pages":                              {"SysctlParameters: [vm.nr_hugepages=9, vm/nr_hugepages = 512, '# vm.nr_hugepages=7']", "memory=6454Mi hugepages-2Mi=1Gi"},
		"a disk above the kubelet's folder":       {"{VolumeMounts: [{device: /dev/xvdf, path: /var/lib/}], KubeletConfig: {evictionHard: nodefs.available<1Gi}}", "ephemeral-storage=125Gi"},
		"a disk beside it":                        {"{VolumeMounts: [{device: /dev/xvdf, path: /var/lib/kube}], KubeletConfig: {evictionHard: nodefs.available<1Gi}}", "ephemeral-storage=62Gi"},
		"kube-proxy":                              {watching + "KubeProxy: {cpuRequest: 200m, memoryLimit: 78Mi}", "cpu=1800m memory=7400Mi pods=109"},
		"a manifest among the file assets": {watching + `FileAssets:
- {path: /etc/kubernetes/manifests/agent.yaml, content: ` + agent + `}
- {path: /etc/kubernetes/manifests/agent.yaml, content: ` + agent + `}
- {path: /etc/kubernetes/manifests/.hidden, content: ` + agent + `}
- {path: /etc/kubernetes/manifests/notes, content: text}
- {path: /etc/agent.yaml, content: ` + agent + `}`, "cpu=1750m memory=6454Mi pods=109"},
	} {
		t.Run(name, func(t *testing.T) {
			n, err := derive(t, c.config)
			if err != nil {
				t.Fatal(err)
			}
			for pair := range strings.FieldsSeq(c.want) {
				name, want, _ := strings.Cut(pair, "=")
				if got := n.Free()[corev1.ResourceName(name)]; !got.Equal(resource.MustParse(want)) {
					t.Errorf("%s is %s, want %s", name, &got, want)
				}
			}
		})
	}
}

func TestAKubeletThatWouldNotStart(t *testing.T) {
	for config, want := range map[string]string{
		"KubeletConfig: {kubeReserved: {memory: 8Gi}}":        "reserves more memory",
		"KubeletConfig: {systemReserved: {cpu: much}}":        "reservation of cpu",
		"KubeletConfig: {evictionHard: memory.available=1Gi}": "memory.available=1Gi",
	} {
		if _, err := derive(t, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}

func TestLacks(t *testing.T) {
	n, err := derive(t, watching+"KubeProxy: {cpuRequest: 100m}")
	if err != nil {
		t.Fatal(err)
	}
	pod := func(name corev1.ResourceName, amount string) *corev1.Pod {
		requests := corev1.ResourceList{name: resource.MustParse(amount)}
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}}
	}
	running := []*corev1.Pod{pod("cpu", "900m")}
	for candidate, want := range map[*corev1.Pod]corev1.ResourceName{
		pod("cpu", "1"): "", pod("cpu", "1001m"): "cpu", pod(node.HugePages, "2Mi"): node.HugePages, pod("example.com/dongle", "1"): "",
	} {
		if got := n.Lacks(candidate, running); got != want {
			t.Errorf("%v lacks %q, want %q", node.Requests(candidate), got, want)
		}
	}
}
