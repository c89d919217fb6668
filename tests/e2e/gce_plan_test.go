//go:build e2e

package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

// gcePlanChanges is planChanges for a node that is an n2-standard-2 in the zone a.
func gcePlanChanges() map[string]planChange {
	const twoTypes = "spec: {machineType: null, mixedInstancesPolicy: {instances: [n2-standard-2, n2-standard-8]}}"
	class := func(spec string) string { return planAnnotation("nodeclass", "spec: "+spec) }
	const nodeTag = "shop-example-com-k8s-io-role-node"
	return map[string]planChange{
		"label":         {after: "spec: {nodeLabels: {team: a}}", cause: "nodeLabels"},
		"taint":         {after: "spec: {taints: ['a=b:NoSchedule']}", cause: "taints"},
		"sysctl":        {after: "spec: {sysctlParameters: [vm.swappiness=1]}", cause: "sysctlParameters"},
		"max-pods":      {after: "spec: {kubelet: {maxPods: 50}}", cause: "kubelet.maxPods"},
		"user-data":     {after: "spec: {additionalUserData: [{name: u.sh, type: text/x-shellscript, content: 'echo hunter2'}]}", cause: "additionalUserData"},
		"compress":      {after: "spec: {compressUserData: true}", cause: "compressUserData"},
		"cloud-label":   {after: "spec: {cloudLabels: {team: a}}", cause: "cloudLabels"},
		"root-size":     {after: "spec: {rootVolumeSize: 64}", cause: "rootVolumeSize"},
		"root-type":     {after: "spec: {rootVolumeType: pd-ssd}", cause: "rootVolumeType"},
		"root-default":  {after: "spec: {rootVolumeSize: 128}"},
		"public-ip":     {after: "spec: {associatePublicIp: false}", cause: "associatePublicIp"},
		"lifetime":      {after: "spec: {maxInstanceLifetime: 48h}", cause: "maxInstanceLifetime"},
		"image":         {after: "spec: {image: " + fakegce.NewerImage + "}", cause: "image"},
		"second-image":  {after: planAnnotation("settings", "images: {arm64: "+fakegce.ArmImage+"}"), cause: "image"},
		"type":          {after: "spec: {machineType: e2-standard-2}", cause: "machineType"},
		"type-added":    {after: twoTypes, cause: "machineType"},
		"type-unused":   {before: twoTypes, after: "spec: {mixedInstancesPolicy: {instances: [n2-standard-2]}}", cause: "machineType"},
		"type-opened":   {after: "spec: {machineType: null}", cause: "rootVolumeType"}, // The default disk type follows the machine type.
		"cpu-met":       {before: twoTypes, after: "spec: {mixedInstancesPolicy: {instanceRequirements: {cpu: {min: '2'}}}}", cause: "instanceRequirements.cpu"},
		"cpu-unmet":     {before: twoTypes, after: "spec: {mixedInstancesPolicy: {instanceRequirements: {cpu: {min: '4'}}}}", cause: "instanceRequirements.cpu"},
		"spot":          {after: "spec: {gcpProvisioningModel: SPOT}", cause: "spot"},
		"zone-added":    {after: "spec: {zones: [us-central1-a, us-central1-b]}", cause: "zones"},
		"zone-moved":    {after: "spec: {zones: [us-central1-b]}", cause: "zones"},
		"max-size":      {after: "spec: {maxSize: 5}", cause: "maxSize"},
		"tag-added":     {after: class("{networkTags: [" + nodeTag + ", a]}"), cause: "networkTags"},
		"tag-order":     {before: class("{networkTags: [" + nodeTag + ", a, b]}"), after: class("{networkTags: [b, a, " + nodeTag + "]}")},
		"metadata":      {after: class("{metadata: {team: a}}"), cause: "metadata"},
		"gpu-default":   {after: class("{gpuDriverVersion: default}")},
		"false-flag":    {after: class("{autoGPUTaint: false}")},
		"false-pointer": {after: class("{shieldedInstanceConfig: {enableSecureBoot: false}}")},
		"true-pointer":  {after: class("{shieldedInstanceConfig: {enableSecureBoot: true}}"), cause: "shieldedInstanceConfig"},
		"empty-list":    {after: class("{networkConfig: {additionalNetworkInterfaces: []}}")},
		"empty-map":     {after: class("{kubeletConfiguration: {systemReserved: {}}}")},
	}
}

// TestGCEPlanAgreesWithTheProvider changes a cluster in many ways at once.
func TestGCEPlanAgreesWithTheProvider(t *testing.T) {
	if !lab.RealGCPProvider() {
		t.Skip("LAB_GCP_PROVIDER names no build of the provider, and the stand-in would only repeat our reading of it")
	}
	t.Parallel()
	l := lab.New(t)
	l.StartGCE()
	update := func() lab.Result {
		return l.Run("update", "cluster", "--use-kubeconfig", "--create-kube-config=false", "--yes", "-o", "json").OK()
	}
	spec := l.Spec().Remove("general").Patch("ingress", "spec: {minSize: 1, nodeLabels: null, taints: null}")
	spec.Patch(lab.ClusterName, planAnnotation("settings", "rollout: manual"))
	changes := gcePlanChanges()
	names := slices.Sorted(maps.Keys(changes))
	for _, name := range names {
		if spec.Copy("ingress", name); changes[name].before != "" {
			spec.Patch(name, changes[name].before)
		}
	}
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()
	planWantAgreement(t, l, planGroups(t, update()))

	for _, name := range names {
		spec.Patch(name, changes[name].after)
	}
	l.Run("replace", "-f", spec.File()).OK()
	planned := planGroups(t, update().Omits("hunter2"))
	for _, name := range names {
		g := planned[name]
		t.Logf("%s: %s for %q", name, g.Action, g.Reasons)
		if !strings.Contains(strings.Join(g.Reasons, "; "), changes[name].cause) {
			t.Errorf("%s: the reasons are %q, want %q", name, g.Reasons, changes[name].cause)
		}
	}
	planWantAgreement(t, l, planned)
	lifecycleRBACSufficed(t, l)
}
