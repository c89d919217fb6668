//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// planChange is one kind of change, made to a group of its own with one node.
type planChange struct {
	// before and after are patches. The node is a c5.large in subnet a, unless before says otherwise.
	before, after string
	// cause must be among the plan's reasons.
	cause string
}

func planAnnotation(name, content string) string {
	return fmt.Sprintf("metadata: {annotations: {kops-karpenter/%s: %q}}", name, content)
}

// planChanges does not say which changes replace nodes: that is for Karpenter to say.
func planChanges(securityGroup string) map[string]planChange {
	const twoTypes = "spec: {machineType: null, mixedInstancesPolicy: {instances: [c5.large, m5.xlarge]}}"
	return map[string]planChange{
		"label":          {after: "spec: {nodeLabels: {team: a}}", cause: "nodeLabels"},
		"taint":          {after: "spec: {taints: ['a=b:NoSchedule']}", cause: "taints"},
		"sysctl":         {after: "spec: {sysctlParameters: [vm.swappiness=1]}", cause: "sysctlParameters"},
		"max-pods":       {after: "spec: {kubelet: {maxPods: 50}}", cause: "kubelet.maxPods"},
		"file":           {after: "spec: {fileAssets: [{name: f, path: /etc/f, content: hunter2}]}", cause: "fileAssets"},
		"user-data":      {after: "spec: {additionalUserData: [{name: u.sh, type: text/x-shellscript, content: 'echo hunter2'}]}", cause: "additionalUserData"},
		"compress":       {after: "spec: {compressUserData: true}", cause: "compressUserData"},
		"cloud-label":    {after: "spec: {cloudLabels: {team: a}}", cause: "cloudLabels"},
		"root-size":      {after: "spec: {rootVolumeSize: 64}", cause: "rootVolumeSize"},
		"root-default":   {after: "spec: {rootVolumeSize: 128, rootVolumeType: gp3}"},
		"volume":         {after: "spec: {volumes: [{device: /dev/xvdd, size: 20, type: gp3}]}", cause: "volumes"},
		"hop-limit":      {after: "spec: {instanceMetadata: {httpPutResponseHopLimit: 2}}", cause: "instanceMetadata"},
		"hop-default":    {after: planAnnotation("nodeclass", "spec: {metadataOptions: {httpEndpoint: enabled}}")},
		"monitoring":     {after: "spec: {detailedInstanceMonitoring: true}", cause: "detailedInstanceMonitoring"},
		"public-ip":      {after: "spec: {associatePublicIp: false}", cause: "associatePublicIp"},
		"lifetime":       {after: "spec: {maxInstanceLifetime: 48h}", cause: "maxInstanceLifetime"},
		"image":          {after: "spec: {image: " + lab.NewerAMI + "}", cause: "image"},
		"second-image":   {after: planAnnotation("settings", "images: {arm64: "+lab.ArmAMI+"}"), cause: "image"},
		"type":           {after: "spec: {machineType: m5.large}", cause: "machineType"},
		"type-added":     {after: twoTypes, cause: "machineType"},
		"type-unused":    {before: twoTypes, after: "spec: {mixedInstancesPolicy: {instances: [c5.large]}}", cause: "machineType"},
		"cpu-met":        {before: twoTypes, after: "spec: {mixedInstancesPolicy: {instanceRequirements: {cpu: {min: '2'}}}}", cause: "instanceRequirements.cpu"},
		"cpu-unmet":      {before: twoTypes, after: "spec: {mixedInstancesPolicy: {instanceRequirements: {cpu: {min: '4'}}}}", cause: "instanceRequirements.cpu"},
		"spot":           {after: "spec: {maxPrice: '0.5'}", cause: "spot"},
		"tenancy":        {after: "spec: {tenancy: dedicated}", cause: "tenancy"},
		"subnet-added":   {after: "spec: {subnets: [a, b]}", cause: "subnets"},
		"subnet-moved":   {after: "spec: {subnets: [b]}", cause: "subnets"},
		"security-group": {after: "spec: {additionalSecurityGroups: [" + securityGroup + "]}", cause: "additionalSecurityGroups"},
		"max-size":       {after: "spec: {maxSize: 5}", cause: "maxSize"},
		"consolidation":  {after: planAnnotation("nodepool", "spec: {disruption: {consolidationPolicy: WhenEmpty}}"), cause: "consolidationPolicy"},
		"grace-period":   {after: planAnnotation("nodepool", "spec: {template: {spec: {terminationGracePeriod: 1h}}}"), cause: "terminationGracePeriod"},
		"prefixes":       {after: planAnnotation("nodeclass", "spec: {ipPrefixCount: 1}"), cause: "ipPrefixCount"},
	}
}

func planGroups(t *testing.T, result lab.Result) map[string]ops.GroupPlan {
	t.Helper()
	var p ops.Plan
	if err := json.Unmarshal([]byte(result.Stdout), &p); err != nil {
		t.Fatalf("%v:\n%s", err, result.Output())
	}
	groups := map[string]ops.GroupPlan{}
	for _, g := range p.Groups {
		groups[g.Name] = g
	}
	return groups
}

func planDrifted(claim karpv1.NodeClaim) bool {
	return claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted)
}

// planWantAgreement waits until Karpenter has judged every claim against what is published, and compares that with the plan.
func planWantAgreement(t *testing.T, l *lab.Lab, planned map[string]ops.GroupPlan) {
	t.Helper()
	annotate := func(claim karpv1.NodeClaim, key, value string) {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, key, value)
		if err := l.Kube.Client.Patch(t.Context(), &claim, client.RawPatch(types.MergePatchType, patch)); err != nil {
			t.Fatal(err)
		}
	}
	l.ApplyChannel()
	l.Settle()
	l.Wait("Karpenter to mark what the plan announced", func() error {
		var missing []error
		for _, claim := range l.Kube.NodeClaims("") {
			if pool := claim.Labels[karpv1.NodePoolLabelKey]; planned[pool].ReplacesNodes && !planDrifted(claim) {
				annotate(claim, "example.com/look-again", time.Now().String())
				missing = append(missing, fmt.Errorf("%s has not drifted for %q", pool, planned[pool].Reasons))
			}
		}
		return errors.Join(missing...)
	})

	// A claim without the condition may only be waiting its turn. So queue them all, and a canary behind them.
	for _, claim := range l.Kube.NodeClaims("") {
		annotate(claim, "example.com/look-again", time.Now().String())
	}
	canary := l.Kube.NodeClaims("ingress")[0]
	for _, hash := range []string{"another", canary.Annotations[karpv1.NodePoolHashAnnotationKey]} {
		annotate(canary, karpv1.NodePoolHashAnnotationKey, hash)
		l.Wait("Karpenter to judge the canary", func() error {
			if planDrifted(l.Kube.NodeClaims("ingress")[0]) != (hash == "another") {
				return errors.New("not yet")
			}
			return nil
		})
	}
	for _, claim := range l.Kube.NodeClaims("") {
		if g := planned[claim.Labels[karpv1.NodePoolLabelKey]]; planDrifted(claim) != g.ReplacesNodes {
			t.Errorf("%s: the plan says %s for %q, and Karpenter %v", g.Name, g.Action, g.Reasons, claim.StatusConditions().Get(karpv1.ConditionTypeDrifted))
		}
	}
}

// expectOnlyReads runs what the manual's first page does, on a cluster that stock kOps manages. None of it may write to the cloud, the state store or the cluster.
func expectOnlyReads(t *testing.T, l *lab.Lab, spec *lab.Spec) {
	t.Helper()
	l.Kube.Apply("{apiVersion: v1, kind: Pod, metadata: {namespace: default, name: web}, spec: {containers: [{name: c, image: example.com/web}]}}")
	l.Settle()
	var writes []string
	target := lo.Must(url.Parse(l.Kube.Config.Host))
	proxy := &httputil.ReverseProxy{Transport: lo.Must(rest.TransportFor(l.Kube.Config)), Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		if r.In.Method != http.MethodGet && !r.In.URL.Query().Has("dryRun") && !strings.HasSuffix(r.In.URL.Path, "/selfsubjectaccessreviews") {
			writes = append(writes, r.In.Method+" "+r.In.URL.Path)
		}
	}}
	server := httptest.NewServer(proxy)
	defer server.Close()
	look := func(args ...string) lab.Result {
		return l.Run(append(args, "--use-kubeconfig", "--api-server="+server.URL)...).OK()
	}

	l.AWS.Reset()
	t.Log(look("status").Says("ingress").Output())
	look("validate", "cluster")
	look("get", "instances").Says("ingress")
	look("explain", "pod", "default/web").Says("runs on node")
	look("explain", "pod", "-f", l.WriteFile("job.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: job}, spec: {containers: [{name: c, image: example.com/job}]}}")).Says("can run").Omits("dry run")
	look("explain", "node", runningIDs(l, "ingress")[0]).Says("belongs to ingress")
	look("update", "cluster").Says("adopted from stock kOps")
	look("rolling-update", "cluster")
	snapshot, before := l.WriteFile("snapshot.json", look("snapshot").Stdout), l.WriteFile("before.yaml", readText(t, spec.File()))
	after := l.WriteFile("after.yaml", strings.ReplaceAll(readText(t, before), lab.AMI, lab.NewerAMI))
	l.Run("diff", "--from", before, "-f", after, "--snapshot", snapshot).OK().Says("all would find a node")
	for _, r := range l.AWS.Requests(nil) {
		if !regexp.MustCompile(`^(GET|HEAD|Get|Describe|List)`).MatchString(r.Action) {
			writes = append(writes, r.Action+" "+r.Path)
		}
	}
	if len(writes) > 0 {
		t.Errorf("the commands wrote: %q", writes)
	}
}

// TestPlanAgreesWithKarpenter adopts a cluster that stock kOps made, and then changes it in many ways at once.
func TestPlanAgreesWithKarpenter(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	update := func(flags ...string) lab.Result {
		return l.Run(append([]string{"update", "cluster", "--use-kubeconfig", "--create-kube-config=false"}, flags...)...)
	}
	spec := l.Spec().Remove("general").Patch("ingress", "spec: {minSize: 1, subnets: [a], nodeLabels: null, taints: null}")
	spec.Copy("ingress", "tuned").Patch("tuned", `spec: {subnets: [a, b], maxSize: 3, rootVolumeSize: 40, cloudLabels: {team: a}, nodeLabels: {team: a},
		taints: ['a=b:NoSchedule'], kubelet: {maxPods: 50, kubeReserved: {cpu: 100m}}, instanceMetadata: {httpPutResponseHopLimit: 2}, maxInstanceLifetime: 48h}`)
	spec.Copy("ingress", "opted-in").Copy("ingress", "doomed")
	l.Kops("create", "-f", spec.File()).OK()
	l.Kops("update", "cluster", "--yes", "--create-kube-config=false").OK()
	l.Boot()

	expectOnlyReads(t, l, spec)
	stocks := l.State("addons/karpenter.sh/k8s-1.19.yaml")
	update("--yes").Exits(1).Says("nodes replaced", "1 of 1", "compatibility: kops-1.37", "--accept-replacement")
	if l.State("addons/karpenter.sh/k8s-1.19.yaml") != stocks {
		t.Fatal("a refused update changed the addon")
	}

	vpc := l.AWS.Instances("karpenter.sh/nodepool=ingress")[0].VpcId
	securityGroup, err := l.AWS.EC2.CreateSecurityGroup(t.Context(), &ec2.CreateSecurityGroupInput{GroupName: new("extra"), Description: new("extra"), VpcId: vpc})
	if err != nil {
		t.Fatal(err)
	}
	changes := planChanges(*securityGroup.GroupId)
	names := slices.Sorted(maps.Keys(changes))
	for _, name := range names {
		if spec.Copy("ingress", name); changes[name].before != "" {
			spec.Patch(name, changes[name].before)
		}
	}
	spec.Patch(lab.ClusterName, planAnnotation("settings", "rollout: manual"))
	for _, name := range []string{"ingress", "tuned", "opted-in", "doomed"} {
		spec.Patch(name, planAnnotation("settings", "compatibility: kops-1.37"))
	}
	l.Kops("replace", "--force", "-f", spec.File()).OK()
	adoption := planGroups(t, update("--yes", "-o", "json").OK())
	for _, g := range adoption {
		if g.ReplacesNodes {
			t.Errorf("adoption replaces the nodes of %s: %q", g.Name, g.Reasons)
		}
	}
	planWantAgreement(t, l, adoption)

	for _, name := range names {
		spec.Patch(name, changes[name].after)
	}
	spec.Patch("opted-in", "metadata: {annotations: null}")
	l.Kops("replace", "-f", spec.File()).OK()
	planned := planGroups(t, update("--yes", "-o", "json").OK().Omits("hunter2"))
	replaced := 0
	for _, name := range names {
		g := planned[name]
		if !strings.Contains(strings.Join(g.Reasons, "; "), changes[name].cause) {
			t.Errorf("%s: the reasons are %q, want %q", name, g.Reasons, changes[name].cause)
		}
		if g.ReplacesNodes {
			replaced++
		}
	}
	t.Logf("%d of %d kinds of change replace nodes", replaced, len(names))
	planWantAgreement(t, l, planned)
	for _, node := range l.Kube.Nodes("") {
		if slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == karpv1.DisruptedTaintKey }) {
			t.Errorf("rollout: manual did not hold %s", node.Name)
		}
	}

	// Stock kOps only forgets a group, and leaves the pool to the next update.
	l.Kops("delete", "instancegroup", "doomed", "--yes").OK()
	update("--yes").Exits(1).Says("pool deleted", "NodePool doomed", "1 node", "--accept-pool-deletion")
	update("--yes", "--accept-pool-deletion").OK()
	if slices.ContainsFunc(l.StateKeys(), func(key string) bool { return strings.Contains(key, "/doomed") }) {
		t.Error("the deleted group's files remain")
	}
}
