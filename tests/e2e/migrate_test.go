//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// TestMigrate tells a story for each kind of migration, one after another on one cluster.
func TestMigrate(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	spec := l.Spec().Remove("ingress").Copy("general", "nodes").Remove("general").Patch("nodes",
		"spec: {manager: CloudGroup, machineType: c5.large, minSize: 2, maxSize: 4, cpuCredits: standard, nodeLabels: {kops.k8s.io/instancegroup: nodes}}")
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()

	m := migration{t, l}
	m.fromKarpenterV0()
	m.fromHandWrittenPool()
	m.fromAutoscalingGroupAndBack()
}

func TestMigrateManagedInstanceGroup(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartGCE()
	spec := l.Spec().Remove("ingress").Patch("general", "spec: {manager: CloudGroup, machineType: n2-standard-2, minSize: 2, maxSize: 2}")
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()
	l.FollowChannel()

	m := migration{t, l}
	defer m.guard("shop", "kops.k8s.io/instancegroup: general")()
	for _, move := range []struct{ from, to, flag string }{
		{"general", "general-karpenter", "--to=karpenter"},
		{"general-karpenter", "general-karpenter-dynamic", "--to=dynamic"},
		{"general-karpenter-dynamic", "web", "--new-name=web"},
		{"web", "general", "--to=cloudgroup --new-name=general"},
	} {
		old := m.nodes("kops.k8s.io/instancegroup=general")
		l.Run(migrateArgs(append(strings.Fields(move.flag), "--instance-group", move.from, "--yes")...)...).OK()
		m.wantGroups(move.to, move.from)
		for _, node := range old {
			l.Wait("the old VM's Node to go", func() error { return m.gone("v1", "Node", node.Name) })
		}
	}
}

func TestMigrateFiles(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	cluster, err := filepath.Abs("../../docs/examples/aws.yaml")
	if err != nil {
		t.Fatal(err)
	}
	const old = `apiVersion: karpenter.sh/v1alpha5
kind: Provisioner
metadata: {name: batch}
spec:
  provider: {launchTemplate: general.shop.example.com}
  ttlSecondsAfterEmpty: 30
`
	groups := l.Run("migrate", "-f", cluster, "-f", l.WriteFile("old.yaml", old)).OK().Says("provisioner-name").Stdout
	l.Run("render", "-f", cluster, "-f", l.WriteFile("new.yaml", groups)).OK().Says("consolidateAfter: 30s", "instance-category")

	refused := l.Run("migrate", "-f", l.WriteFile("bad.yaml", old+"  weight: heavy\n")).Exits(1).Says("bad.yaml:7: Provisioner/batch: spec.weight")
	if refused.Stdout != "" {
		t.Errorf("a refused conversion printed:\n%s", refused.Stdout)
	}
	l.Run("migrate", "-f", cluster).Exits(1).Says("nothing to convert")
	l.Run("migrate", "-f", cluster, "--yes").Exits(1).Says("--name")
	l.Run("migrate", "-f", cluster, "--to", "cloudgroup", "--instance-group", "ingress", "--new-name", "edge").OK().Says("name: edge", "manager: CloudGroup")
}

type migration struct {
	t *testing.T
	*lab.Lab
}

func migrateArgs(args ...string) []string {
	return append([]string{"migrate", "--use-kubeconfig"}, args...)
}

func (m migration) fromAutoscalingGroupAndBack() {
	defer m.guard("shop", "kops.k8s.io/instancegroup: nodes")()
	old := m.nodes("kops.k8s.io/instancegroup=nodes")
	there := migrateArgs("--instance-group", "nodes", "--yes")

	m.Run(migrateArgs("--instance-group", "nodes")...).OK().Says("name: nodes-karpenter", "scaling: floor", "spec.cpuCredits", "Give --yes")
	if m.State("instancegroup/nodes-karpenter") != "" {
		m.t.Fatal("the preview stored the new group")
	}

	m.Kubelet.StopJoins()
	stalled := m.Start(there...)
	stalled.WaitFor("its nodes to join")
	stalled.Kill()
	m.Run(append(there, "--join-timeout", "1s")...).Exits(1).Says("the nodes of nodes-karpenter do not join")
	m.wantIntact(old)
	m.Kubelet.ResumeJoins()

	// One node is drained, and the other holds the migration up.
	m.protect(&old[0], `"true"`)
	interrupted := m.Start(there...)
	interrupted.WaitFor("has karpenter.sh/do-not-disrupt")
	interrupted.Signal(os.Interrupt)
	interrupted.Wait().Exits(1).Says("Run the same command again")
	m.wantIntact(old)
	m.protect(&old[0], "null")

	m.Run(there...).OK()
	m.wantGone(old)
	m.wantGroups("nodes-karpenter", "nodes")
	groups, err := m.AWS.AutoScaling.DescribeAutoScalingGroups(m.t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{"nodes." + lab.ClusterName}})
	if err != nil || len(groups.AutoScalingGroups) > 0 {
		m.t.Errorf("the autoscaling group is left: %v", err)
	}
	m.Run(there...).OK().Says("Nothing to migrate")

	old = m.nodes("karpenter.sh/nodepool in (nodes-karpenter, nodes-karpenter-burst)")
	m.Run(migrateArgs("--instance-group", "nodes-karpenter", "--to", "cloudgroup", "--yes")...).OK()
	m.wantGone(old)
	m.wantGroups("nodes", "nodes-karpenter")
}

func (m migration) protect(node *corev1.Node, value string) {
	m.t.Helper()
	patch := `{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":` + value + `}}}`
	m.must(m.Kube.Client.Patch(m.t.Context(), node, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (m migration) fromHandWrittenPool() {
	// The class borrows a group's script, as the hand-written ones of kOps 1.34 do.
	class := m.object("karpenter.k8s.aws/v1", "EC2NodeClass", "legacy")
	byHand := &unstructured.Unstructured{Object: map[string]any{"apiVersion": class.GetAPIVersion(), "kind": class.GetKind(), "spec": class.Object["spec"]}}
	byHand.SetName("by-hand")
	tags, _, _ := unstructured.NestedStringMap(byHand.Object, "spec", "tags")
	delete(tags, "k8s.io/cluster-autoscaler/node-template/label/tier")
	m.must(unstructured.SetNestedStringMap(byHand.Object, tags, "spec", "tags"))
	text, err := addon.MarshalObjects([]*unstructured.Unstructured{byHand})
	m.must(err)
	m.Kube.Apply(string(text) + `---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: batch}
spec:
  weight: 7
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 1h}
  template:
    metadata: {labels: {work: batch}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: by-hand}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [c5.large]}]
`)
	defer m.guard("batch", "work: batch")()
	old, before := m.nodes("karpenter.sh/nodepool=batch"), m.Kube.NodePool("batch")

	m.Run(migrateArgs("--instance-group", "nodes", "--new-name", "by-hand", "--yes")...).Exits(1).Says("NodePool/batch", "would overwrite this class")

	m.Kubelet.StopJoins()
	stalled := m.Start(migrateArgs("--yes")...)
	stalled.WaitFor("has not joined")
	stalled.Signal(os.Interrupt)
	stalled.Wait().Exits(1)
	for _, node := range old {
		if m.object("v1", "Node", node.Name).GetDeletionTimestamp() != nil {
			m.t.Errorf("node %s is going, though no new one has joined", node.Name)
		}
	}
	m.Kubelet.ResumeJoins()
	m.Run(migrateArgs("--yes")...).OK()

	m.wantGone(old)
	m.wantGroups("batch", "by-hand")
	m.wantNo("karpenter.k8s.aws/v1", "EC2NodeClass", "by-hand")
	after := m.object("karpenter.sh/v1", "NodePool", "batch")
	if weight, _, _ := unstructured.NestedInt64(after.Object, "spec", "weight"); after.GetUID() != before.UID || weight != 7 {
		m.t.Errorf("the pool was not taken over as it was: %v", after)
	}
	if slices.ContainsFunc(after.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == "lab" }) {
		m.t.Error("the pool's author still manages some of its fields")
	}
}

// guard starts three pods with a budget of two, and watches every change to them until the returned function is called.
func (m migration) guard(name, nodeSelector string) (stop func()) {
	m.Kube.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, namespace: default}
spec:
  replicas: 3
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      nodeSelector: {%[2]s}
      containers: [{name: app, image: example.com/app}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s, namespace: default}
spec: {minAvailable: 2, selector: {matchLabels: {app: %[1]s}}}
`, name, nodeSelector))
	pods, options := m.Kube.Clientset.CoreV1().Pods(metav1.NamespaceDefault), metav1.ListOptions{LabelSelector: "app=" + name}
	var up map[string]bool
	allUp := func() error {
		list, err := pods.List(m.t.Context(), options)
		if err != nil {
			return err
		}
		up = map[string]bool{}
		for _, pod := range list.Items {
			if migrateServes(&pod) {
				up[pod.Name] = true
			}
		}
		if len(up) != 3 {
			return fmt.Errorf("%d of 3 are ready", len(up))
		}
		options.ResourceVersion = list.ResourceVersion
		return nil
	}
	m.Wait("the pods of "+name, allUp)
	changes, err := pods.Watch(m.t.Context(), options)
	m.must(err)
	options.ResourceVersion = ""

	var watcher sync.WaitGroup
	fewest, first := len(up), lo.Keys(up)
	watcher.Go(func() {
		for change := range changes.ResultChan() {
			if pod, ok := change.Object.(*corev1.Pod); ok {
				if delete(up, pod.Name); change.Type != watch.Deleted && migrateServes(pod) {
					up[pod.Name] = true
				}
				fewest = min(fewest, len(up))
			}
		}
	})
	return func() {
		changes.Stop()
		if watcher.Wait(); m.t.Failed() {
			return
		}
		// It keeps three if they shared a node, since the new ones then start first.
		if moved := lo.Without(first, lo.Keys(up)...); fewest < 2 || len(moved) == 0 {
			m.t.Errorf("at its lowest %s had %d pods, and %q moved. Its budget is 2", name, fewest, moved)
		}
		m.Wait("the pods of "+name, allUp)
	}
}

func migrateServes(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (m migration) nodes(selector string) []corev1.Node {
	m.t.Helper()
	list, err := m.Kube.Clientset.CoreV1().Nodes().List(m.t.Context(), metav1.ListOptions{LabelSelector: selector})
	if m.must(err); len(list.Items) == 0 {
		m.t.Fatalf("no node has %s", selector)
	}
	return list.Items
}

func (m migration) runs(node corev1.Node) bool {
	for _, instance := range m.AWS.Instances() {
		if *instance.InstanceId == node.Name {
			return true
		}
	}
	return false
}

// wantIntact checks that the nodes run, and take pods.
func (m migration) wantIntact(nodes []corev1.Node) {
	m.t.Helper()
	for _, before := range nodes {
		var node corev1.Node
		m.must(m.Kube.Client.Get(m.t.Context(), client.ObjectKeyFromObject(&before), &node))
		if !m.runs(node) || node.DeletionTimestamp != nil || node.Spec.Unschedulable || len(node.Spec.Taints) > 0 {
			m.t.Errorf("node %s is not intact: %+v", node.Name, node.Spec)
		}
	}
}

func (m migration) wantGone(nodes []corev1.Node) {
	m.t.Helper()
	for _, node := range nodes {
		if m.runs(node) {
			m.t.Errorf("the instance of node %s is left", node.Name)
		}
	}
}

// wantGroups checks that a group is stored with no mark of a migration, and that nothing is stored of the other.
func (m migration) wantGroups(stored, gone string) {
	m.t.Helper()
	if text := m.State("instancegroup/" + stored); text == "" || strings.Contains(text, "migrate.kops-karpenter") {
		m.t.Errorf("the group %s is stored as:\n%s", stored, text)
	}
	if m.State("instancegroup/"+gone)+m.State(api.ConfigPath(gone)) != "" {
		m.t.Errorf("the state store still has the group %s", gone)
	}
}

func (m migration) find(apiVersion, kind, name string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind}}
	return object, m.Kube.Client.Get(m.t.Context(), client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: name}, object)
}

func (m migration) object(apiVersion, kind, name string) *unstructured.Unstructured {
	m.t.Helper()
	object, err := m.find(apiVersion, kind, name)
	m.must(err)
	return object
}

func (m migration) gone(apiVersion, kind, name string) error {
	_, err := m.find(apiVersion, kind, name)
	if err == nil {
		return fmt.Errorf("%s %s is left", kind, name)
	}
	return client.IgnoreNotFound(err)
}

func (m migration) wantNo(apiVersion, kind, name string) {
	m.t.Helper()
	if err := m.gone(apiVersion, kind, name); err != nil {
		m.t.Error(err)
	}
}

func (m migration) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}
