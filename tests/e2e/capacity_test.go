//go:build e2e && long

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// publishAsFirstRelease publishes the example, and puts the objects that v0.1 wrote in the place of today's.
// Those get this lab's root device, and its script, which holds its CA and addresses.
func publishAsFirstRelease(t *testing.T, l *lab.Lab, spec *lab.Spec) {
	t.Helper()
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile("../integration/released/v0.1/aws/state/" + api.ManifestPath)
	check(err)
	released, err := published.ParseManifest(text)
	check(err)
	manifest, err := published.ParseManifest([]byte(l.State(api.ManifestPath)))
	check(err)
	for name, group := range manifest.Groups {
		manifest.Groups[name] = released.Groups[name]
		check(unstructured.SetNestedField(released.Groups[name].NodeClass.Object, group.Script(), "spec", "userData"))
		const root = "spec.blockDeviceMappings[0]"
		fieldpath.Get(released.Groups[name].NodeClass.Object, root).(map[string]any)["deviceName"] = fieldpath.Text(group.NodeClass.Object, root+".deviceName")
	}
	files := published.Files{}
	files[api.ManifestPath], err = manifest.Bytes()
	check(err)
	files[api.RecordPath], err = published.NewRecord(manifest).Bytes()
	check(err)
	files[api.ChannelPath], err = published.WithManifest([]byte(l.State(api.ChannelPath)), files[api.ManifestPath])
	check(err)
	for path, data := range files {
		_, err := l.AWS.S3.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(lab.StateBucket), Key: new(lab.ClusterName + "/" + path), Body: bytes.NewReader(data)})
		check(err)
	}
}

// deployCPU runs pods of that request on a group.
func deployCPU(l *lab.Lab, name, group, cpu string, replicas int) {
	l.Kube.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, namespace: default}
spec:
  replicas: %[4]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      nodeSelector: {kops.k8s.io/instancegroup: %[2]s}
      containers: [{name: app, image: example.com/app, resources: {requests: {cpu: %[3]s}}}]`, name, group, cpu, replicas))
}

// awaitRefusal waits until Karpenter has said why it launches nothing for a pod of a Deployment.
func awaitRefusal(t *testing.T, l *lab.Lab, deployment, text string) {
	t.Helper()
	l.Wait("Karpenter to refuse a pod of "+deployment, func() error {
		var events corev1.EventList
		if err := l.Kube.Client.List(t.Context(), &events); err != nil {
			return err
		}
		said := errors.New("it has not")
		for _, e := range events.Items {
			if e.Source.Component == "karpenter" && e.Reason == "FailedScheduling" && strings.HasPrefix(e.InvolvedObject.Name, deployment+"-") {
				if said = errors.New(e.Message); strings.Contains(e.Message, text) {
					return nil
				}
			}
		}
		return said
	})
}

// awaitDrift waits until Karpenter has replaced a group's instances by as many others.
func awaitDrift(l *lab.Lab, group string, before []string) {
	l.Wait("drift to replace the nodes of "+group, func() error {
		if now := runningIDs(l, group); len(now) != len(before) || slices.ContainsFunc(now, func(id string) bool { return slices.Contains(before, id) }) {
			return fmt.Errorf("it had %v and has %v", before, now)
		}
		return nil
	})
	l.Settle()
}

// TestUpgradeAndCapacity takes a cluster of v0.1 to today's rendering, and then tries what Karpenter has been told.
func TestUpgradeAndCapacity(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	const steady = `metadata: {annotations: {kops-karpenter/nodepool: "spec: {disruption: {consolidateAfter: Never}}"}}`
	spec := l.Spec().Patch(lab.ClusterName, `metadata: {annotations: {kops-karpenter/settings: "rollout: drift"}}`).
		Patch("ingress", `{metadata: {annotations: {kops-karpenter/settings: "spread: any"}}, spec: {subnets: [a, b]}}`)
	publishAsFirstRelease(t, l, spec)
	l.Boot()
	deployCPU(l, "small", "general", "10m", 1)
	l.Settle()
	general, ingress := runningIDs(l, "general"), runningIDs(l, "ingress")
	update := func() lab.Result {
		l.Run("replace", "--force", "-f", spec.File()).OK()
		result := l.Run("update", "cluster", "--yes").OK()
		l.ApplyChannel()
		return result
	}
	memoryOfGeneral := func() int {
		memory, _ := strconv.Atoi(l.Kube.NodeClaims("general")[0].Labels["karpenter.k8s.aws/instance-memory"])
		return memory
	}
	if memory := memoryOfGeneral(); memory >= 4096 {
		t.Fatalf("v0.1 gave a small pod %d MiB", memory)
	}

	t.Log("today's build asks before it replaces the nodes")
	l.Run("update", "cluster", "--yes").Exits(1).Says("renders the group differently", "--accept-replacement")
	expectRunning(t, l, "general", general)
	l.Run("update", "cluster", "--yes", "--accept-replacement").OK().Says("this release of kops-karpenter renders it differently")
	l.ApplyChannel()
	if limit := l.Kube.NodePool("general").Spec.Limits[corev1.ResourcePods]; limit.Value() != 2200 {
		t.Errorf("limits.pods is %s", &limit)
	}
	awaitDrift(l, "general", general)
	awaitDrift(l, "ingress", ingress)
	if memory, n := memoryOfGeneral(), everLaunched(t, l, "general"); memory < 4096 || n != 2 {
		t.Errorf("after %d launches the small pod has a node of %d MiB", n, memory)
	}
	general, ingress = runningIDs(l, "general"), runningIDs(l, "ingress")

	t.Log("a pod that fits only without kube-proxy")
	spec.Copy("general", "capped").Patch("capped", "spec: {machineType: c5.large, maxSize: 3}").Patch("capped", steady)
	spec.Copy("general", "quorum").Patch("quorum", "spec: {machineType: c5.large, minSize: 2, maxSize: 2}")
	update().Omits("nodes replaced")
	l.Settle()
	deployCPU(l, "large", "capped", "1850m", 1)
	awaitRefusal(t, l, "large", "no instance type")
	if n := everLaunched(t, l, "capped"); n > 0 {
		t.Fatalf("%d instances were launched for a pod that fits on none", n)
	}
	deployCPU(l, "large", "capped", "1850m", 0)

	t.Log("a burst of pods that each need a node")
	deployCPU(l, "burst", "capped", "1200m", 40)
	awaitRefusal(t, l, "burst", "limit")
	l.Wait("three nodes", func() error {
		if nodes, claims := l.Kube.Nodes("capped"), l.Kube.NodeClaims("capped"); len(nodes) != 3 || len(claims) != 3 {
			return fmt.Errorf("there are %d, and %d NodeClaims", len(nodes), len(claims))
		}
		return nil
	})
	deployCPU(l, "burst", "capped", "1200m", 3)
	l.Settle()
	capped := runningIDs(l, "capped")
	if n := everLaunched(t, l, "capped"); n != 3 {
		t.Fatalf("a group of at most 3 launched %d instances", n)
	}

	expectRunning(t, l, "general", general)
	expectRunning(t, l, "ingress", ingress)

	t.Log("a burst of pods on types that take different numbers of pods, as under the VPC CNI")
	spec.Copy("capped", "uneven").Patch("uneven", `{metadata: {annotations: {kops-karpenter/nodeclass: "spec: {kubelet: {maxPods: null}}"}},
spec: {machineType: "c5.large,m5.2xlarge"}}`)
	update()
	l.Kube.Apply(strings.NewReplacer("replicas: 2", "replicas: 30", "      containers:", "      nodeSelector: {kops.k8s.io/instancegroup: uneven}\n      containers:").Replace(loneWorkload))
	awaitRefusal(t, l, "lone", "limit")
	if claims := l.Kube.NodeClaims("uneven"); len(claims) != 3 {
		t.Errorf("a group of at most 3 has %d NodeClaims", len(claims))
	}
	l.Run("delete", "instancegroup", "uneven", "--yes", "--accept-unschedulable").OK()
	spec.Remove("uneven")
	if err := l.Kube.Clientset.AppsV1().Deployments("default").Delete(t.Context(), "lone", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}

	t.Log("drift gets through at the cap")
	spec.Patch("capped", "spec: {cloudLabels: {team: other}}")
	update().Says("nodes replaced").Omits("renders it differently")
	awaitDrift(l, "capped", capped)

	t.Log("so does a rolling update, which takes a group's zones as one")
	capped, quorum := runningIDs(l, "capped"), runningIDs(l, "quorum")
	l.Run(rollCommand("--instance-group=capped,quorum", "--force")...).OK().Says("capped [3/3, ", "quorum [2/2, ")
	awaitDrift(l, "capped", capped)
	awaitDrift(l, "quorum", quorum)
	if now := listInstances(t, l, "quorum"); len(now) != 2 || now[0].Zone == now[1].Zone {
		t.Errorf("the group that spreads has %+v", now)
	}
	l.Run("validate", "cluster", "--use-kubeconfig", "--wait=2m", "--interval=1s").OK()
	l.Run("delete", "instancegroup", "quorum", "--use-kubeconfig", "--yes").OK()
	expectRunning(t, l, "quorum", nil)
	if pools := l.Kube.NodePoolNames(); !slices.Equal(pools, []string{"capped", "general", "ingress"}) {
		t.Errorf("the pools are %v", pools)
	}
}
