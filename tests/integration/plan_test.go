package integration

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func actions(p *cloudup.Plan) string {
	var words []string
	for _, g := range p.Groups {
		words = append(words, g.Name+":"+string(g.Action))
	}
	return strings.Join(words, " ")
}

func (w *world) put(location, content string) {
	w.t.Helper()
	if err := must(w.Clientset.ConfigBaseFor(w.Cluster)).Join(location).WriteFile(w.t.Context(), strings.NewReader(content), nil); err != nil {
		w.t.Fatal(err)
	}
}

const (
	floorOnIngress = `ingress: {metadata: {annotations: {kops-karpenter/settings: "scaling: floor"}}, spec: {maxSize: 5}}`
	thirdSubnet    = `cluster: {spec: {subnets: [{name: a, zone: us-east-1a, type: Public, cidr: 10.20.0.0/19},
  {name: b, zone: us-east-1b, type: Public, cidr: 10.20.32.0/19}, {name: c, zone: us-east-1c, type: Public, cidr: 10.20.64.0/19}]}}`
)

// TestDiffIsTheUpdatesPlan makes each change offline and on a cluster that has been applied.
func TestDiffIsTheUpdatesPlan(t *testing.T) {
	for _, c := range []struct{ cloud, from, to, actions, reason string }{
		{"aws", `{}`, `{}`, "general:none ingress:none", ""},
		{"aws", `{}`, `{general: {spec: {maxSize: 30}}, ingress: {spec: {sysctlParameters: [a=1]}}, extra: {}}`, "extra:create general:update ingress:replace", "sysctlParameters changed"},
		{"aws", `{}`, `ssh: true`, "general:replace ingress:replace", "the SSH keys changed"},
		{"aws", `{}`, thirdSubnet, "general:replace ingress:replace", "the API's addresses are about to change"},
		{"aws", floorOnIngress, `general: null`, "general:delete ingress:delete", "pool ingress-burst is no longer wanted (scaling: floor and its sizes decide that)"},
		{"gce", `{}`, `{general: {spec: {zones: [us-central1-a]}}, ingress: {spec: {zones: [us-central1-a, us-central1-b]}}}`, "general:replace ingress:replace", "static nodes move between zones"},
		{"gce", `{}`, `ingress: {spec: {additionalUserData: [{name: a.sh, type: text/x-shellscript, content: "true"}]}}`, "general:none ingress:replace", "additionalUserData changed"},
	} {
		t.Run(c.cloud, func(t *testing.T) {
			from, to := example(t, c.cloud, c.from), example(t, c.cloud, c.to)
			offline := must(cloudup.Diff(t.Context(), from, to)).Plan
			w := start(t, from)
			w.apply(cloudup.ApplyOptions{})
			w.load(to)
			for _, key := range to.SSHPublicKeys {
				if err := must(w.Clientset.SSHCredentialStore(w.Cluster)).AddSSHPublicKey(t.Context(), key); err != nil {
					t.Fatal(err)
				}
			}
			plans := []*cloudup.Plan{offline}
			w.refuses(cloudup.ApplyOptions{Announce: func(p *cloudup.Plan) error {
				plans = append(plans, p)
				return errors.New("seen enough")
			}}, "seen enough")
			for _, p := range plans {
				if reasons := strings.Join(p.Groups[len(p.Groups)-1].Reasons, "; "); actions(p) != c.actions || reasons != c.reason {
					t.Errorf("%s: got %s for %q, want %s for %q", c.to, actions(p), reasons, c.actions, c.reason)
				}
			}
		})
	}
}

func TestDiffRefusesWhatAnUpdateWould(t *testing.T) {
	good, bad := example(t, "aws"), example(t, "aws", `ingress: {spec: {taints: [a=b]}}`)
	_, err := cloudup.Diff(t.Context(), good, example(t, "aws", `ingress: {spec: {minSize: null}}`))
	if _, old := errors.AsType[*cloudup.OldSpecError](err); err == nil || old || !strings.Contains(err.Error(), "spec.minSize") {
		t.Errorf("static to dynamic: got %v", err)
	}
	_, err = cloudup.Diff(t.Context(), bad, good)
	if _, old := errors.AsType[*cloudup.OldSpecError](err); !old {
		t.Errorf("a bad old spec: got %v", err)
	}
	if result := must(cloudup.Diff(t.Context(), example(t, "aws", floorOnIngress), good)); !strings.Contains(result.Refusals.Error(), "NodePool ingress-burst") {
		t.Errorf("an erased annotation: got %v", result.Refusals)
	}
}

func TestAnUpdateMendsAStrandedGroupAndClearsUpAfterARemovedOne(t *testing.T) {
	w := start(t, example(t, "gce"))
	w.apply(cloudup.ApplyOptions{})
	config := w.files()[api.ConfigPath("ingress")]
	w.put(api.ConfigPath("ingress"), config+"packages: [jq]\n")
	w.load(example(t, "gce", `general: null`))

	partial := w.apply(cloudup.ApplyOptions{GroupFilter: only("control-plane")}).Plan
	if actions(partial) != "general:none ingress:none" || !partial.Groups[1].CannotJoin {
		t.Errorf("a partial update: got %+v", partial.Groups)
	}
	if got := actions(w.apply(cloudup.ApplyOptions{}).Plan); got != "general:delete ingress:update" {
		t.Errorf("got %s", got)
	}
	files := w.files()
	if files[api.ConfigPath("ingress")] != config {
		t.Error("the config was not put back")
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(files)), func(location string) bool { return strings.Contains(location, "/general/") }) {
		t.Error("the removed group's files remain")
	}
}

func TestAnUpdateStopsIfItsPlanIsOvertaken(t *testing.T) {
	w := start(t, example(t, "gce"))
	w.apply(cloudup.ApplyOptions{})
	_, err := w.try(cloudup.ApplyOptions{Announce: func(*cloudup.Plan) error {
		w.put(api.ManifestPath, w.files()[api.ManifestPath]+"# another run\n")
		return nil
	}})
	if !errors.Is(err, published.ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestAnUpdateLeavesKarpenterV0ToMigrate(t *testing.T) {
	w := start(t, example(t, "aws"))
	w.put(api.ManifestPath, "apiVersion: karpenter.sh/v1alpha5\nkind: Provisioner\nmetadata: {name: general}\n")
	w.refuses(cloudup.ApplyOptions{}, "migrate --name shop.example.com")
}

// While the control plane lags, an upgrade must not replace nodes: they would be replaced again once it has caught up.
func TestAHeldUpgradeReplacesNoNode(t *testing.T) {
	w := start(t, example(t, "gce"))
	w.apply(cloudup.ApplyOptions{})
	w.load(example(t, "gce", `cluster: {spec: {kubernetesVersion: 1.35.1}}`))
	if p := w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun, ControlPlaneRunningVersion: "1.34.3"}).Plan; p.LosesNodes() {
		t.Errorf("got %+v", p.Groups)
	}
}

func TestAPreviewGetsPastANewSubnetOfTheLoadBalancer(t *testing.T) {
	w := start(t, example(t, "aws", inMemory))
	w.apply(cloudup.ApplyOptions{})
	w.load(example(t, "aws", inMemory, thirdSubnet))
	var report strings.Builder
	result := w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun, Out: &report})
	if got := actions(result.Plan); got != "general:replace ingress:replace" || !strings.Contains(report.String(), "(new) c.shop.example.com") {
		t.Errorf("got %s in:\n%s", got, &report)
	}
}

func TestAServerWithoutKarpenterCountsNoNodes(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	w := start(t, example(t, "aws"))
	w.apply(cloudup.ApplyOptions{})
	w.group("ingress").Spec.MinSize = new(int32(1))
	request := w.Request(drivers.All(), ops.UpdateOptions{})
	request.API, request.NoCluster = must(live.Connect(&rest.Config{Host: server.URL})), false
	request.Instances = running("ingress", "ingress-us-east-1b")
	p := must(update.Apply(t.Context(), request)).Plan
	if !p.LosesNodes() || !strings.Contains(strings.Join(p.Notes, " "), "Nodes were not counted") {
		t.Errorf("the plan is\n%s", p)
	}
}
