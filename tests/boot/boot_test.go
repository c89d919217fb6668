//go:build e2e

// Package boot takes real nodes from their user data to running pods. Run it with "make e2e-long".
package boot

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/guest"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/node"
)

// The type has one CPU, since each further one slows emulation down.
const group = `
metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}
spec:
  machineType: c7a.medium
  minSize: 1
  subnets: [a]
  rootVolumeSize: 20
  volumes: [{device: /dev/xvdd, size: 4, type: gp3}]
  volumeMounts: [{device: /dev/nvme1n1, filesystem: ext4, path: /data}]
  sysctlParameters: [vm.nr_hugepages=8]
  kubelet: {maxPods: 20, kubeReserved: {cpu: 70m, memory: 150Mi, ephemeral-storage: 1Gi}, systemReserved: {memory: 50Mi}}
  additionalUserData:
  - {name: hello.sh, type: text/x-shellscript, content: "#!/bin/sh\necho 'from a script' >/etc/hello-script\n"}
  - name: hello.yaml
    type: text/cloud-config
    content: |
      #cloud-config
      write_files: [{path: /etc/hello-config, content: from a cloud-config}]
      ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA own-key]`

// TestARealNodeBoots has two groups of the same spec: "real" runs on guests, and "twin" on the stand-in kubelet.
func TestARealNodeBoots(t *testing.T) {
	l := lab.New(t)
	l.StartAWS()
	host := guest.NewHost(t, l)
	l.LeaveToGuests(func(_, group string) bool { return group == "real" })
	update := func(spec *lab.Spec) lab.Result {
		l.Run("replace", "--force", "-f", spec.File()).OK()
		return l.Run("update", "cluster", "--yes").OK()
	}
	spec := host.Adapt(l.Spec()).Copy("ingress", "twin").Remove("ingress").Patch("twin", group)
	l.Run("create", "-f", spec.File()).OK()
	l.Run("create", "sshpublickey", "-i", l.WriteFile("key.pub", host.PublicKey())).OK()
	update(spec)
	host.StartCluster()

	update(spec.Copy("twin", "real"))
	l.ApplyChannel()
	first := boot(t, l, host, "")
	l.Kube.Deploy("web", "real", 1)
	l.Settle()
	wantPod(t, l, first)
	wantOutputs(t, first, map[string]string{
		"cat /etc/hello-script":                             "from a script",
		"cat /etc/hello-config":                             "from a cloud-config",
		"grep -c own-key .ssh/authorized_keys":              "1",
		"findmnt --noheadings --output SOURCE,FSTYPE /data": "/dev/nvme1n1 ext4",
	})
	wantLikeTwin(t, l)
	l.Run("validate", "cluster", "--use-kubeconfig", "--wait=5m", "--interval=2s").OK().Says(first.Name())

	t.Log("a roll replaces the guest with one that has the new config, and moves the pod")
	update(spec.Patch("real", "spec: {sysctlParameters: [vm.swappiness=7]}")).Says("sysctlParameters")
	l.ApplyChannel()
	l.Wait("the node to drift", func() error {
		if !l.Kube.NodeClaims("real")[0].StatusConditions().IsTrue(karpv1.ConditionTypeDrifted) {
			return errors.New("it has not")
		}
		return nil
	})
	roll := l.Start("rolling-update", "cluster", "--yes", "--use-kubeconfig", "--instance-group=real",
		"--node-interval=0s", "--post-drain-delay=0s", "--validate-count=1")
	second := boot(t, l, host, first.Name())
	t.Log(roll.Wait().OK().Stdout)
	if left := instances(l); len(left) != 1 || *left[0].InstanceId != second.Name() {
		t.Errorf("the roll left %d instances, want only %s", len(left), second.Name())
	}
	first.Kill()
	l.Settle()
	wantPod(t, l, second)
	wantOutputs(t, second, map[string]string{"cat /proc/sys/vm/swappiness": "7"})
}

func instances(l *lab.Lab) []ec2types.Instance {
	return l.AWS.Instances(karpv1.NodePoolLabelKey + "=real")
}

// boot waits for an instance other than the old one, and takes it to an initialized NodeClaim.
func boot(t *testing.T, l *lab.Lab, host *guest.Host, old string) *guest.Guest {
	t.Helper()
	var launched []ec2types.Instance
	l.Wait("Karpenter to launch an instance", func() error {
		if launched = slices.DeleteFunc(instances(l), func(i ec2types.Instance) bool { return *i.InstanceId == old }); len(launched) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	started := time.Now()
	g := host.Boot(launched[0])
	g.AwaitNode()
	l.Wait("the NodeClaim of "+g.Name(), func() error {
		claims := l.Kube.NodeClaims("real")
		if !slices.ContainsFunc(claims, func(c karpv1.NodeClaim) bool {
			return c.Status.NodeName == g.Name() && c.StatusConditions().IsTrue(karpv1.ConditionTypeInitialized)
		}) {
			return fmt.Errorf("none of %d is initialized with that node", len(claims))
		}
		return nil
	})
	t.Logf("%s was initialized %s after power-on", g.Name(), time.Since(started).Round(time.Second))
	// Karpenter registers a node without its taint too, but pods could then land before the pool's own taints.
	wantOutputs(t, g, map[string]string{"grep -c " + karpv1.UnregisteredTaintKey + " /var/lib/kubelet/kubelet.conf": "1"})
	return g
}

func podsOn(t *testing.T, l *lab.Lab, name string) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	if err := l.Kube.Client.List(t.Context(), &pods, client.MatchingFields{"spec.nodeName": name}); err != nil {
		t.Fatal(err)
	}
	return pods.Items
}

// wantPod finds the container of the workload's pod in the guest's own control groups.
func wantPod(t *testing.T, l *lab.Lab, g *guest.Guest) {
	t.Helper()
	pods := podsOn(t, l, g.Name())
	i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Labels["app"] == "web" })
	if i < 0 {
		t.Fatalf("the pod is not on %s", g.Name())
	}
	container := strings.TrimPrefix(pods[i].Status.ContainerStatuses[0].ContainerID, "containerd://")
	wantOutputs(t, g, map[string]string{"pgrep -c -x go-runner --cgroup $(cd /sys/fs/cgroup; find . -name '*" + container + "*' | cut -c2-)": "1"})
}

func wantOutputs(t *testing.T, g *guest.Guest, outputs map[string]string) {
	t.Helper()
	for command, want := range outputs {
		if got, err := g.Run(command); err != nil || got != want {
			t.Errorf("on %s, %q printed %q (%v), want %q", g.Name(), command, got, err, want)
		}
	}
}

// wantLikeTwin holds the stand-in kubelet to the real one, and both to the spec.
func wantLikeTwin(t *testing.T, l *lab.Lab) {
	t.Helper()
	actual, twin := l.Kube.Nodes("real")[0], l.Kube.Nodes("twin")[0]
	same := func(what string, want, got any) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", what, diff)
		}
	}
	for _, n := range []corev1.Node{actual, twin} {
		same("the taints of "+n.Name, []corev1.Taint{{Key: "tier", Value: "ingress", Effect: corev1.TaintEffectNoSchedule}}, n.Spec.Taints)
		t.Logf("%s: capacity %s, allocatable %s", n.Labels[karpv1.NodePoolLabelKey], figures(n.Status.Capacity), figures(n.Status.Allocatable))
	}
	for key, want := range map[string]string{"tier": "ingress", "kops.k8s.io/instancegroup": "real", "node-role.kubernetes.io/node": ""} {
		if got, ok := actual.Labels[key]; !ok || got != want {
			t.Errorf("the label %s is %q (%t), want %q", key, got, ok, want)
		}
	}
	for key, value := range twin.Labels {
		if got, ok := actual.Labels[key]; !ok || got != strings.NewReplacer("twin", "real", twin.Name, actual.Name).Replace(value) {
			t.Errorf("the stand-in's label %s=%s is %q (%t) on the guest", key, value, got, ok)
		}
	}
	same("the stand-in's static pods", staticPods(t, l, actual.Name), staticPods(t, l, twin.Name))

	// What a kernel and a file system keep for themselves varies by image, so the stand-in can only be close.
	for name, has := range actual.Status.Capacity {
		assumed, slack := twin.Status.Capacity[name], map[corev1.ResourceName]float64{corev1.ResourceMemory: 0.05, corev1.ResourceEphemeralStorage: 0.01}[name]
		if math.Abs(assumed.AsApproximateFloat64()-has.AsApproximateFloat64()) > slack*has.AsApproximateFloat64() {
			t.Errorf("the guest has %s of %s, and the stand-in %s", &has, name, &assumed)
		}
	}
	var config nodeup.Config
	if err := yaml.Unmarshal([]byte(l.State("igconfig/node/real/nodeupconfig.yaml")), &config); err != nil {
		t.Fatal(err)
	}
	for _, n := range []corev1.Node{actual, twin} {
		derived, err := node.Allocatable(n.Status.Capacity, &config.KubeletConfig)
		if err != nil {
			t.Fatal(err)
		}
		same("the allocatable that the lab derives from the capacity of "+n.Name, figures(n.Status.Allocatable), figures(derived))
	}
}

// staticPods returns the requests and the priority of each static pod of a node, by the name of its manifest.
func staticPods(t *testing.T, l *lab.Lab, name string) map[string]string {
	t.Helper()
	static := map[string]string{}
	for _, pod := range podsOn(t, l, name) {
		if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
			static[strings.TrimSuffix(pod.Name, "-"+name)] = figures(node.Requests(&pod)) + " " + pod.Spec.PriorityClassName
		}
	}
	if len(static) == 0 {
		t.Errorf("%s has no static pod", name)
	}
	return static
}

// figures writes amounts in one notation, and leaves out those that are zero.
func figures(resources corev1.ResourceList) string {
	var words []string
	for name, amount := range resources {
		if !amount.IsZero() {
			words = append(words, fmt.Sprintf("%s=%s", name, amount.AsDec()))
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}
