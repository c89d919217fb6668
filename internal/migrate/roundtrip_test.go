package migrate

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/randomspec"
)

// dice writes random objects as YAML in flow style.
type dice struct{ *rand.Rand }

func (d dice) one(choices ...string) string { return choices[d.IntN(len(choices))] }

// some joins a random part of the choices, in a random order. A choice with a | is one of its alternatives.
func (d dice) some(choices ...string) string {
	var chosen []string
	for _, n := range d.Perm(len(choices)) {
		if d.IntN(5) < 2 {
			chosen = append(chosen, d.one(strings.Split(choices[n], "|")...)+", ")
		}
	}
	return strings.Join(chosen, "")
}

func (d dice) pool(name, group, kind string, requirements ...string) string {
	size := d.one("replicas: 2, "+d.some(`limits: {nodes: 3}|limits: {nodes: "9"}`),
		d.some("weight: 1|weight: 50", "limits: {"+d.some(`cpu: 100|cpu: "1500m"`, "memory: 1Ti", `nodes: 5|nodes: "20"`)+"}"))
	requirements = append(requirements,
		"{key: kubernetes.io/os, operator: In, values: [linux]}", "{key: kubernetes.io/arch, operator: In, values: [amd64]}",
		"{key: karpenter.sh/capacity-type, operator: In, values: ["+d.one("spot", "on-demand", "spot, on-demand")+"]}",
		`{key: `+group+`/instance-cpu, operator: Gte, values: ["2"]}|{key: `+group+`/instance-cpu, operator: Gt, values: ["1"]}`,
		`{key: `+group+`/instance-memory, operator: Lte, values: ["65536"]}`,
		"{key: example.com/team, operator: Exists}", "{key: example.com/team, operator: NotIn, values: [a]}", "{key: example.com/team, operator: NotIn, values: [b]}")
	return fmt.Sprintf(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s, %s}, spec: {%s%s template: {metadata: {%s}, spec: {
  nodeClassRef: {group: %s, kind: %s, name: %[1]s}, requirements: [%[8]s], %s}}}}`,
		name, d.some("labels: {owner: payments}", `annotations: {example.com/note: "a: b"}`), size,
		d.some("disruption: {consolidateAfter: "+d.one("0s", "1m", "90s", "Never")+", "+d.some("consolidationPolicy: WhenEmpty|consolidationPolicy: WhenEmptyOrUnderutilized",
			"budgets: ["+d.some(`{nodes: "2"}|{nodes: 25%}`, `{nodes: "0", reasons: [Drifted]}|{nodes: "3", reasons: [Drifted]}`, `{nodes: "0", schedule: "0 9 * * 1", duration: 8h}`)+"]")+"}"),
		d.some("labels: {"+d.some("tier: web", `example.com/on: "true"`, `node-role.kubernetes.io/edge: ""`)+"}", `annotations: {example.com/text: "{{ .x }} ${y}\n---"}`),
		group, kind, d.some(requirements...),
		d.some("taints: ["+d.some("{key: a, effect: NoSchedule}", "{key: a, value: b, effect: NoExecute}")+"]",
			"startupTaints: ["+d.some("{key: node.cilium.io/agent-not-ready, effect: NoSchedule}|{key: node.cilium.io/agent-not-ready, value: x, effect: NoSchedule}", "{key: warm, effect: NoExecute}")+"]",
			"expireAfter: Never|expireAfter: 48h|expireAfter: 90m", "terminationGracePeriod: 1h"))
}

func (d dice) aws(name string) string {
	return d.pool(name, "karpenter.k8s.aws", "EC2NodeClass",
		"{key: node.kubernetes.io/instance-type, operator: In, values: ["+d.one("m5.large", "m5.large, c5.xlarge", "m5.large, c5.xlarge], minValues: 2, x: [")+"]}",
		"{key: karpenter.k8s.aws/instance-category, operator: In, values: [m, c]}", "{key: karpenter.k8s.aws/instance-tenancy, operator: In, values: [dedicated]}",
		"{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}") + fmt.Sprintf(`
---
{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: %s}, spec: {amiFamily: Custom, userData: NODEUP_URL, instanceProfile: %s,
  amiSelectorTerms: [%s], subnetSelectorTerms: [%s], securityGroupSelectorTerms: [%s], %s}}`,
		name, d.one("nodes.shop.example.com", "own"),
		d.one("{id: ami-0123}", "{id: ami-0123}, {id: ami-0456}", `{name: "img-*", owner: "123456789012"}`, "{name: img}", "{ssmParameter: /a/b}", "{tags: {a: b}}"),
		d.one("{id: subnet-0123}", "{tags: {a: b}}", "{tags: {Name: a.shop.example.com, KubernetesCluster: shop.example.com}}"),
		d.one("{id: sg-0123}", "{name: nodes}", "{id: sg-0123}, {tags: {Name: nodes.shop.example.com, KubernetesCluster: shop.example.com}}"),
		d.some(`tags: {team: "1", example.com/x: ""}|tags: {Name: mine}`, "associatePublicIPAddress: true|associatePublicIPAddress: false",
			"detailedMonitoring: true|detailedMonitoring: false", "ipPrefixCount: 1", "instanceStorePolicy: RAID0",
			"metadataOptions: {"+d.some("httpPutResponseHopLimit: 2", "httpTokens: optional", "httpEndpoint: disabled")+"}",
			"kubelet: {"+d.some("maxPods: 110|maxPods: 30", "kubeReserved: {cpu: 100m}", "evictionHard: {memory.available: 5%}", "podsPerCore: 4")+"}",
			"blockDeviceMappings: [{deviceName: "+d.one("/dev/xvda", "/dev/sda1")+", "+d.some("rootVolume: true")+"ebs: {volumeSize: "+d.one("50Gi", "1Ti")+", "+
				d.some("volumeType: gp3, iops: 4000|volumeType: gp2", "encrypted: true|encrypted: false", "deleteOnTermination: true")+"}}, "+
				d.some("{deviceName: /dev/xvdb, ebs: {volumeSize: 10Gi}}|{deviceName: /dev/xvdb, ebs: {snapshotID: snap-0123}}")+"]"))
}

func (d dice) gce(name string) string {
	return d.pool(name, "karpenter.k8s.gcp", "GCENodeClass",
		"{key: node.kubernetes.io/instance-type, operator: In, values: ["+d.one("n2-standard-2", "n2-standard-2, e2-standard-4")+"]}",
		"{key: topology.kubernetes.io/zone, operator: In, values: [us-central1-b, us-central1-c]}") + fmt.Sprintf(`
---
{apiVersion: karpenter.k8s.gcp/v1alpha1, kind: GCENodeClass, metadata: {name: %s}, spec: {startupScript: NODEUP_URL,
  imageSelectorTerms: [{id: projects/images/global/images/one}], disks: [{boot: true, category: %s, sizeGiB: 50}, %s],
  kubeletConfiguration: {maxPods: %s, %s}, networkConfig: {subnetwork: %s, %s}, %s}}`,
		name, d.one("pd-standard", "pd-ssd"), d.some("{boot: false, category: pd-balanced, sizeGiB: 20}"),
		d.one("110", "32"), d.some("systemReserved: {memory: 1Gi}", "podsPerCore: 4"),
		d.one("projects/shop-project/regions/us-central1/subnetworks/main-shop-example-com", "regions/us-central1/subnetworks/other"),
		d.some("enablePrivateNodes: true|enablePrivateNodes: false"),
		d.some("labels: {team: a}", "metadata: {motd: hello}", "networkTags: [web]", "serviceAccount: own@shop-project.iam.gserviceaccount.com",
			"shieldedInstanceConfig: {enableSecureBoot: true}", "subnetRangeName: pods"))
}

// TestImportThenRender checks that the groups made from random pools and classes render all that those say, and hide no field behind a patch.
// It judges requirements and budgets by Karpenter's own code, and shares none with the import.
func TestImportThenRender(t *testing.T) {
	for cloud, write := range map[string]func(dice, string) string{"aws": dice.aws, "gce": dice.gce} {
		t.Run(cloud, func(t *testing.T) {
			d := dice{rand.New(rand.NewPCG(6, 1))}
			var documents []string
			for n := range 50 {
				documents = append(documents, strings.ReplaceAll(write(d, fmt.Sprint("pool-", n)), ", x: []", ""))
			}
			specs := load(t, cloud, strings.Join(documents[:40], "\n---\n"))
			// The rest are converted without a Cluster, which must leave no trace of the stand-in.
			alone := convert(t, load(t, "none", strings.Join(documents[40:], "\n---\n")), Request{}).groups
			if text := printed(t, alone); strings.Contains(text, draft.StandIn) {
				t.Errorf("the groups name the stand-in:\n%s", text)
			}
			result := convert(t, specs, Request{})
			rendered := renderAll(t, specs, result.groups)
			for _, written := range specs.Additional {
				got := rendered[published.Key(written)]
				if written.GetKind() == api.KindNodePool {
					samePool(t, written, got)
				}
				for _, path := range missing(written.Object, got.Object, "") {
					t.Errorf("%s: %s is %v, want %v", published.Key(written), path, fieldpath.Get(got.Object, path), fieldpath.Get(written.Object, path))
				}
			}
			for _, f := range result.findings {
				// Without a channel a group must name an image, even where the class selects one by its tags.
				class := rendered["EC2NodeClass/"+strings.TrimPrefix(f.Object, "InstanceGroup/")]
				byTags := f.Field == "spec.image" && class != nil && fieldpath.Get(class.Object, "spec.amiSelectorTerms[0].tags") != nil
				if strings.Contains(f.Cause, "overrides") && !byTags {
					t.Error(f)
				}
			}
		})
	}
}

// respelt matches the paths that a group says in its own way. samePool and TestIntent check those.
var respelt = regexp.MustCompile(`userData|startupScript|nodeClassRef|requirements|budgets|expireAfter|consolidateAfter|limits.nodes|kubeReserved|systemReserved|` +
	`(subnet|securityGroup)SelectorTerms|amiSelectorTerms.*owner|detailedMonitoring|deviceName|volumeSize`)

// missing returns the paths of the values that written has and got has not. The order of a list does not count.
func missing(written, got any, path string) (paths []string) {
	switch written := written.(type) {
	case map[string]any:
		for key, value := range written {
			paths = append(paths, missing(value, fieldpath.Lookup(got, []string{key}), path+"["+key+"]")...)
		}
	case []any:
		entries, _ := got.([]any)
		for n, value := range written {
			at := fmt.Sprintf("%s[%d]", path, n)
			if !slices.ContainsFunc(entries, func(entry any) bool { return len(missing(value, entry, at)) == 0 }) {
				paths = append(paths, missing(value, nil, at)...)
			}
		}
	default:
		if fmt.Sprint(written) != fmt.Sprint(got) && !respelt.MatchString(strings.ReplaceAll(path, "][", ".")) {
			paths = append(paths, path)
		}
	}
	return paths
}

func samePool(t *testing.T, written, rendered *unstructured.Unstructured) {
	t.Helper()
	var want, got karpv1.NodePool
	if err := errors.Join(yaml.Unmarshal([]byte(text(written.Object)), &want), yaml.Unmarshal([]byte(text(rendered.Object)), &got)); err != nil {
		t.Fatal(err)
	}
	if fieldpath.Get(written.Object, budgetsPath) == nil {
		want.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "10%"}}
	}
	size := 50
	if want.Spec.Replicas != nil {
		size = int(*want.Spec.Replicas)
	}
	for _, hour := range []int{8, 10} {
		monday := clocktesting.NewFakeClock(time.Date(2026, time.March, 2, hour, 0, 0, 0, time.UTC))
		for _, reason := range []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonUnderutilized} {
			if a, b := min(want.MustGetAllowedDisruptions(monday, size, reason), size), min(got.MustGetAllowedDisruptions(monday, size, reason), size); a != b {
				t.Errorf("%s: at %d:00, %d nodes may go as %s, want %d", want.Name, hour, b, reason, a)
			}
		}
	}
	if fieldpath.Get(written.Object, "spec.template.spec.expireAfter") != nil && !reflect.DeepEqual(want.Spec.Template.Spec.ExpireAfter.Duration, got.Spec.Template.Spec.ExpireAfter.Duration) {
		t.Errorf("%s: expireAfter is %s", want.Name, got.Spec.Template.Spec.ExpireAfter.Raw)
	}
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(want.Spec.Template.Spec.Requirements...)
	given := scheduling.NewNodeSelectorRequirementsWithMinValues(got.Spec.Template.Spec.Requirements...)
	for key, r := range wanted {
		// On AWS a zone may have become a choice of subnets.
		if (given.Has(key) || key != corev1.LabelTopologyZone) && r.String() != given.Get(key).String() {
			t.Errorf("%s: the requirement is %s, want %s", want.Name, given.Get(key), r)
		}
	}
	if !wanted.Has(karpv1.CapacityTypeLabelKey) && !given.Get(karpv1.CapacityTypeLabelKey).Has("spot") {
		t.Errorf("%s: it could buy spot, and no longer can", want.Name)
	}
}

// spotAlone is the one patch that a round trip may need: on AWS the field for it is maxPrice, and a pool does not hold the price.
var spotAlone = regexp.MustCompile(`^spec: template: spec: requirements: - key: karpenter.sh/capacity-type operator: In values: - spot$`)

// TestRoundTrip renders random groups, converts their pools and classes, and checks that the results render the same from their fields.
func TestRoundTrip(t *testing.T) {
	for _, cloud := range []randomspec.Cloud{randomspec.AWS, randomspec.GCE} {
		t.Run(string(cloud), func(t *testing.T) {
			generator, written := randomspec.New(cloud, 13), map[string]string{}
			for n := range 40 {
				name := fmt.Sprint("random-", n)
				written[name] = generator.Group("shop.example.com", name)
			}
			specs := load(t, string(cloud), strings.Join(slices.Sorted(maps.Values(written)), ""))
			// Each pool becomes a group, so each group must have one pool.
			metav1.SetMetaDataAnnotation(&specs.Cluster.ObjectMeta, api.SettingsAnnotation, "spread: any")
			before := renderAll(t, specs, specs.Groups[1:])
			specs.Groups = specs.Groups[:1]
			for _, key := range slices.Sorted(maps.Keys(before)) {
				specs.Additional = append(specs.Additional, before[key])
			}
			groups := convert(t, specs, Request{}).groups
			for _, g := range groups {
				patch := strings.Join(strings.Fields(g.Annotations[api.NodePoolAnnotation]+g.Annotations[api.NodeClassAnnotation]), " ")
				if patch != "" && (cloud != randomspec.AWS || !spotAlone.MatchString(patch)) {
					t.Errorf("%s has the patch %s. It was\n%s", g.Name, patch, written[g.Name])
				}
			}
			after := renderAll(t, specs, groups)
			if len(after) != len(before) {
				t.Fatalf("%d objects became %d", len(before), len(after))
			}
			for key, object := range before {
				if diff := cmp.Diff(object.Object, after[key].Object, asKarpenterReads); diff != "" {
					t.Errorf("%s (-before +after):\n%s\nIt was\n%s", key, diff, written[published.OwnerOf(object)])
				}
			}
		})
	}
}

var asKarpenterReads = cmp.Options{
	cmpopts.SortSlices(func(a, b any) bool { return fmt.Sprint(a) < fmt.Sprint(b) }),
	// The script holds a hash of fields that no object shows. kOps adds a tag for spec.taints, and none for kubelet.taints.
	cmpopts.IgnoreMapEntries(func(key string, _ any) bool {
		return key == "userData" || key == "startupScript" || strings.Contains(key, "/node-template/taint/")
	}),
}
