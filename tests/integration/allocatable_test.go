package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/nodeup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/node"
	"github.com/kops-karpenter/kops-karpenter/tests/randomspec"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

type machineType struct {
	name                                   string
	cpus, memoryMiB, interfaces, addresses int64
}

func decodeAs[T any](object *unstructured.Unstructured) (typed T) {
	if err := json.Unmarshal(must(object.MarshalJSON()), &typed); err != nil {
		panic(err)
	}
	return typed
}

// plannedOnAWS is Karpenter's own view of a type, and the machine that the class launches.
func plannedOnAWS(ctx context.Context, object *unstructured.Unstructured, m machineType) (*cloudprovider.InstanceType, node.Machine) {
	spec := decodeAs[awsv1.EC2NodeClass](object).Spec
	kubelet := must(awsv1.ParseKubeletConfig(spec.Kubelet))
	var maxPods *int32
	if kubelet.MaxPods != nil {
		maxPods = &kubelet.MaxPods.IntVal
	}
	info := ec2types.InstanceTypeInfo{
		InstanceType: ec2types.InstanceType(m.name), SupportedUsageClasses: []ec2types.UsageClassType{ec2types.UsageClassTypeOnDemand, ec2types.UsageClassTypeSpot},
		ProcessorInfo: &ec2types.ProcessorInfo{SupportedArchitectures: []ec2types.ArchitectureType{ec2types.ArchitectureTypeX8664}},
		VCpuInfo:      &ec2types.VCpuInfo{DefaultVCpus: new(int32(m.cpus))}, MemoryInfo: &ec2types.MemoryInfo{SizeInMiB: &m.memoryMiB},
		NetworkInfo: &ec2types.NetworkInfo{
			DefaultNetworkCardIndex: new(int32(0)), Ipv4AddressesPerInterface: new(int32(m.addresses)),
			NetworkCards: []ec2types.NetworkCardInfo{{MaximumNetworkInterfaces: new(int32(m.interfaces))}},
		},
	}
	planned := instancetype.NewInstanceType(options.ToContext(ctx, &options.Options{VMMemoryOverheadPercent: node.HiddenOnAWS}), info, "us-east-1",
		[]string{"us-east-1a"}, []awsv1.ZoneInfo{{Zone: "us-east-1a"}}, spec.BlockDeviceMappings, nil, nil,
		maxPods, nil, kubelet.KubeReserved, kubelet.SystemReserved, kubelet.EvictionHard, nil, awsv1.AMIFamilyCustom, nil)
	machine := node.Machine{HiddenMemory: node.HiddenOnAWS, RootDiskGiB: spec.BlockDeviceMappings[0].EBS.VolumeSize.Value() >> 30, DisksGiB: map[string]int64{}}
	for _, disk := range spec.BlockDeviceMappings[1:] {
		machine.DisksGiB[*disk.DeviceName] = disk.EBS.VolumeSize.Value() >> 30
	}
	return planned, machine
}

// plannedOnGCE restates the arithmetic of the GCP provider, whose module cannot be imported.
func plannedOnGCE(_ context.Context, object *unstructured.Unstructured, m machineType) (*cloudprovider.InstanceType, node.Machine) {
	spec := decodeAs[struct{ Spec gceprovider.NodeClassSpec }](object).Spec
	kubelet, disk := spec.KubeletConfiguration, int64(spec.Disks[0].SizeGiB)
	capacity := corev1.ResourceList{
		corev1.ResourceCPU: *resource.NewQuantity(m.cpus, resource.DecimalSI), corev1.ResourcePods: *resource.NewQuantity(int64(*kubelet.MaxPods), resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(m.memoryMiB<<20-int64(float64(m.memoryMiB<<20)*node.HiddenOnGCE), resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(disk<<30, resource.BinarySI),
	}
	amounts := func(texts map[string]string) corev1.ResourceList {
		list := corev1.ResourceList{}
		for key, text := range texts {
			name := corev1.ResourceName(key)
			if number, isShare := strings.CutSuffix(text, "%"); isShare {
				text = strconv.FormatInt(int64(math.Ceil(new(capacity[name]).AsApproximateFloat64()*must(strconv.ParseFloat(number, 64))/100)), 10)
			}
			list[name] = resource.MustParse(text)
		}
		return list
	}
	system := amounts(kubelet.SystemReserved)
	system[corev1.ResourceCPU] = *resource.NewMilliQuantity(system.Cpu().MilliValue()+100, resource.DecimalSI)
	return &cloudprovider.InstanceType{
		Capacity: capacity,
		Overhead: &cloudprovider.InstanceTypeOverhead{KubeReserved: amounts(kubelet.KubeReserved), SystemReserved: system, EvictionThreshold: amounts(map[string]string{
			"memory": cmp.Or(kubelet.EvictionHard["memory.available"], "100Mi"), "ephemeral-storage": cmp.Or(kubelet.EvictionHard["nodefs.available"], "10%"),
		})},
		Requirements: scheduling.NewLabelRequirements(map[string]string{
			corev1.LabelInstanceTypeStable: m.name, onGCE + "cpu": fmt.Sprint(m.cpus), onGCE + "memory": fmt.Sprint(m.memoryMiB),
		}),
	}, node.Machine{HiddenMemory: node.HiddenOnGCE, RootDiskGiB: disk}
}

// withNodeLoad adds to a random group what takes resources of its nodes.
func withNodeLoad(random *rand.Rand, group string) string {
	const pod = `{kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, resources: {requests: {cpu: %dm}, limits: {memory: %dMi}}}]}}`
	fields := []string{
		fmt.Sprintf(`fileAssets: [{name: a, path: /etc/kubernetes/manifests/a.yaml, roles: [%s], content: "`+pod+`"}]`,
			[]string{"Node", "Master"}[random.IntN(2)], random.IntN(400), random.IntN(500)),
		fmt.Sprintf(`sysctlParameters: ["vm.nr_hugepages = %d"]`, random.IntN(300)),
	}
	if !strings.Contains(group, "kubelet:") {
		fields = append(fields, "kubelet: {"+[]string{
			"evictionHard: memory.available<5%", "evictionHard: nodefs.available<1Gi", "experimentalAllocatableIgnoreEviction: true",
			"kubeReserved: {memory: 300M, ephemeral-storage: 1Gi}", "rootDir: /data/kubelet",
		}[random.IntN(5)]+"}")
	}
	if strings.Contains(group, "device: /dev/xvdd, size: 50,") {
		fields = append(fields, "volumeMounts: [{device: /dev/xvdd, filesystem: ext4, path: "+[]string{"/var/lib", "/data"}[random.IntN(2)]+"}]")
	}
	for _, field := range fields {
		if random.IntN(3) > 0 {
			group += "  " + field + "\n"
		}
	}
	return group
}

// For any accepted group and any type that it allows, Karpenter plans for no more than the kubelet has left after the static pods, and for at most 10% less.
func TestAllocatable(t *testing.T) {
	clouds := map[randomspec.Cloud]struct {
		planned func(context.Context, *unstructured.Unstructured, machineType) (*cloudprovider.InstanceType, node.Machine)
		types   []machineType
	}{
		randomspec.AWS: {plannedOnAWS, []machineType{
			{"t3.nano", 2, 512, 2, 2}, {"t3.medium", 2, 4096, 3, 6}, {"c5.large", 2, 4096, 3, 10}, {"m5.large", 2, 8192, 3, 10}, {"r5.4xlarge", 16, 131072, 8, 30},
		}},
		randomspec.GCE: {plannedOnGCE, []machineType{
			{"e2-micro", 2, 1024, 0, 0}, {"e2-medium", 2, 4096, 0, 0}, {"n2-standard-2", 2, 8192, 0, 0}, {"n1-standard-4", 4, 15360, 0, 0},
		}},
	}
	for seed, c := range []struct {
		cloud          randomspec.Cloud
		kubeProxy, cni string
	}{
		{randomspec.AWS, "{}", "cilium"}, {randomspec.AWS, "{cpuRequest: 300m, memoryLimit: 256Mi}", "cilium"},
		{randomspec.GCE, "{cpuRequest: 250m, memoryRequest: 100Mi}", "cilium"}, {randomspec.AWS, "{}", "amazonvpc"},
	} {
		text := strings.Replace(string(must(os.ReadFile("../../docs/examples/"+string(c.cloud)+".yaml"))), "\nspec:\n", "\nspec:\n  kubeProxy: "+c.kubeProxy+"\n", 1)
		if text = strings.Replace(text, "cilium: {}", c.cni+": {}", 1); !strings.Contains(text, c.cni+": {}") {
			t.Fatal("the example's networking has changed")
		}
		generator, random, written := randomspec.New(c.cloud, uint64(seed)), rand.New(rand.NewPCG(uint64(seed), 1)), map[string]string{}
		for i := range 50 {
			name := fmt.Sprintf("random-%d", i)
			written[name] = withNodeLoad(random, generator.Group("shop.example.com", name))
			text += written[name]
		}
		spec := parseSpec(t, []byte(text))
		for _, ig := range spec.InstanceGroups {
			// The simulated cloud need not have the profile.
			ig.Spec.IAM = nil
		}
		renderTwins(t, &spec)
		result, checked := must(cloudup.RenderFiles(t.Context(), spec)), 0
		files := result.Files
		for name, group := range must(published.ParseManifest(files[api.ManifestPath])).Groups {
			var config nodeup.Config
			if err := yaml.Unmarshal(files[api.ConfigPath(name)], &config); err != nil {
				t.Fatal(err)
			}
			wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(decodeAs[karpv1.NodePool](group.NodePools[0]).Spec.Template.Spec.Requirements...)
			for _, m := range clouds[c.cloud].types {
				planned, machine := clouds[c.cloud].planned(t.Context(), group.NodeClass, m)
				machine.CPUs, machine.MemoryMiB, machine.Interfaces, machine.AddressesPerInterface = m.cpus, m.memoryMiB, m.interfaces, m.addresses
				if planned.Requirements.Intersects(wanted) != nil {
					continue
				}
				checked++
				// No number fits types on both sides of the kubelet's 110 pods, where each has as many as it has addresses.
				noted := notes("spec.kubelet.maxPods", "InstanceGroup/"+name+":")(outcome{findings: result.Findings}) == nil
				if err := comparePlanned(planned, machine, &config, noted); err != nil {
					t.Errorf("%s: %v, for\n%s", m.name, err, cmp.Or(written[name], name))
				}
			}
		}
		if checked < 40 {
			t.Errorf("only %d pairs of a group and a type were checked on %s", checked, c.cloud)
		}
	}
}

func comparePlanned(planned *cloudprovider.InstanceType, machine node.Machine, config *nodeup.Config, morePodsNoted bool) error {
	allocatable := planned.Allocatable()
	actual, err := node.Derive(machine, config)
	free := actual.Free()
	if err != nil || free.Memory().Sign() <= 0 {
		// Karpenter launches no type of which nothing is left.
		if allocatable.Memory().Sign() > 0 {
			return fmt.Errorf("the node has no memory left (%w), and Karpenter plans for %s", err, allocatable.Memory())
		}
		return nil
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if got, most := new(allocatable[name]).AsApproximateFloat64(), new(free[name]).AsApproximateFloat64(); got > most*(1+1e-9) || got < most*0.9 {
			return fmt.Errorf("%s: Karpenter plans for %g, and %g is free", name, got, most)
		}
	}
	// Karpenter cannot be told of a static pod's place among the pods but by a lower capacity, and limits.pods depends on the true one.
	if more := allocatable.Pods().Cmp(*actual.Capacity.Pods()); more < 0 || more > 0 && !morePodsNoted {
		return fmt.Errorf("pods: Karpenter plans for %s, and the kubelet takes %s", allocatable.Pods(), actual.Capacity.Pods())
	}
	return nil
}
