package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/kubemanifest"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/randomspec"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

const compatibleCluster = `cluster: {metadata: {annotations: {kops-karpenter/settings: "compatibility: kops-1.37"}}}`

// hashedObject is an object as the API server would store it, with Karpenter's hash of it.
type hashedObject struct {
	hash string
	spec any
}

// karpenterHashes reads an addon with channels' parser, and hashes it without the plan's code.
func karpenterHashes(t *testing.T, manifest string) map[string]hashedObject {
	t.Helper()
	validator := must(update.NewValidator(must(addon.ParseObjects([]byte(manifest)))))
	hashes := map[string]hashedObject{}
	for _, object := range must(kubemanifest.LoadObjectsFrom([]byte(manifest))) {
		if object.Kind() != api.KindNodePool && object.Kind() != "EC2NodeClass" {
			continue
		}
		stored := &unstructured.Unstructured{}
		if err := stored.UnmarshalJSON(must(object.MarshalJSON())); err != nil {
			t.Fatal(err)
		}
		stored = validator.Default(stored)
		pool, class := &karpv1.NodePool{}, &awsv1.EC2NodeClass{}
		var typed any = class
		hash := func() string { return class.Hash(new("CA")) }
		if object.Kind() == api.KindNodePool {
			typed, hash = pool, pool.Hash
		}
		if err := json.Unmarshal(must(stored.MarshalJSON()), typed); err != nil {
			t.Fatal(err)
		}
		hashes[published.Key(stored)] = hashedObject{hash: hash(), spec: stored.Object["spec"]}
	}
	return hashes
}

// adoptableGroups returns random groups that stock kOps takes, and that this project does not refuse for a fault of their own.
func adoptableGroups(t *testing.T, spec ops.Spec, seed uint64, count int) ops.Spec {
	t.Helper()
	generator, text := randomspec.New(randomspec.AWS, seed), ""
	for i := 0; i < count; {
		group := generator.Group(spec.Cluster.Name, fmt.Sprint("random-", i))
		ig := parseSpec(t, []byte(group)).InstanceGroups[0].Spec
		sizesFit := (ig.MinSize == nil || *ig.MinSize > 0) && (ig.MixedInstancesPolicy == nil || ig.MaxSize != nil && ig.MaxPrice == nil)
		// Stock kOps looks an instance profile up.
		if sizesFit && ig.IAM == nil && ig.InstanceInterruptionBehavior == nil && ig.SpotDurationInMinutes == nil {
			text += group
			i++
		}
	}
	spec.InstanceGroups = append(spec.InstanceGroups, parseSpec(t, []byte(text)).InstanceGroups...)
	return spec
}

func TestCompatibilityKeepsStocksHashes(t *testing.T) {
	const handPicked = `
named-image: {spec: {image: "ubuntu/ubuntu-noble-24.04-amd64-server-20260101", hooks: [{name: h.service, manifest: "Type=oneshot"}]}}
ssm-image: {spec: {image: "ssm:/images/current", fileAssets: [{name: f, path: /etc/f, content: text}], packages: [jq]}}
arm: {spec: {image: "ubuntu/ubuntu-noble-24.04-arm64-server-20260101", machineType: m6g.large, minSize: 2, maxSize: 2}}
gpu-list: {spec: {mixedInstancesPolicy: {instances: [g5.xlarge, g5.2xlarge]}}}
sandbox: {spec: {containerd: {gvisor: {enabled: true}}, sysctlParameters: [vm.swappiness=1]}}
open-static: {spec: {minSize: 2}}
labelled: {spec: {nodeLabels: {kops.k8s.io/instancegroup: labelled, karpenter.sh/reserved: a}, kubelet: {nodeLabels: {from: kubelet}}}}
startup-taint: {spec: {taints: ["node.cilium.io/agent-not-ready:NoSchedule"]}}`
	for seed, c := range []struct{ name, change string }{
		{"cilium", `{}`},
		{"VPC CNI and an SSH key", `{ssh: true, cluster: {spec: {networking: {cilium: null, amazonvpc: {}}}}}`},
		{"settings of the Cluster", `cluster: {spec: {cloudLabels: {owner: shop}, updatePolicy: external, networking: {cilium: {ipam: eni}},
			kubelet: {nodeLabels: {set: by-cluster}, maxPods: 60, kubeReserved: {memory: 1Gi}, taints: ["all=nodes:PreferNoSchedule"]}, egressProxy: {httpProxy: {host: proxy.example.com, port: 3128}}}}`},
		{"DNS and private subnets", `cluster: {spec: {topology: {dns: {type: Public}}, networking: {cilium: null, kindnet: {}}, subnets: [
			{name: a, zone: us-east-1a, type: Private, cidr: 10.20.0.0/19}, {name: b, zone: us-east-1b, type: Private, cidr: 10.20.32.0/19},
			{name: utility-a, zone: us-east-1a, type: Utility, cidr: 10.20.64.0/22}, {name: utility-b, zone: us-east-1b, type: Utility, cidr: 10.20.68.0/22}]}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := start(t, adoptableGroups(t, example(t, "aws", inMemory, compatibleCluster, handPicked, strings.ReplaceAll(c.change, "\t", " ")), uint64(seed), 14))
			// Terraform's files do not need the security groups that the specs name to exist.
			const addon = "data/aws_s3_object_shop.example.com-addons-karpenter.sh-k8s-1.19_content"
			stockDir, ourDir := t.TempDir(), t.TempDir()
			if err := w.AssumeLoadBalancer(t.Context()); err != nil {
				t.Fatal(err)
			}
			w.applyStock(stock.TargetTerraform, stockDir)
			stocks := readTree(t, stockDir)[addon]
			w.put(api.ManifestPath, stocks)
			result := w.apply(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: ourDir})
			theirs, ours := karpenterHashes(t, stocks), karpenterHashes(t, readTree(t, ourDir)[addon])
			if len(theirs) != 48 || len(ours) != 48 {
				t.Errorf("stock published %d objects and we %d, want 48", len(theirs), len(ours))
			}
			for key, want := range theirs {
				if ours[key].hash != want.hash {
					t.Errorf("the hash of %s differs, -stock +ours:\n%s", key, cmp.Diff(want.spec, ours[key].spec))
				}
			}
			for _, g := range result.Plan.Groups {
				if !g.Adopted || g.ReplacesNodes {
					t.Errorf("%s: adopted=%t, %s for %q", g.Name, g.Adopted, g.Action, g.Reasons)
				}
			}
		})
	}
}

func TestAdoptionOfStocksFaults(t *testing.T) {
	t.Run("a subnet that keeps the group's tag", func(t *testing.T) {
		both, one := example(t, "aws", inMemory, compatibleCluster), example(t, "aws", inMemory, compatibleCluster, `general: {spec: {subnets: [a]}}`)
		w := start(t, both)
		w.applyStock(stock.TargetDirect, "")
		w.load(one)
		w.applyStock(stock.TargetDirect, "")
		w.refuses(cloudup.ApplyOptions{}, "InstanceGroup/general: spec.subnets")

		w.load(both)
		if got := actions(w.apply(cloudup.ApplyOptions{}).Plan); got != "general:update ingress:update" {
			t.Errorf("with the subnet listed again: %s", got)
		}
	})
	t.Run("GPU settings of another group", func(t *testing.T) {
		// Which groups stock kOps leaks into depends on the order of its tasks, so the group holds the setting itself.
		const cluster, gpu = `cluster: {spec: {containerd: {nvidiaGPU: {enabled: false}}}}`, `{spec: {containerd: {nvidiaGPU: {package: nvidia-headless-570-server}}}}`
		leaked := example(t, "aws", inMemory, compatibleCluster, cluster, "{general: "+gpu+", ingress: "+gpu+"}")
		w := start(t, leaked)
		w.applyStock(stock.TargetDirect, "")
		w.load(example(t, "aws", inMemory, compatibleCluster, cluster, "ingress: "+gpu))
		w.refuses(cloudup.ApplyOptions{}, "InstanceGroup/general: spec.containerd.nvidiaGPU")

		w.load(leaked)
		if got := actions(w.apply(cloudup.ApplyOptions{}).Plan); got != "general:update ingress:update" {
			t.Errorf("with the setting on the group: %s", got)
		}
	})
}

func TestAdoptionGroupByGroup(t *testing.T) {
	w := start(t, example(t, "aws", inMemory))
	w.applyStock(stock.TargetDirect, "")
	w.refuses(cloudup.ApplyOptions{}, "compatibility: kops-1.37")
	w.refuses(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: t.TempDir()}, "--accept-replacement")
	if preview := w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun}); len(preview.Refusals) != 2 {
		t.Errorf("the preview foresees %v", preview.Refusals)
	}

	w.load(example(t, "aws", inMemory, strings.Replace(compatibleCluster, "cluster", "ingress", 1)))
	w.refuses(cloudup.ApplyOptions{}, "InstanceGroup/general")
	w.apply(cloudup.ApplyOptions{GroupFilter: only("ingress")})
	result := w.apply(cloudup.ApplyOptions{AcceptReplacement: true})
	if got := actions(result.Plan); got != "general:replace ingress:none" || result.Plan.Overwritten != nil {
		t.Errorf("got %s, and overwritten: %v", got, result.Plan.Overwritten)
	}

	w.applyStock(stock.TargetDirect, "")
	var report strings.Builder
	w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun, Out: &report})
	if !strings.Contains(report.String(), "Stock kOps has overwritten") || !strings.Contains(report.String(), "NodePool/ingress: spec.disruption.budgets") {
		t.Errorf("the preview does not say what was lost:\n%s", &report)
	}
}
