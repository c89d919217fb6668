package forecast_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/awslabs/operatorpkg/status"
	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/kops"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

var update = flag.Bool("update", false, "rewrite the expected results in testdata")

const zoneA, zoneB = "us-east-1a", "us-east-1b"

var now = time.Date(2026, 10, 5, 12, 0, 0, 0, time.UTC)

// cluster builds a snapshot. It starts with a control plane that runs Karpenter, and a DaemonSet.
type cluster struct {
	*forecast.Snapshot
	t      testing.TB
	driver cloud.Driver
	spec   *kops.Cluster
	made   int
}

func newCluster(t testing.TB) *cluster {
	c := &cluster{t: t, driver: aws.Driver{}, spec: &kops.Cluster{}, Snapshot: &forecast.Snapshot{
		Cluster: "shop.example.com", Cloud: kops.CloudProviderAWS, Time: now, Unread: map[string]string{},
		NodePools: []*karpv1.NodePool{}, NodeClaims: []*karpv1.NodeClaim{},
		Catalog: &cloud.InstanceCatalog{
			Region: "us-east-1", ZoneLabels: []string{"topology.ebs.csi.aws.com/zone"},
			Prices: cloud.PriceSource{Source: "the AWS price list", Date: "2026-10-05", Currency: "USD", Spot: true},
		},
	}}
	c.spec.Spec.Networking.Subnets = []kops.ClusterSubnetSpec{{ID: "subnet-a", Zone: zoneA}, {ID: "subnet-b", Zone: zoneB}}
	c.sell("c5.large", 2, 4, 0, 0.085)
	c.sell("c5.xlarge", 4, 8, 0, 0.17)
	c.sell("c5.2xlarge", 8, 16, 0, 0.34)
	c.sell("g4dn.xlarge", 4, 16, 1, 0.526)
	c.sell("m5.large", 2, 8, 0, 0.096)
	c.daemonSet("cni", `{tolerations: [{operator: Exists}], containers: [{name: c, resources: {requests: {cpu: 100m}}}]}`)
	master := c.ordinary("control-plane", "m5.large", zoneA)
	master.Labels["node-role.kubernetes.io/control-plane"] = ""
	master.Spec.Taints = []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
	controller := c.run("karpenter", "500m", "{}", master)[0]
	controller.Namespace, controller.Labels["app.kubernetes.io/name"] = "kube-system", "karpenter"
	return c
}

func decode[T any](t testing.TB, into T, texts ...string) T {
	t.Helper()
	for _, text := range texts {
		if err := yaml.UnmarshalStrict([]byte(text), into); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
	}
	return into
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *cluster) sell(name string, cpus int32, gibibytes int64, gpus int32, price float64) {
	info := ec2types.InstanceTypeInfo{
		InstanceType: ec2types.InstanceType(name), SupportedUsageClasses: []ec2types.UsageClassType{"on-demand", "spot"},
		VCpuInfo: &ec2types.VCpuInfo{DefaultVCpus: &cpus}, MemoryInfo: &ec2types.MemoryInfo{SizeInMiB: new(gibibytes << 10)},
		ProcessorInfo: &ec2types.ProcessorInfo{SupportedArchitectures: []ec2types.ArchitectureType{"x86_64"}},
		NetworkInfo: &ec2types.NetworkInfo{
			DefaultNetworkCardIndex: new(int32(0)), Ipv4AddressesPerInterface: new(int32(10)), NetworkCards: []ec2types.NetworkCardInfo{{MaximumNetworkInterfaces: new(int32(3))}},
		},
	}
	if gpus > 0 {
		info.GpuInfo = &ec2types.GpuInfo{Gpus: []ec2types.GpuDeviceInfo{{Manufacturer: new("NVIDIA"), Name: new("T4"), Count: &gpus, MemoryInfo: &ec2types.GpuDeviceMemoryInfo{}}}}
	}
	c.Catalog.Types = append(c.Catalog.Types, cloud.InstanceType{
		Name: name, Zones: []string{zoneA, zoneB}, OnDemand: price, Spot: map[string]float64{zoneA: price * 0.3, zoneB: price * 0.4}, Description: must(json.Marshal(info)),
	})
}

// group is what a test says of a Karpenter group. One with replicas is static.
type group struct {
	name                string
	types, zones        []string
	replicas, maxNodes  int
	taint, label, limit string
	spot                bool
	// disruption and class are YAML for the pool's spec.disruption and the class's spec.
	disruption, class string
}

func (g group) objects(t testing.TB) []*unstructured.Unstructured {
	class := decode(t, &map[string]any{}, `{amiFamily: Custom, kubelet: {maxPods: 110, kubeReserved: {cpu: "0", memory: "0"}}}`, g.class+" ")
	var subnets []any
	for _, zone := range map[bool][]string{true: {zoneA, zoneB}, false: g.zones}[g.zones == nil] {
		subnets = append(subnets, map[string]any{"id": "subnet-" + zone[len(zone)-1:]})
	}
	(*class)["subnetSelectorTerms"] = subnets

	pool := decode(t, &karpv1.NodePool{}, fmt.Sprintf(`{kind: NodePool, apiVersion: karpenter.sh/v1, metadata: {name: %s}, spec: {
		disruption: {consolidateAfter: 1m, budgets: [{nodes: "1"}]}, template: {metadata: {labels: {kops.k8s.io/instancegroup: %[1]s}}, spec: {
		nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: %[1]s},
		requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [%s]}]}}}}`, g.name, map[bool]string{true: "spot", false: "on-demand"}[g.spot]))
	template := &pool.Spec.Template
	if g.disruption != "" {
		decode(t, &pool.Spec.Disruption, g.disruption)
	}
	if g.types != nil {
		template.Spec.Requirements = append(template.Spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: corev1.LabelInstanceTypeStable, Operator: "In", Values: g.types})
	}
	if g.replicas > 0 {
		pool.Spec.Replicas = new(int64(g.replicas))
	}
	if g.maxNodes > 0 {
		pool.Spec.Limits = karpv1.Limits{"nodes": *resource.NewQuantity(int64(g.maxNodes), resource.DecimalSI)}
	}
	if g.limit != "" {
		pool.Spec.Limits = karpv1.Limits{"cpu": resource.MustParse(g.limit)}
	}
	if key, effect, tainted := strings.Cut(g.taint, ":"); tainted {
		template.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffect(effect)}}
	}
	if g.label != "" {
		template.Labels["tier"] = g.label
	}
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(must(json.Marshal(pool))); err != nil {
		t.Fatal(err)
	}
	return []*unstructured.Unstructured{
		{Object: map[string]any{"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": map[string]any{"name": g.name}, "spec": *class}}, object,
	}
}

// add makes a group live, with a node of the type in each zone given.
func (c *cluster) add(g group, instanceType string, zones ...string) (nodes []*corev1.Node) {
	objects := g.objects(c.t)
	pool := must(api.As[karpv1.NodePool](objects[1]))
	c.NodePools, c.NodeClasses = append(c.NodePools, pool), append(c.NodeClasses, must(forecast.ReadNodeClass(c.driver, objects[0], c.spec, nil)))
	for _, zone := range zones {
		node := c.node(g.name, instanceType, zone, pool.Spec.Template.Spec.Taints)
		maps.Copy(node.Labels, pool.Spec.Template.Labels)
		node.Labels[karpv1.NodePoolLabelKey], node.Labels[karpv1.CapacityTypeLabelKey] = g.name, pool.Spec.Template.Spec.Requirements[0].Values[0]
		claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "claim-" + node.Name, Labels: maps.Clone(node.Labels), CreationTimestamp: node.CreationTimestamp}}
		claim.Spec.Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("1100m"), "memory": resource.MustParse("1Gi")}
		claim.Status = karpv1.NodeClaimStatus{ProviderID: node.Spec.ProviderID, Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable,
			Conditions: []status.Condition{{Type: karpv1.ConditionTypeConsolidatable, Status: metav1.ConditionTrue}}}
		node.Labels[karpv1.NodeInitializedLabelKey] = "true"
		c.NodeClaims, nodes = append(c.NodeClaims, claim), append(nodes, node)
	}
	return nodes
}

func (c *cluster) ordinary(group, instanceType, zone string) *corev1.Node {
	return c.node(group, instanceType, zone, nil)
}

func (c *cluster) node(group, instanceType, zone string, taints []corev1.Taint) *corev1.Node {
	var info ec2types.InstanceTypeInfo
	entry := c.Catalog.Types[slices.IndexFunc(c.Catalog.Types, func(t cloud.InstanceType) bool { return t.Name == instanceType })]
	if err := json.Unmarshal(entry.Description, &info); err != nil {
		c.t.Fatal(err)
	}
	capacity := corev1.ResourceList{
		"cpu": *resource.NewQuantity(int64(*info.VCpuInfo.DefaultVCpus), resource.DecimalSI), "pods": resource.MustParse("110"),
		"memory": *resource.NewQuantity(*info.MemoryInfo.SizeInMiB*15/16<<20, resource.BinarySI),
	}
	if info.GpuInfo != nil {
		capacity["nvidia.com/gpu"] = resource.MustParse("1")
	}
	name := fmt.Sprint(group, "-", len(c.Nodes))
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(now.Add(-3 * time.Hour)), Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelTopologyZone: zone, "topology.ebs.csi.aws.com/zone": zone, corev1.LabelInstanceTypeStable: instanceType,
			corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux", kops.NodeLabelInstanceGroup: group,
		}},
		Spec:   corev1.NodeSpec{ProviderID: "aws:///" + zone + "/i-" + name, Taints: taints},
		Status: corev1.NodeStatus{Capacity: capacity, Allocatable: capacity, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	c.Nodes = append(c.Nodes, node)
	for _, set := range c.DaemonSets {
		pod := c.pod(set.Name, set.Spec.Template.Spec.DeepCopy(), node)
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: set.Name, UID: set.UID, Controller: new(true)}}
	}
	return node
}

// daemonSet runs on the nodes that are added from now on.
func (c *cluster) daemonSet(name, spec string) {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)}}
	decode(c.t, &set.Spec.Template.Spec, spec)
	c.DaemonSets = append(c.DaemonSets, set)
}

// run adds a pod of a Deployment on each node, and a pending one for nil. spec is YAML.
func (c *cluster) run(name, cpu, spec string, nodes ...*corev1.Node) (pods []*corev1.Pod) {
	template := decode(c.t, &corev1.PodSpec{}, `{containers: [{name: c, resources: {requests: {memory: 128Mi, cpu: `+cpu+`}}}]}`, spec)
	for _, node := range nodes {
		pods = append(pods, c.pod(name, template.DeepCopy(), node))
	}
	return pods
}

func (c *cluster) pod(app string, spec *corev1.PodSpec, node *corev1.Node) *corev1.Pod {
	c.made++
	name := fmt.Sprint(app, "-", c.made)
	pod := &corev1.Pod{Spec: *spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, UID: types.UID(name), Labels: map[string]string{"app": app, "pod-template-hash": "abc"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app + "-abc", Controller: new(true)}},
	}}
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable"}}}
	if node != nil {
		pod.Spec.NodeName = node.Name
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &node.CreationTimestamp, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	}
	c.Pods = append(c.Pods, pod)
	return pod
}

// mount gives a pod a volume that only nodes with the label can use.
func (c *cluster) mount(pod *corev1.Pod, key, value string) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, *decode(c.t, &corev1.Volume{}, `{name: data, persistentVolumeClaim: {claimName: `+pod.Name+`}}`))
	c.VolumeClaims = append(c.VolumeClaims, decode(c.t, &corev1.PersistentVolumeClaim{},
		fmt.Sprintf(`{metadata: {namespace: shop, name: %s, annotations: {pv.kubernetes.io/bind-completed: "yes"}}, spec: {volumeName: %[1]s}}`, pod.Name)))
	c.Volumes = append(c.Volumes, decode(c.t, &corev1.PersistentVolume{}, fmt.Sprintf(`{metadata: {name: %s}, spec: {csi: {driver: disks, volumeHandle: ""},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}}}`, pod.Name, key, value)))
}

func (c *cluster) budget(name, app string, needed, healthy int32) {
	budget := decode(c.t, &policyv1.PodDisruptionBudget{}, fmt.Sprintf(`{metadata: {namespace: shop, name: %s}, spec: {selector: {matchLabels: {app: %s}}}}`, name, app))
	budget.Status = policyv1.PodDisruptionBudgetStatus{DesiredHealthy: needed, CurrentHealthy: healthy, DisruptionsAllowed: max(0, healthy-needed)}
	for _, pod := range c.Pods {
		if pod.Labels["app"] == app {
			budget.Status.ExpectedPods++
		}
	}
	c.Budgets = append(c.Budgets, budget)
}

// replace is the change that gives a group new objects and new nodes.
func (c *cluster) replace(g group) forecast.GroupChange {
	return forecast.GroupChange{Name: g.name, Objects: g.objects(c.t), AllNodes: true}
}

// stored returns the snapshot after a trip through its file.
func (c *cluster) stored() *forecast.Snapshot {
	var file strings.Builder
	if err := c.Write(&file); err != nil {
		c.t.Fatal(err)
	}
	return must(forecast.ReadSnapshot(strings.NewReader(file.String())))
}

func expectGolden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(string(must(os.ReadFile(path))), got); diff != "" {
		t.Errorf("%s differs (-want +got):\n%s", path, diff)
	}
}
