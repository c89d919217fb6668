package integration

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	channels "k8s.io/kops/channels/pkg/api"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// inMemory puts the state store where stock kOps, which goes by the address, finds the simulated one.
const inMemory = `cluster: {spec: {configBase: "memfs://state/shop.example.com"}}`

const withoutKarpenter = `
cluster: {spec: {karpenter: null}}
general: {spec: {manager: null, minSize: 1, maxSize: 20}}
ingress: {spec: {manager: null, maxSize: 2, taints: null}}`

func bothTerraforms(t *testing.T, spec ops.Spec) (theirs, ours map[string]string) {
	t.Helper()
	w, stockDir, ourDir := start(t, spec), t.TempDir(), t.TempDir()
	if err := w.AssumeLoadBalancer(t.Context()); err != nil {
		t.Fatal(err)
	}
	// Ours goes first: for a cluster with a file repository, it gives kOps back the lists of hashes that TestMain had it cache.
	w.apply(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: ourDir})
	w.applyStock(stock.TargetTerraform, stockDir)
	return readTree(t, stockDir), readTree(t, ourDir)
}

var (
	rangeBlock  = regexp.MustCompile(`(?m)^  secondary_ip_range \{\n(?:    .*\n)*  \}\n`)
	rangeName   = regexp.MustCompile(`range_name .*`)
	rangeBlocks = regexp.MustCompile(`(?:` + rangeBlock.String() + `)+`)
)

// sortRanges orders each subnet's secondary ranges by name, since kOps writes them in the order of a Go map.
// It moves only whole blocks, within their subnet.
func sortRanges(terraform string) string {
	return rangeBlocks.ReplaceAllStringFunc(terraform, func(blocks string) string {
		each := rangeBlock.FindAllString(blocks, -1)
		slices.SortFunc(each, func(a, b string) int { return strings.Compare(rangeName.FindString(a)+a, rangeName.FindString(b)+b) })
		return strings.Join(each, "")
	})
}

func TestSortRangesHidesOnlyTheirOrder(t *testing.T) {
	subnet := func(ranges ...string) string {
		return "resource {\n  secondary_ip_range {\n    " + strings.Join(ranges, "\n  }\n  secondary_ip_range {\n    ") + "\n  }\n}\n"
	}
	want := subnet("a", "b") + subnet("c")
	if got := sortRanges(subnet("b", "a") + subnet("c")); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	for _, other := range []string{subnet("a", "c") + subnet("b"), subnet("a", "b", "b") + subnet("c"), subnet("a", "B") + subnet("c")} {
		if sortRanges(other) == want {
			t.Errorf("a difference is hidden in\n%s", other)
		}
	}
}

func TestTerraformWithoutKarpenterIsStocks(t *testing.T) {
	const providerSettings = `cluster: {spec: {target: {terraform: {providerExtraConfig: {alias: main}}}}}`
	for name, c := range map[string]struct{ cloud, change string }{
		"aws":            {"aws", `ingress: {spec: {taints: ["a=b:NoSchedule"], warmPool: {minSize: 1}}}`},
		"aws autoscaler": {"aws", `{ssh: true, cluster: {spec: {clusterAutoscaler: {enabled: true, expander: priority}}}, general: {spec: {autoscale: true}}}`},
		"aws with DNS":   {"aws", `cluster: {spec: {topology: {dns: {type: Public}}, networking: {cilium: null, amazonvpc: {}}}}`},
		"gce":            {"gce", `ssh: true`},
		"gce aliases":    {"gce", `cluster: {spec: {networking: {cilium: null, gce: {}}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			theirs, ours := bothTerraforms(t, example(t, c.cloud, inMemory, withoutKarpenter, providerSettings, c.change))
			if !strings.Contains(ours["kubernetes.tf"], `output "cluster_name"`) || !strings.Contains(ours["kubernetes.tf"], `alias`) {
				t.Error("the outputs or the provider's settings are missing")
			}
			if diff := cmp.Diff(theirs, ours); diff != "" {
				t.Errorf("-stock +ours:\n%s", diff)
			}
		})
	}
}

func TestTerraformOnGCEDiffersOnlyByTaintHints(t *testing.T) {
	theirs, ours := bothTerraforms(t, example(t, "gce", inMemory, withoutKarpenter, `ingress: {spec: {taints: ["a=b:NoSchedule"]}}`))
	hint := regexp.MustCompile(`.*k8s.io/cluster-autoscaler/node-template/taint/a.*\n`)
	if !hint.MatchString(theirs["kubernetes.tf"]) {
		t.Fatal("stock kOps no longer writes the hint, so dropTaintHints can go")
	}
	// The long key also widened the column of values.
	padding := regexp.MustCompile(` +=`)
	theirs["kubernetes.tf"] = padding.ReplaceAllString(hint.ReplaceAllString(theirs["kubernetes.tf"], ""), " =")
	ours["kubernetes.tf"] = padding.ReplaceAllString(ours["kubernetes.tf"], " =")
	if diff := cmp.Diff(theirs, ours); diff != "" {
		t.Errorf("-stock +ours:\n%s", diff)
	}
}

// Most of these groups get their config from configBuilder, so this also guards that short cut.
func TestConfigsAndScriptsOnAWSAreStocks(t *testing.T) {
	const groups = `
hooks: {spec: {hooks: [{name: h.service, manifest: "Type=oneshot"}], fileAssets: [{name: f, path: /etc/f, content: text}], sysctlParameters: [vm.swappiness=1]}}
kubelet: {spec: {kubelet: {maxPods: 50, taints: ["k=v:NoExecute"], kubeReserved: {cpu: 100m}}, nodeLabels: {a: b}, updatePolicy: external}}
packages: {spec: {packages: [nfs-common], compressUserData: true, machineType: m5.large}}
runtime: {spec: {containerd: {logLevel: debug, gvisor: {enabled: true}}, volumeMounts: [{device: /dev/nvme1n1, filesystem: ext4, path: /data}]}}`
	for name, change := range map[string]string{
		"gpus":    `{cluster: {spec: {containerd: {nvidiaGPU: {enabled: true}}}}, general: {spec: {machineType: g5.xlarge}}, hooks: null, kubelet: null, runtime: null}`,
		"vpc cni": `cluster: {spec: {networking: {cilium: null, amazonvpc: {}}, packages: [jq], egressProxy: {httpProxy: {host: proxy.example.com, port: 3128}}}}`,
		"mirror":  `cluster: {spec: {assets: {fileRepository: "https://files.example.com/"}, fileAssets: [{name: g, path: /etc/g, content: all}]}}`,
		"warm pool under compatibility": `cluster:
  metadata: {annotations: {kops-karpenter/settings: "compatibility: kops-1.37"}}
  spec: {warmPool: {enableLifecycleHook: true}}`,
	} {
		t.Run(name, func(t *testing.T) {
			spec := example(t, "aws", inMemory, groups, change)
			theirs, ours := bothTerraforms(t, spec)
			for _, ig := range spec.InstanceGroups {
				for _, file := range []string{"nodeupconfig", "nodeupscript"} {
					name := "data/aws_s3_object_" + file + "-" + ig.Name + "_content"
					if theirs[name] == "" && ig.Spec.Role.HasNode() {
						t.Fatalf("stock kOps wrote no %s", name)
					}
					if diff := cmp.Diff(theirs[name], ours[name]); diff != "" {
						t.Errorf("%s, -stock +ours:\n%s", name, diff)
					}
				}
			}
			// A move between stock kOps and this project must not make Terraform destroy a file and create it again.
			for name := range theirs {
				if ours[name] == "" && theirs[name] != "" {
					t.Errorf("the Terraform file %s is missing", name)
				}
			}
			const channel = "data/aws_s3_object_shop.example.com-addons-bootstrap_content"
			want, got := must(published.EntryOf([]byte(theirs[channel]))), must(published.EntryOf([]byte(ours[channel])))
			got.ManifestHash = want.ManifestHash
			// Stock kOps prunes no headroom.
			for _, kind := range [][2]string{{"", "PodTemplate"}, {"autoscaling.x-k8s.io", "CapacityBuffer"}} {
				want.Prune.Kinds = append(want.Prune.Kinds, channels.PruneKindSpec{Group: kind[0], Kind: kind[1], LabelSelector: want.Prune.Kinds[0].LabelSelector})
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("the addon's entry in the channel, -stock +ours:\n%s", diff)
			}
		})
	}
}
