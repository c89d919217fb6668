package planner

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func wantGroup(t *testing.T, p *Result, action ops.Action, reasons string) {
	t.Helper()
	g := p.Groups[0]
	if got := strings.Join(g.Reasons, "; "); g.Action != action || got != reasons || g.ReplacesNodes != (action == ops.ActionReplace) {
		t.Errorf("got %s (replacesNodes=%t) for %q, want %s for %q", g.Action, g.ReplacesNodes, got, action, reasons)
	}
}

func requirement(key, operator, values string) string {
	return "- {key: " + key + ", operator: " + operator + ", values: [" + values + "]}"
}

func TestOffline(t *testing.T) {
	const maybe, cpu = " (for nodes that no longer match)", "karpenter.k8s.aws/instance-cpu"
	const swaps = "consolidation may swap its nodes for cheaper ones that it now allows; "
	for name, c := range map[string]struct {
		gce      bool
		old, new []string
		facts    cloud.PlanFacts
		action   ops.Action
		reasons  string
	}{
		"nothing":           {action: ops.ActionNone},
		"a default spelt":   {new: []string{"#template", "expireAfter: 720h", "#class", "metadataOptions: {httpTokens: required}"}, action: ops.ActionNone},
		"the same duration": {new: []string{"#template", "expireAfter: 720h0m0s"}, action: ops.ActionUpdate, reasons: "maxInstanceLifetime (expireAfter) changed"},
		"taints reordered":  {new: []string{"key: a,", "key: b,", "key: b,", "key: a,"}, action: ops.ActionNone},
		"limit":             {new: []string{`"10"`, `"20"`}, action: ops.ActionUpdate, reasons: "maxSize (the limit on nodes) changed"},
		"prefixes":          {new: []string{"#class", "ipPrefixCount: 1"}, action: ops.ActionUpdate, reasons: "ipPrefixCount changed"},
		"label":             {new: []string{"tier: web", "tier: api", `"10"`, `"20"`}, action: ops.ActionReplace, reasons: "nodeLabels changed"},
		"lifetime":          {new: []string{"#template", "expireAfter: Never"}, action: ops.ActionReplace, reasons: "maxInstanceLifetime (expireAfter) changed"},
		"tag":               {new: []string{"team: shop", "team: bank", "#class", "ipPrefixCount: 1"}, action: ops.ActionReplace, reasons: "cloudLabels changed"},
		"a false":           {new: []string{"#class", "detailedMonitoring: false"}, action: ops.ActionReplace, reasons: "detailedInstanceMonitoring changed"},
		"root volume":       {new: []string{"128Gi", "64Gi"}, action: ops.ActionReplace, reasons: "rootVolumeSize changed"},

		"sysctl":    {new: []string{"#config", "SysctlParameters: [a=1]"}, action: ops.ActionReplace, reasons: "sysctlParameters changed"},
		"kubelet":   {new: []string{"110", "50"}, action: ops.ActionReplace, reasons: "kubelet.maxPods changed"},
		"upgrade":   {new: []string{"1.34.3", "1.35.0"}, action: ops.ActionReplace, reasons: "kubernetesVersion changed"},
		"addresses": {new: []string{"10.0.0.1", "10.0.0.2"}, action: ops.ActionReplace, reasons: "the API's addresses changed"},
		"nodeup":    {new: []string{"1.37.0", "1.37.1"}, action: ops.ActionReplace, reasons: "nodeup (the kOps version or assets.fileRepository) changed"},
		"user data": {new: []string{`done =="`, "done ==\"\necho more"}, action: ops.ActionReplace, reasons: "additionalUserData changed"},

		"type added":    {new: []string{"m5.large,", "m5.large, r5.large,"}, action: ops.ActionUpdate, reasons: swaps + "machineType or mixedInstancesPolicy changed"},
		"type dropped":  {new: []string{"m5.large, ", ""}, action: ops.ActionReplace, reasons: "machineType or mixedInstancesPolicy changed" + maybe},
		"types swapped": {new: []string{"m5.large, c5.large", "r5.large"}, action: ops.ActionReplace, reasons: "machineType or mixedInstancesPolicy changed"},
		"architecture":  {new: []string{"#requirement", requirement("kubernetes.io/arch", "In", "amd64")}, action: ops.ActionUpdate, reasons: "the architecture changed"},
		"tenancy":       {new: []string{"#requirement", requirement(awsv1.LabelInstanceTenancy, "In", "dedicated")}, action: ops.ActionReplace, reasons: "tenancy changed"},
		"other family":  {new: []string{"#requirement", requirement(awsv1.LabelInstanceFamily, "NotIn", "t3")}, action: ops.ActionUpdate, reasons: "the requirement on karpenter.k8s.aws/instance-family changed"},
		"floor lowered": {old: []string{"#requirement", requirement(cpu, "Gte", `"4"`)}, new: []string{"#requirement", requirement(cpu, "Gt", `"2"`)}, action: ops.ActionUpdate, reasons: swaps + "instanceRequirements.cpu changed"},
		"floor raised":  {old: []string{"#requirement", requirement(cpu, "Gte", `"4"`)}, new: []string{"#requirement", requirement(cpu, "Gt", `"4"`)}, action: ops.ActionReplace, reasons: "instanceRequirements.cpu changed" + maybe},
		"floor met": {
			new:    []string{"#requirement", requirement(cpu, "Gte", `"2"`)},
			facts:  cloud.PlanFacts{InstanceTypes: map[string]map[string]string{"m5.large": {cpu: "2"}, "c5.large": {cpu: "2"}}},
			action: ops.ActionUpdate, reasons: "instanceRequirements.cpu changed",
		},

		"image":          {new: []string{"ami-1", "ami-2"}, action: ops.ActionReplace, reasons: "image changed"},
		"further image":  {new: []string{"{id: ami-1}", "{id: ami-1}, {id: ami-2}"}, action: ops.ActionUpdate, reasons: "image changed"},
		"image pinned":   {old: []string{"id: ami-1", "ssmParameter: /x"}, facts: cloud.PlanFacts{Images: map[string]string{"ssm:/x": "ami-1"}}, action: ops.ActionUpdate, reasons: "image changed"},
		"subnet added":   {old: []string{", {id: subnet-b}", ""}, action: ops.ActionUpdate, reasons: "subnets changed"},
		"subnet dropped": {new: []string{", {id: subnet-b}", ""}, action: ops.ActionReplace, reasons: "subnets changed" + maybe},
		"subnets by ID": {
			old:    []string{"{id: subnet-a}, {id: subnet-b}", "{tags: {web: '*'}}"},
			facts:  cloud.PlanFacts{Subnets: []cloud.Resource{{ID: "subnet-a", Tags: map[string]string{"web": "true"}}, {ID: "subnet-c"}}},
			action: ops.ActionUpdate, reasons: "subnets changed",
		},
		"security group added": {new: []string{"{id: sg-1}", "{id: sg-1}, {id: sg-2}"}, action: ops.ActionReplace, reasons: "additionalSecurityGroups or securityGroupOverride changed"},

		"label's tag":    {new: []string{"team: shop", "team: shop, k8s.io/cluster-autoscaler/node-template/label/a.b/c: d"}, action: ops.ActionReplace, reasons: "nodeLabels changed"},
		"further volume": {new: []string{"128Gi}}", "128Gi}}, {deviceName: /dev/xvdb, ebs: {volumeSize: 1Gi}}"}, action: ops.ActionReplace, reasons: "volumes changed"},

		"GCE IOPS":         {gce: true, new: []string{"sizeGiB: 128", "sizeGiB: 128, provisionedIOPS: 3000"}, action: ops.ActionReplace, reasons: "rootVolumeIops changed"},
		"GCE key":          {gce: true, new: []string{"sizeGiB: 128", "sizeGiB: 128, kmsKeyName: k"}, action: ops.ActionReplace, reasons: "rootVolumeEncryptionKey changed"},
		"GCE patched disk": {gce: true, new: []string{"sizeGiB: 128}", "sizeGiB: 128}, {boot: false, category: pd-ssd}"}, action: ops.ActionReplace, reasons: "disks changed"},
		"GCE order":        {gce: true, new: []string{"[a, b]", "[b, a]"}, action: ops.ActionUpdate, reasons: "networkTags changed"},
		"GCE zero":         {gce: true, new: []string{"#class", "autoGPUTaint: false"}, action: ops.ActionUpdate, reasons: "autoGPUTaint changed"},
		"GCE public IP":    {gce: true, new: []string{"main}", "main, enablePrivateNodes: false}"}, action: ops.ActionReplace, reasons: "associatePublicIp changed"},
		"GCE subnet":       {gce: true, new: []string{"main}", "other}"}, action: ops.ActionReplace, reasons: "subnets changed"},
		"GCE keys":         {gce: true, new: []string{"admin: key", "admin: other"}, action: ops.ActionReplace, reasons: "the SSH keys changed"},
		"GCE image":        {gce: true, new: []string{"images/one", "images/two"}, action: ops.ActionReplace, reasons: "image changed"},
		"GCE script":       {gce: true, new: []string{"#config", "packages: [jq]"}, action: ops.ActionReplace, reasons: "packages changed"},
		"GCE disk type":    {gce: true, new: []string{"#requirement", requirement("disk-type.gke.io/pd-standard", "In", `"true"`)}, action: ops.ActionUpdate, reasons: "the requirement on disk-type.gke.io/pd-standard changed"},
	} {
		t.Run(name, func(t *testing.T) {
			driver := map[bool]cloud.Driver{false: aws.Driver{}, true: gce.Driver{}}[c.gce]
			objects := map[bool]string{false: awsClass, true: gceClass}[c.gce] + pool
			wantGroup(t, compute(t, Input{Driver: driver, Old: side(t, objects, c.old...), New: side(t, objects, c.new...), Facts: c.facts}), c.action, c.reasons)
		})
	}
}

func TestLiveNodes(t *testing.T) {
	const hold = `{nodes: "50%"}, {nodes: "0", reasons: [Drifted]}`
	claims := []*karpv1.NodeClaim{
		claim("web", "m5.large", "a"), claim("web", "m5.large", "a"), claim("web", "m5.large", "a", karpv1.ConditionTypeDrifted), claim("other", "c5.large", "b"),
	}
	for name, c := range map[string]struct {
		old, new []string
		nodes    string
	}{
		"hashed":          {new: []string{"tier: web", "tier: api"}, nodes: "3 of 3, 2 at a time"},
		"held":            {new: []string{"tier: web", "tier: api", `{nodes: "50%"}`, hold}, nodes: "3 of 3, held until rolling-update"},
		"released":        {old: []string{`{nodes: "50%"}`, hold}, nodes: "1 of 3, 1 at a time"},
		"office hours":    {new: []string{"ami-1", "ami-2", `{nodes: "50%"}`, `{nodes: "0", schedule: "0 9 * * *", duration: 8h}`}, nodes: "3 of 3, waiting for a budget or for room under maxSize"},
		"static":          {new: []string{"ami-1", "ami-2", `limits: {nodes: "10"}`, "replicas: 3\n  limits: {nodes: \"4\"}"}, nodes: "3 of 3, 1 at a time"},
		"type in use":     {new: []string{"m5.large, ", ""}, nodes: "3 of 3, 2 at a time"},
		"type not in use": {new: []string{", c5.large", ""}},
		"subnet in use":   {new: []string{"{id: subnet-a}, ", ""}, nodes: "3 of 3, 2 at a time"},
		"empty subnet":    {new: []string{", {id: subnet-b}", ""}},
	} {
		g := compute(t, Input{
			Old: side(t, awsClass+pool, c.old...), New: side(t, awsClass+pool, c.new...),
			Live:  &Live{Claims: claims, Now: time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)},
			Facts: cloud.PlanFacts{Subnets: []cloud.Resource{{ID: "subnet-a", Zone: "a"}, {ID: "subnet-b", Zone: "b"}}},
		}).Groups[0]
		// The third column of the group's row.
		table := (&ops.Plan{Groups: []ops.GroupPlan{g}}).String()
		nodes := regexp.MustCompile(`  +`).Split(strings.Split(table, "\n")[1], -1)[2]
		if nodes != lo.CoalesceOrEmpty(c.nodes, "-") || g.ReplacesNodes != (c.nodes != "") {
			t.Errorf("%s: got %q (replacesNodes=%t), want %q", name, nodes, g.ReplacesNodes, c.nodes)
		}
	}
}

func TestTakingBackAChangeSparesTheNodesThatNeverGotIt(t *testing.T) {
	original := side(t, awsClass+pool)
	v, _ := validator()
	hash, err := aws.Driver{}.Drift().Hash(v.Default(original.Manifest.Groups["web"].NodeClass), "Y2E=")
	if err != nil {
		t.Fatal(err)
	}
	node := claim("web", "m5.large", "a", karpv1.ConditionTypeDrifted)
	node.Annotations = map[string]string{awsv1.AnnotationEC2NodeClassHash: hash}
	p := compute(t, Input{Old: side(t, awsClass+pool, "128Gi", "64Gi"), New: original, Live: &Live{Claims: []*karpv1.NodeClaim{node}, CABundles: []string{"Y2E="}}})
	wantGroup(t, p, ops.ActionUpdate, "rootVolumeSize changed (the running nodes match)")
}

func TestWhatTheManifestsDoNotShow(t *testing.T) {
	same := side(t, awsClass+pool)
	wantGroup(t, compute(t, Input{Old: same, New: same, CannotJoin: []string{"web"}}), ops.ActionUpdate, "stranded: its stored nodeup config does not match its script")
	wantGroup(t, compute(t, Input{Old: same, New: same, OldIsUnannounced: true}), ops.ActionReplace, unannounced)
	wantGroup(t, compute(t, Input{Old: same, New: same, AddressesChange: true}), ops.ActionReplace, "the API's addresses are about to change")
	wantGroup(t, compute(t, Input{Old: Side{Manifest: same.Manifest}, New: side(t, awsClass+pool, "110", "50")}), ops.ActionReplace, "the nodeup config changed")
}

func TestRefusals(t *testing.T) {
	ours, nothing := side(t, awsClass+pool), Side{Manifest: &published.Manifest{}}
	stocks := side(t, awsClass+pool, ", labels: {kops-karpenter/instance-group: web}", "")
	better := side(t, awsClass+pool, "#template", "expireAfter: Never")
	burst := side(t, awsClass+pool+"---"+strings.Replace(pool, "{name: web,", "{name: web-burst,", 1))
	for name, c := range map[string]struct {
		in         Input
		consent    ops.Consent
		compatible bool
		want       string
	}{
		"adoption that drifts":     {in: Input{Old: stocks, New: better}, consent: ops.Consent{AcceptPoolDeletion: true}, want: "different expireAfter"},
		"adoption accepted":        {in: Input{Old: stocks, New: better}, consent: ops.Consent{AcceptReplacement: true}},
		"adoption with own change": {in: Input{Old: stocks, New: better}, compatible: true},
		"adoption without drift":   {in: Input{Old: stocks, New: ours}},
		"ordinary replacement":     {in: Input{Old: ours, New: better}},
		"pool unseen":              {in: Input{Old: ours, New: nothing}, consent: ops.Consent{AcceptReplacement: true}, want: "could not be counted"},
		"pool with instances":      {in: Input{Old: ours, New: nothing, Live: &Live{}, Instances: map[string]int{"web": 2}}, want: "its 2 node(s)"},
		"pool empty":               {in: Input{Old: ours, New: nothing, Instances: map[string]int{"other": 2}}},
		"pool deletion accepted":   {in: Input{Old: ours, New: nothing}, consent: ops.Consent{AcceptPoolDeletion: true}},
		"burst pool":               {in: Input{Old: burst, New: ours, Live: &Live{Claims: []*karpv1.NodeClaim{claim("web-burst", "m5.large", "a")}}}, want: "scaling: floor"},
	} {
		got, _ := compute(t, c.in).Refusals(c.consent, func(string) bool { return c.compatible })
		if got.HasErrors() != (c.want != "") || !strings.Contains(got.Error(), c.want) {
			t.Errorf("%s: got %q, want %q", name, got.Error(), c.want)
		}
	}
}

func TestPrint(t *testing.T) {
	const controller = `
kind: Deployment
metadata: {name: karpenter}
spec: {replicas: 1, containers: [{name: controller, env: [{name: TOKEN, value: first-secret}]}]}
---`
	p := compute(t, Input{
		Old: side(t, controller+awsClass+pool),
		New: side(t, controller+awsClass+pool, "first-secret", "second-secret", "#config", "SysctlParameters: [a=1]", `"10"`, `"20"`, "replicas: 1", "replicas: 2",
			"{key: b, effect: NoSchedule}", "{key: c, effect: NoSchedule}"),
		Live: &Live{Claims: []*karpv1.NodeClaim{claim("web", "m5.large", "a")}},
	})
	const want = `GROUP  ACTION          NODES                CAUSE
web    nodes replaced  1 of 1, 1 at a time  fileAssets changed; hooks changed; sysctlParameters changed; taints changed

Group web
  EC2NodeClass/web
    ~ spec.userData: (not shown)
  nodeup config
    ~ FileAssets[token].content: (not shown)
    ~ Hooks: (not shown)
    + SysctlParameters: ["a=1"]
  NodePool/web
    ~ spec.limits.nodes: "10" -> "20"
    - spec.template.spec.taints[b NoSchedule]: {"effect":"NoSchedule","key":"b"}
    + spec.template.spec.taints[c NoSchedule]: {"effect":"NoSchedule","key":"c"}

Karpenter controller
  Deployment/karpenter
    ~ spec.containers[controller].env[TOKEN].value: (not shown)
    ~ spec.replicas: 1 -> 2

`
	var text, colored strings.Builder
	if err := p.Print(&text, false); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, text.String()); diff != "" {
		t.Error(diff)
	}
	if err := p.Print(&colored, true); err != nil || !strings.Contains(colored.String(), "\x1b[32m    + SysctlParameters") {
		t.Errorf("got %q, %v", colored.String(), err)
	}
	if text := fmt.Sprintf("%+v %+v", p.Groups, p.Controller); strings.Contains(text, "-secret") {
		t.Errorf("fmt shows a secret: %s", text)
	}
	if data, err := json.Marshal(p); err != nil || strings.Contains(string(data), "secret") {
		t.Errorf("got %s, %v", data, err)
	}
}

func TestAskOnlyAboutWhatChanged(t *testing.T) {
	ours := side(t, awsClass+pool).Manifest
	if q := Ask(aws.Driver{}, ours, side(t, awsClass+pool, "128Gi", "64Gi").Manifest); q.Subnets || q.SecurityGroups || len(q.Images)+len(q.InstanceTypes) > 0 {
		t.Errorf("got %+v", q)
	}
	q := Ask(aws.Driver{}, ours, side(t, awsClass+pool, "id: ami-1", "name: ubuntu, owner: self", "subnet-b", "subnet-c", "#requirement", requirement(awsv1.LabelInstanceCPU, "Gte", `"2"`)).Manifest)
	if !q.Subnets || q.SecurityGroups || !slices.Equal(q.Images, []string{"self/ubuntu"}) || !slices.Equal(q.InstanceTypes, []string{"c5.large", "m5.large"}) {
		t.Errorf("got %+v", q)
	}
}

func TestTheReleaseIsTheCauseUnlessAnEditReplacesTheSameNodes(t *testing.T) {
	newRendering, noC5 := []string{"#template", "expireAfter: Never"}, []string{", c5.large", ""}
	live := &Live{Claims: []*karpv1.NodeClaim{claim("web", "m5.large", "a"), claim("web", "c5.large", "a")}}
	for name, c := range map[string]struct {
		edited  string
		changes []string
		want    bool
	}{
		"no edit":                        {"", newRendering, true},
		"an edit that replaces all":      {"spec.image", append([]string{"ami-1", "ami-2"}, newRendering...), false},
		"an edit that replaces one node": {"spec.machineType", append(noC5, newRendering...), true},
		"that edit alone":                {"spec.machineType", noC5, false},
		"the same in a mixed policy":     {"spec.mixedInstancesPolicy.instances[1]", noC5, false},
		"an edit that replaces none":     {"spec.maxSize", append([]string{`"10"`, `"20"`}, newRendering...), true},
	} {
		for _, live := range []*Live{nil, live} {
			p := compute(t, Input{Old: side(t, awsClass+pool), New: side(t, awsClass+pool, c.changes...), Live: live, OtherRelease: map[string][]string{"web": {c.edited}}})
			if g := p.Groups[0]; g.ByRelease != c.want {
				t.Errorf("%s, nodes known: %t: byRelease is %t for %q", name, live != nil, g.ByRelease, g.Reasons)
			}
		}
	}
}
