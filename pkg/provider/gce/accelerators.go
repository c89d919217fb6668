package gce

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// builtInGPUs holds the model of GPU by the start of a machine type's name.
var builtInGPUs = map[string]string{
	"a2-highgpu": "nvidia-tesla-a100", "a2-megagpu": "nvidia-tesla-a100", "a2-ultragpu": "nvidia-a100-80gb",
	"a3-edgegpu": "nvidia-h100-80gb", "a3-highgpu": "nvidia-h100-80gb", "a3-megagpu": "nvidia-h100-mega-80gb", "a3-ultragpu": "nvidia-h200-141gb",
	"a4-highgpu": "nvidia-b200", "a4x-highgpu": "nvidia-gb200", "a4x-maxgpu": "nvidia-gb300",
	"g2-standard": "nvidia-l4", "g4-standard": "nvidia-rtx-pro-6000",
}

var sizedType = regexp.MustCompile(`^([a-z0-9]+-[a-z]+)-([0-9]+)`)

// builtInAccelerator returns the GPUs that come with a machine type. The A series ends in their number, and the G series in its CPUs.
func builtInAccelerator(machineType string) kops.AcceleratorConfig {
	match := sizedType.FindStringSubmatch(machineType)
	if match == nil || builtInGPUs[match[1]] == "" {
		return kops.AcceleratorConfig{}
	}
	count, _ := strconv.ParseInt(match[2], 10, 64) // The pattern allows only digits.
	if cpusEach := map[string]int64{"g2-standard": 12, "g4-standard": 48}[match[1]]; cpusEach > 0 {
		count = max(count/cpusEach, 1)
	}
	// It has more CPUs for its one GPU.
	if match[0] == "g2-standard-32" {
		count = 1
	}
	return kops.AcceleratorConfig{AcceleratorType: builtInGPUs[match[1]], AcceleratorCount: count}
}

// checkAccelerators accepts the accelerators that every type of the group has anyway. The provider can attach no others.
func checkAccelerators(_ *kops.Cluster, ig *kops.InstanceGroup, report finding.Reporter) {
	const field = "spec.guestAccelerators"
	spec := &ig.Spec
	checkGPUDriver(spec.Containerd, report)
	if len(spec.GuestAccelerators) == 0 {
		return
	}
	types := strings.FieldsFunc(strings.Join(append([]string{spec.MachineType}, fi.ValueOf(spec.MixedInstancesPolicy).Instances...), ","),
		func(r rune) bool { return r == ',' || r == ' ' })
	if len(types) == 0 || slices.ContainsFunc(types, func(name string) bool {
		return !slices.Equal(spec.GuestAccelerators, []kops.AcceleratorConfig{builtInAccelerator(name)})
	}) {
		report.Error(field, "the GCP provider cannot attach GPUs to a VM, and these are not the machine type's own", "Use a machine type with built-in GPUs, such as g2 or a2, and remove the field")
	}
}

// checkGPUDriver adds the remedy to a refusal of kOps's.
func checkGPUDriver(containerd *kops.ContainerdConfig, report finding.Reporter) {
	if fi.ValueOf(fi.ValueOf(fi.ValueOf(containerd).NvidiaGPU).Enabled) {
		report.Error("spec.containerd.nvidiaGPU", "kOps sets up no GPU on GCE",
			"Remove the field, have the image or an operator bring the driver and the device plugin, and give the group the taint nvidia.com/gpu:NoSchedule")
	}
}
