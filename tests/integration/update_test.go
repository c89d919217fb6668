package integration

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/google/go-cmp/cmp"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

var direct, dryRun = cloudup.ApplyOptions{}, cloudup.ApplyOptions{Target: stock.TargetDryRun}

// This is also the alarm for a kOps that no longer leaves its graph behind for an unknown target.
func TestKarpenterGroupsGetFilesInPlaceOfCloudGroups(t *testing.T) {
	for cloud, class := range map[string]string{"aws": "EC2NodeClass", "gce": "GCENodeClass"} {
		t.Run(cloud, func(t *testing.T) {
			w := start(t, example(t, cloud))
			groups := 0
			for key := range w.apply(direct).TaskMap {
				kind, name, _ := strings.Cut(key, "/")
				if slices.Contains([]string{"LaunchTemplate", "AutoscalingGroup", "InstanceTemplate", "InstanceGroupManager"}, kind) {
					if groups++; !strings.Contains(name, "control-plane") {
						t.Errorf("%s was made", key)
					}
				}
			}
			if groups != 2 {
				t.Errorf("the control plane has %d tasks for its template and group", groups)
			}
			files := w.files()
			for _, group := range w.manifest().Groups {
				config := files[api.ConfigPath(group.Name)]
				if group.Script() != files[api.ScriptPath(group.Name)] || must(published.ConfigHash(group.Script())) != published.HashOfConfig([]byte(config)) {
					t.Errorf("the NodeClass, script and config of %s do not agree", group.Name)
				}
				if !strings.Contains(config, "karpenter.sh/unregistered=:NoExecute") {
					t.Errorf("the kubelet of %s does not register with the taint", group.Name)
				}
			}
			entry := must(published.EntryOf([]byte(files[api.ChannelPath])))
			if entry.ManifestHash != published.HashOfManifest([]byte(files[api.ManifestPath])) {
				t.Error("the channel holds another manifest's hash")
			}
			var pruned []string
			for _, kind := range entry.Prune.Kinds {
				if strings.HasPrefix(kind.Kind, "NodeP") || strings.HasSuffix(kind.Kind, "NodeClass") {
					pruned = append(pruned, kind.Kind)
				}
			}
			if !slices.Equal(pruned, []string{class, "NodePool"}) {
				t.Errorf("the addon prunes %v", pruned)
			}
		})
	}
}

func TestRenderedFilesAreThoseOfAnUpdate(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		t.Run(cloud, func(t *testing.T) {
			rendered := map[string]string{}
			for location, data := range must(cloudup.RenderFiles(t.Context(), example(t, cloud))).Files {
				rendered[location] = string(data)
			}
			w := start(t, example(t, cloud))
			w.apply(direct)
			applied := w.files()
			// A render leaves out what only a rollback reads.
			delete(applied, api.SpecsPath)
			delete(applied, api.HistoryPath)
			if diff := cmp.Diff(applied, rendered); diff != "" {
				t.Errorf("-applied +rendered:\n%s", diff)
			}
		})
	}
}

func TestPartialUpdatePrunesNoOtherPool(t *testing.T) {
	const floor = `ingress: {metadata: {annotations: {kops-karpenter/settings: "scaling: floor"}}}`
	w := start(t, example(t, "aws", floor, `leaving: {}`))
	w.apply(direct)
	before, files := w.manifest(), w.files()

	// One group changes, one loses its burst pool, and one has left the spec.
	w.load(example(t, "aws", `{general: {spec: {maxSize: 7}}, ingress: {spec: {sysctlParameters: [a=b]}}}`))
	for _, filter := range []func(*kops.InstanceGroup) bool{(*kops.InstanceGroup).IsControlPlane, only("general")} {
		w.apply(cloudup.ApplyOptions{GroupFilter: filter})
		for _, name := range []string{"ingress", "leaving"} {
			if !reflect.DeepEqual(before.Groups[name], w.manifest().Groups[name]) || files[api.ConfigPath(name)] != w.files()[api.ConfigPath(name)] {
				t.Errorf("the partial update touched %s", name)
			}
		}
	}
	if reflect.DeepEqual(before.Groups["general"], w.manifest().Groups["general"]) {
		t.Error("the selected group did not change")
	}

	if findings := w.apply(cloudup.ApplyOptions{GroupFilter: only("mistyped"), Target: stock.TargetDryRun}).Findings; !strings.Contains(findings.Error(), "does not have") {
		t.Errorf("a filter that selects nothing gives: %v", findings)
	}

	w.load(example(t, "aws", `ingress-burst: {}`))
	w.refuses(cloudup.ApplyOptions{GroupFilter: only("ingress-burst")}, "has the name of one of the group ingress")
	w.refuses(cloudup.ApplyOptions{GroupFilter: only("general"), Target: stock.TargetTerraform}, "Terraform would delete the rest")

	base := must(w.Clientset.ConfigBaseFor(w.Cluster))
	if err := base.Join(api.ManifestPath).WriteFile(t.Context(), strings.NewReader("kind: [cut off"), nil); err != nil {
		t.Fatal(err)
	}
	w.refuses(cloudup.ApplyOptions{GroupFilter: only("general")}, "published addon")
}

func TestRefusedChanges(t *testing.T) {
	w := start(t, example(t, "aws", `general: {spec: {minSize: 0}}`))
	w.apply(direct)
	w.load(example(t, "aws"))
	if w.apply(dryRun).Changed {
		t.Error("removing minSize: 0 is a change")
	}
	for change, text := range map[string]string{
		`general: {spec: {minSize: 1}}`:                "InstanceGroup/general: spec.minSize",
		`ingress: {spec: {minSize: null}}`:             "InstanceGroup/ingress: spec.minSize",
		`general: {spec: {taints: ["a=b"]}}`:           "spec.taints[0]",
		`cluster: {spec: {kubernetesVersion: 1.35.0}}`: "--ignore-kubelet-version-skew",
		withoutKarpenter:                               "spec.karpenter.enabled",
	} {
		w.load(example(t, "aws", change))
		w.refuses(direct, text)
	}
}

func TestKubeletsAreHeldAtTheControlPlanesVersion(t *testing.T) {
	w := start(t, example(t, "gce"))
	w.apply(direct)
	w.load(example(t, "gce", `cluster: {spec: {kubernetesVersion: 1.35.0}}`))
	for _, step := range []struct {
		options cloudup.ApplyOptions
		want    string
	}{
		{cloudup.ApplyOptions{ControlPlaneRunningVersion: "1.34.3"}, "1.34.3"},
		{cloudup.ApplyOptions{ControlPlaneRunningVersion: "1.34.3", IgnoreKubeletVersionSkew: true}, "1.35.0"},
	} {
		w.apply(step.options)
		if config := w.files()[api.ConfigPath("general")]; !strings.Contains(config, "/v"+step.want+"/bin/linux/amd64/kubelet") {
			t.Errorf("the kubelet is not %s:\n%s", step.want, config)
		}
	}
}

func TestPhasesAndLifecycles(t *testing.T) {
	w := start(t, example(t, "aws"))
	if !w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun, Phase: stock.PhaseCluster}).Changed {
		t.Error("a preview of the cluster phase on an empty cloud has no changes")
	}
	for _, task := range []string{"ManagedFile", "AddonManifest", "BootstrapChannel", "BootstrapScript"} {
		w.refuses(cloudup.ApplyOptions{LifecycleOverrides: map[string]fi.Lifecycle{task: fi.LifecycleIgnore}}, "could not join")
	}
	w.apply(cloudup.ApplyOptions{Phase: stock.PhaseNetwork})
	if files := w.files(); len(files) > 0 {
		t.Errorf("the network phase wrote %v", slices.Collect(maps.Keys(files)))
	}
	w.apply(direct)

	before := w.files()
	w.load(example(t, "aws", `general: {spec: {sysctlParameters: [a=b]}}`))
	const check = fi.LifecycleExistsAndWarnIfChanges
	w.apply(cloudup.ApplyOptions{Phase: stock.PhaseSecurity})
	w.apply(cloudup.ApplyOptions{LifecycleOverrides: map[string]fi.Lifecycle{"ManagedFile": check, "AddonManifest": check, "BootstrapChannel": check}})
	if !maps.Equal(before, w.files()) {
		t.Error("an update that may not write the addon wrote to the state store")
	}
}

func TestWorkAfterKopsLeavesOff(t *testing.T) {
	w := start(t, example(t, "aws", `cluster: {spec: {topology: {dns: {type: Private}}}}`))
	roles, stale := w.Cloud.(awsup.AWSCloud).IAM(), new("stale.kube-system.sa.shop.example.com")
	must(roles.CreateRole(t.Context(), &iam.CreateRoleInput{
		RoleName: stale, Tags: []iamtypes.Tag{{Key: new("kubernetes.io/cluster/shop.example.com"), Value: new("owned")}},
	}))
	w.apply(direct)
	if _, err := roles.GetRole(t.Context(), &iam.GetRoleInput{RoleName: stale}); err == nil {
		t.Error("a role that the spec no longer has was not deleted")
	}

	zones, _ := must(w.Cloud.DNS()).Zones()
	records, _ := must(zones.List())[0].ResourceRecordSets()
	var placeholders []string
	for _, record := range must(records.List()) {
		if slices.Contains(record.Rrdatas(), "203.0.113.123") {
			placeholders = append(placeholders, record.Name())
		}
	}
	if slices.Sort(placeholders); !slices.Equal(placeholders, []string{"api.internal.shop.example.com.", "kops-controller.internal.shop.example.com."}) {
		t.Errorf("the records made ahead are %v", placeholders)
	}
}

func TestAssetsIncludeTheController(t *testing.T) {
	w := start(t, example(t, "gce", `cluster: {spec: {assets: {containerRegistry: mirror.example.com}}}`))
	images, files, err := update.Assets(t.Context(), w.Request(drivers.All(), ops.UpdateOptions{}))
	if err != nil {
		t.Fatal(err)
	}
	var all string
	for _, image := range images {
		all += fmt.Sprintln(image.CanonicalLocation, image.DownloadLocation)
	}
	for _, file := range files {
		all += fmt.Sprintln(file.CanonicalURL)
	}
	for _, want := range []string{"karpenter-provider-gcp:self-hosted mirror.example.com/", "coredns", "/kubelet", "/nodeup"} {
		if !strings.Contains(all, want) {
			t.Errorf("the assets lack %q:\n%s", want, all)
		}
	}
}

func TestSubnetsCarryTheSelectedTagsAndNoneForEachGroup(t *testing.T) {
	for _, change := range []string{"{" + repeat(60, "g%d: {}") + "}", `cluster: {spec: {DisableSubnetTags: true}}`} {
		w := start(t, example(t, "aws", change))
		subnet := w.apply(direct).TaskMap["Subnet/a.shop.example.com"].(*awstasks.Subnet)
		tags := must(w.Cloud.(awsup.AWSCloud).GetTags(*subnet.ID))
		if len(tags) > 6 || tags["Name"] != "a.shop.example.com" || tags["KubernetesCluster"] != "shop.example.com" {
			t.Errorf("the subnet's tags are %v", tags)
		}
		w.Close()
	}
}

func TestOrdinaryGCEGroupsLoseTaintHints(t *testing.T) {
	w := start(t, example(t, "gce", `ingress: {spec: {manager: null}}`))
	w.apply(direct)
	templates := must(w.Cloud.(gce.GCECloud).Compute().InstanceTemplates().List(t.Context(), "shop-project"))
	if len(templates) != 2 {
		t.Fatalf("there are %d instance templates", len(templates))
	}
	for _, template := range templates {
		if labels := fmt.Sprint(template.Properties.Labels); strings.Contains(labels, "cluster-autoscaler") {
			t.Errorf("%s has the labels %s", template.Name, labels)
		}
	}
}

func renderedFile(t *testing.T, spec ops.Spec) func(part string) string {
	files := must(cloudup.RenderFiles(t.Context(), spec)).Files
	return func(part string) string {
		for location, data := range files {
			if strings.Contains(location, part) {
				return string(data)
			}
		}
		t.Fatalf("no file is named like %s", part)
		return ""
	}
}

func TestOtherAddonsAndWarmPools(t *testing.T) {
	const autoscaler = `{cluster: {spec: {clusterAutoscaler: {enabled: true, expander: priority}}}, general: {spec: {autoscale: true}},
		ordinary: {spec: {manager: null, autoscale: true, minSize: 1, maxSize: 2}}}`
	onAWS := renderedFile(t, example(t, "aws", autoscaler, `cluster: {spec: {warmPool: {minSize: 1, enableLifecycleHook: true}}}`, `general: {spec: {maxPrice: "1"}}`))
	onGCE := renderedFile(t, example(t, "gce", autoscaler))
	for _, addon := range []string{onAWS("addons/cluster-autoscaler"), onGCE("addons/cluster-autoscaler")} {
		if !strings.Contains(addon, "ordinary") || strings.Contains(addon, "general") || strings.Contains(addon, "ingress.shop") {
			t.Errorf("the autoscaler is told of the wrong groups:\n%s", addon)
		}
	}
	if !strings.Contains(onAWS("ordinary/nodeupconfig"), "EnableLifecycleHook") || strings.Contains(onAWS("general/nodeupconfig"), "EnableLifecycleHook") {
		t.Error("the warm pool's hook must reach the ordinary group only")
	}
	if !strings.Contains(onGCE("addons/coredns"), "key: node-role.kubernetes.io/control-plane") {
		t.Error("CoreDNS does not tolerate the control plane on GCE")
	}
	if strings.Contains(onGCE("cluster-completed.spec"), "karpenter") {
		t.Error("kOps's programs on GCE would see Karpenter turned on")
	}
}

func TestOneGroupsSettingsStayItsOwn(t *testing.T) {
	const eni = `cluster: {spec: {networking: {cilium: null, amazonvpc: {}}, containerd: {nvidiaGPU: {enabled: true}}}}`
	alone := renderedFile(t, example(t, "aws", eni))
	beside := renderedFile(t, example(t, "aws", eni, `a-gpu: {spec: {machineType: g5.xlarge, containerd: {nvidiaGPU: {package: other-driver}}}}`))
	if diff := cmp.Diff(alone("general/nodeupconfig"), beside("general/nodeupconfig")); diff != "" {
		t.Errorf("another group changed this one's config:\n%s", diff)
	}
	if !strings.Contains(beside("a-gpu/nodeupconfig"), "other-driver") || !strings.Contains(alone("general/nodeupconfig"), `DefaultMachineType: ""`) {
		t.Error("the configs do not hold the groups' own values")
	}
	groupOnly := renderedFile(t, example(t, "aws", `a-gpu: {spec: {machineType: g5.xlarge, containerd: {nvidiaGPU: {enabled: true}}}}`))
	if !strings.Contains(groupOnly("addons/nvidia"), kops.NvidiaDevicePluginImage) || strings.Contains(groupOnly("control-plane/nodeupconfig"), "Nvidia") {
		t.Error("GPU support on one group must bring the addon, and change no other group")
	}
}

func TestControllerRights(t *testing.T) {
	policy := func(change string) string {
		w := start(t, example(t, "aws", change))
		defer w.Close()
		task := w.apply(dryRun).TaskMap["IAMRolePolicy/karpenter.kube-system.sa.shop.example.com"].(*awstasks.IAMRolePolicy)
		return must(fi.ResourceAsString(task.PolicyDocument))
	}
	plain, needy := policy(`{}`), policy(`general:
  metadata: {annotations: {kops-karpenter/nodeclass: "spec: {placementGroupSelector: {name: rack}}"}}
  spec: {iam: {profile: "arn:aws:iam::123456789012:instance-profile/own"}, volumes: [{device: /dev/xvdd, size: 50, key: "arn:aws:kms:us-east-1:123456789012:key/1"}]}`)
	for _, right := range []string{"kms:CreateGrant", ":role/*", ":placement-group/*"} {
		if strings.Contains(plain, right) || !strings.Contains(needy, right) {
			t.Errorf("%s must be granted when a NodeClass needs it, and only then", right)
		}
	}
}
