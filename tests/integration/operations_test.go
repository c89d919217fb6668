package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/vfs"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// claimsIn returns that many NodeClaims of a group's pool, with the labels.
func claimsIn(group string, n int, labels map[string]string) []karpv1.NodeClaim {
	return lo.Times(n, func(i int) karpv1.NodeClaim {
		return karpv1.NodeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(group, i), Labels: lo.Assign(labels, map[string]string{karpv1.NodePoolLabelKey: group})},
			Spec:       karpv1.NodeClaimSpec{NodeClassRef: &karpv1.NodeClassReference{Name: group}},
			Status:     karpv1.NodeClaimStatus{Conditions: []status.Condition{{Type: karpv1.ConditionTypeLaunched, Status: metav1.ConditionTrue}}},
		}
	})
}

func TestALowerMaxSizeRemovesNodes(t *testing.T) {
	w := startStored(t, "aws")
	w.claims = claimsIn("general", 5, nil)
	for maxSize, want := range map[int]int{5: 0, 3: 2, 0: 5} {
		w.store(fmt.Sprintf("general: {spec: {maxSize: %d}}", maxSize))
		g := must(w.blindly(ops.UpdateOptions{Target: stock.TargetDryRun})).Plan.Groups[0]
		if fi.ValueOf(g.NodesRemoved) != want || g.RemovesNodes != (want > 0) || (g.Forecast != nil) != (want > 0) {
			t.Errorf("for a maxSize of %d the plan is %+v", maxSize, g)
		}
	}
	w.store("general: {spec: {maxSize: 3}}")
	for range 2 {
		if must(w.blindly(regardless)); w.manifest().Groups["general"].Hold() == nil || !w.manifest().Groups["general"].Hold().Shrinks {
			t.Fatal("nothing says that the nodes are to be removed")
		}
	}
}

func TestAChangeThatSparesTheNodesLeavesTheWayBack(t *testing.T) {
	const two = `general: {spec: {machineType: "c5.large,m5.large"}}`
	w := startStored(t, "aws")
	w.change(two)
	w.change(two, swappiness("1"))
	w.claims = claimsIn("general", 1, map[string]string{corev1.LabelInstanceTypeStable: "c5.large"})
	w.change(`general: {spec: {machineType: c5.large}}`, swappiness("1"))
	w.claims = nil
	if must(w.rollBack()); strings.Contains(w.files()[api.ConfigPath("ingress")], "swappiness") {
		t.Error("the last update that replaced nodes has not been taken back")
	}
}

func TestAMoveBetweenZonesGoesBack(t *testing.T) {
	w := startStored(t, "aws", `ingress: {metadata: {annotations: {kops-karpenter/settings: "spread: any"}}}`)
	w.store()
	must(w.blindly(regardless, "ingress", "ingress"))
	request := w.request(stock.TargetDirect)
	request.NoCluster, request.Instances = false, running("ingress", "ingress", "ingress-us-east-1b")
	must(update.GoBack(t.Context(), request, update.Failure{Update: w.manifest().Groups["ingress"].Hold().Update, Group: "ingress", Cause: "a crash"}))
	if pools := w.manifest().Groups["ingress"].WithoutHold().NodePools; len(pools) != 1 || published.Replicas(pools[0]) != 2 {
		t.Errorf("the group is to have the pools %v", api.NamesOf(pools))
	}
	w.store()
	_, err := w.blindly(regardless)
	expectError(t, err, "this version was rolled back", "a crash")
}

func TestAPreviewSaysWhatItCouldNotLookAt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer server.Close()
	w := startStored(t, "aws")
	request := w.request(stock.TargetDryRun)
	request.API = must(live.Connect(&rest.Config{Host: server.URL}))
	if plan := must(update.Apply(t.Context(), request)).Plan; !strings.Contains(plan.String(), "were not compared with the published ones") {
		t.Errorf("the plan is\n%s", plan)
	}
}

func TestADeletedGroupLeavesNoSpecBehind(t *testing.T) {
	w := startStored(t, "aws")
	w.change(`general: {spec: {fileAssets: [{name: key, path: /etc/key, content: hush}]}}`)
	lock := must(published.AcquireLock(t.Context(), must(w.Clientset.ConfigBaseFor(w.Cluster)), w.Cluster))
	defer lock.Release()
	must(0, lock.RemoveGroup(t.Context(), "general"))
	if specs := w.files()[api.SpecsPath]; strings.Contains(specs, "hush") || !strings.Contains(specs, `"ingress"`) {
		t.Errorf("%s holds %s", api.SpecsPath, specs)
	}
}

func TestAPublicFileIsMadePrivate(t *testing.T) {
	w := startStored(t, "aws")
	file := must(w.Clientset.ConfigBaseFor(w.Cluster)).Join(api.ConfigPath("general")).(*vfs.MemFSPath)
	must(0, file.WriteFile(t.Context(), strings.NewReader(w.files()[api.ConfigPath("general")]), &vfs.S3Acl{RequestACL: new(s3types.ObjectCannedACLPublicRead)}))
	if !must(update.Apply(t.Context(), w.request(stock.TargetDryRun))).Changed {
		t.Error("a preview finds nothing to do")
	}
	if w.change(); must(file.IsPublic()) {
		t.Error("the file is still public")
	}
}

func TestKarpenterRunsInTheVersionThatIsTested(t *testing.T) {
	modules := string(must(os.ReadFile("../../go.mod")))
	controller := string(must(addon.MarshalObjects(startStored(t, "aws").manifest().Controller)))
	version := regexp.MustCompile(`image: \S+/karpenter/controller:(\S+)`).FindStringSubmatch(controller)[1]
	if !strings.Contains(modules, "\tsigs.k8s.io/karpenter v"+version+"\n") || !strings.Contains(modules, "/karpenter-provider-aws v"+version+"\n") {
		t.Errorf("the addon runs Karpenter %s, and go.mod has another", version)
	}
}

func TestALimitOnDisksCapsTypesOfManySizes(t *testing.T) {
	const vpc = `cluster: {spec: {networking: {cilium: null, amazonvpc: {}}}}`
	runCases(t, "aws", []renderCase{
		row("VPC CNI", vpc, has("NodePool/general limits.ephemeral-storage", "2560Gi")),
		row("an overlay", `{}`, has("NodePool/general limits.ephemeral-storage", "null")),
		row("a disk that the class may not know", "{"+vpc+`, general: {spec: {hooks: [{name: nvme.service, manifest: "Type=oneshot"}]}}}`,
			has("NodePool/general limits.ephemeral-storage", "null"), notes("spec.maxSize", "one burst of pods")),
	})
	w := startStored(t, "aws")
	w.change(vpc)
	for range 2 {
		w.change(vpc, `general: {spec: {rootVolumeSize: 32}}`)
		if limit := fieldpath.Text(w.manifest().Groups["general"].NodePools[0].Object, "spec.limits.ephemeral-storage"); limit != "2560Gi" {
			t.Errorf("with smaller disks the limit is %s, which the running nodes may exceed", limit)
		}
	}
}

func TestAnOnDemandBaseKeepsTheFirstType(t *testing.T) {
	const policy = `mixedInstancesPolicy: {instances: [m6a.xlarge, t3a.medium], onDemandAllocationStrategy: prioritized, onDemandBase: 4, onDemandAboveBase: 0}`
	runCases(t, "aws", []renderCase{
		row("a floor", `general: {metadata: {annotations: {kops-karpenter/settings: "scaling: floor"}}, spec: {`+policy+`}}`,
			requires("general", "instance-type In", "[m6a.xlarge]"), requires("general", "capacity-type In", "[on-demand]"),
			requires("general-burst", "instance-type In", "[m6a.xlarge, t3a.medium]")),
		row("no static pool", `general: {spec: {`+policy+`}}`, warns("spec.mixedInstancesPolicy.onDemandAllocationStrategy", "has no effect")),
	})
}

// A rollback must not bring in the spread over zones that is the default only since.
func TestRollbackKeepsTheOnePoolOfAnEarlierRelease(t *testing.T) {
	w := startStored(t, "aws", `ingress: {metadata: {annotations: {kops-karpenter/settings: "spread: any"}}}`)
	w.change(`ingress: {metadata: {annotations: {kops-karpenter/settings: "spread: any"}}}`, swappiness("1"))
	w.store(swappiness("1"))
	for _, file := range []string{api.SpecsPath, api.EarlierPath("ingress")} {
		w.put(file, strings.ReplaceAll(w.files()[file], "spread: any", ""))
	}
	must(w.rollBack())
	stored := must(w.Clientset.InstanceGroupsFor(w.Cluster).Get(t.Context(), "ingress", metav1.GetOptions{}))
	if pools := w.manifest().Groups["ingress"].NodePools; len(pools) != 1 || !strings.Contains(stored.Annotations[api.SettingsAnnotation], "spread: any") {
		t.Errorf("the pools are %v, and the settings %q", api.NamesOf(pools), stored.Annotations)
	}
}
