package integration

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// storedWorld is a world whose groups are in its state store, where a rollback puts the earlier spec.
type storedWorld struct {
	*world
	cloudName string
	claims    []karpv1.NodeClaim
}

func startStored(t *testing.T, cloudName string, changes ...string) *storedWorld {
	w := &storedWorld{world: start(t, example(t, cloudName, changes...)), cloudName: cloudName}
	for _, ig := range w.InstanceGroups {
		must(w.Clientset.InstanceGroupsFor(w.Cluster).Create(t.Context(), ig.DeepCopy(), metav1.CreateOptions{}))
	}
	w.change(changes...)
	return w
}

func (w *storedWorld) request(target stock.Target) update.Request {
	request := w.Request(drivers.All(), ops.UpdateOptions{Target: target, IgnoreKubeletVersionSkew: true})
	request.InstanceGroups = nil
	if w.claims != nil {
		// The API server has the claims, and nothing else.
		server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			if path.Base(r.URL.Path) != "nodeclaims" {
				http.NotFound(out, r)
				return
			}
			out.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(out).Encode(karpv1.NodeClaimList{Items: w.claims})
		}))
		w.t.Cleanup(server.Close)
		request.API = must(live.Connect(&rest.Config{Host: server.URL}))
	}
	return request
}

// change stores the example with changes, and applies it.
func (w *storedWorld) change(changes ...string) {
	w.store(changes...)
	must(update.Apply(w.t.Context(), w.request(stock.TargetDirect)))
}

func (w *storedWorld) store(changes ...string) {
	w.load(example(w.t, w.cloudName, changes...))
	for _, ig := range w.InstanceGroups {
		must(w.Clientset.InstanceGroupsFor(w.Cluster).Update(w.t.Context(), ig.DeepCopy(), metav1.UpdateOptions{}))
	}
}

func (w *storedWorld) published() (files []string) {
	all := w.files()
	for _, path := range []string{api.ManifestPath, api.ChannelPath, api.RecordPath, api.ConfigPath("ingress"), api.ScriptPath("ingress")} {
		files = append(files, all[path])
	}
	return files
}

func swappiness(value string) string {
	return `ingress: {spec: {sysctlParameters: [vm.swappiness=` + value + `]}}`
}

func TestRollbackGoesBackPastAChangeThatHasNotRolledOut(t *testing.T) {
	for _, cloudName := range []string{"aws", "gce"} {
		t.Run(cloudName, func(t *testing.T) {
			w := startStored(t, cloudName)
			good := w.published()
			w.change(swappiness("1"))
			w.claims = []karpv1.NodeClaim{{Spec: karpv1.NodeClaimSpec{NodeClassRef: &karpv1.NodeClassReference{Name: "ingress"}}}}
			w.change(swappiness("2"))
			w.claims = nil

			before := w.files()
			if preview := must(update.Rollback(t.Context(), w.request(stock.TargetDryRun), nil)); !preview.Plan.LosesNodes() || !maps.Equal(before, w.files()) {
				t.Errorf("the preview wrote, or its plan is wrong: %+v", preview.Plan)
			}
			if _, err := update.Rollback(t.Context(), w.request(stock.TargetDirect), []string{"general"}); !errors.Is(err, update.ErrNoEarlierVersion) {
				t.Errorf("for a group that has not changed: %v", err)
			}
			result := must(update.Rollback(t.Context(), w.request(stock.TargetDirect), nil))
			if !slices.Equal(w.published(), good) || len(result.Findings) != 1 || !strings.Contains(result.Findings.Error(), "its stored spec, in spec.sysctlParameters") {
				t.Errorf("other files than the first are published, or there are findings: %v", result.Findings)
			}
			if next := must(update.Apply(t.Context(), w.request(stock.TargetDryRun))); next.Changed {
				t.Errorf("the stored spec is not back: %+v", next.Plan)
			}
			if _, err := update.Rollback(t.Context(), w.request(stock.TargetDirect), nil); !errors.Is(err, update.ErrNoEarlierVersion) {
				t.Errorf("a second rollback: %v", err)
			}
		})
	}
}

func TestRollbackToWhatTheFirstReleasePublished(t *testing.T) {
	for _, cloudName := range []string{"aws", "gce"} {
		t.Run(cloudName, func(t *testing.T) {
			released, reset := releasedWorld(t, cloudName)
			w := &storedWorld{world: released, cloudName: cloudName}
			for _, ig := range w.InstanceGroups {
				must(w.Clientset.InstanceGroupsFor(w.Cluster).Create(t.Context(), ig.DeepCopy(), metav1.CreateOptions{}))
			}
			apply := func(sysctls ...string) {
				w.group("ingress").Spec.SysctlParameters = sysctls
				must(w.Clientset.InstanceGroupsFor(w.Cluster).Update(t.Context(), w.group("ingress").DeepCopy(), metav1.UpdateOptions{}))
				request := w.request(stock.TargetDirect)
				request.AcceptReplacement = true
				must(update.Apply(t.Context(), request))
			}
			rollBack := func(sysctls ...string) string {
				class := w.manifest().Groups["ingress"].NodeClass
				apply(sysctls...)
				findings := must(update.Rollback(t.Context(), w.request(stock.TargetDirect), nil)).Findings
				if diff := cmp.Diff(class, w.manifest().Groups["ingress"].NodeClass); diff != "" {
					t.Errorf("the class is not back:\n%s", diff)
				}
				return findings.Error()
			}
			// That release kept no specs.
			if said := rollBack("vm.swappiness=1"); !strings.Contains(said, "Revert the spec by hand") {
				t.Errorf("as the first update: %s", said)
			}
			reset()
			if said := rollBack(); !strings.Contains(said, "InstanceGroup/general: it goes back") {
				t.Errorf("after an update that only changed the rendering: %s", said)
			}
		})
	}
}

func TestRollbackOfAChangeToTheCluster(t *testing.T) {
	w := startStored(t, "aws")
	w.change(swappiness("1"))
	rolledOut := w.files()[api.ConfigPath("ingress")]
	w.claims = []karpv1.NodeClaim{}
	w.change(swappiness("1"), `cluster: {spec: {kubelet: {logLevel: 5}}}`)
	w.claims = nil

	ca := must(must(w.Clientset.KeyStore(w.Cluster)).FindKeyset(t.Context(), fi.CertificateIDCA))
	primary, other := ca.Primary, must(must(w.Clientset.KeyStore(w.Cluster)).FindKeyset(t.Context(), "other")).Primary
	ca.Primary = &fi.KeysetItem{Id: "2", Certificate: other.Certificate, PrivateKey: other.PrivateKey}
	if _, err := update.Rollback(t.Context(), w.request(stock.TargetDirect), nil); err == nil || !strings.Contains(err.Error(), "CA has been rotated") {
		t.Errorf("under another CA: %v", err)
	}
	ca.Primary = primary

	result := must(update.Rollback(t.Context(), w.request(stock.TargetDirect), []string{"ingress"}))
	if w.files()[api.ConfigPath("ingress")] != rolledOut || !strings.Contains(result.Findings.Error(), "Revert spec.kubelet.logLevel") {
		t.Errorf("the version that had rolled out is not back, or the findings are wrong: %v", result.Findings)
	}
}

func TestAnUpdateStopsIfTheSpecChangesAfterItsPlan(t *testing.T) {
	w := startStored(t, "aws")
	ctx := progress.Printing(t.Context(), nil, func(*cloudup.Plan) error {
		w.change(`control-plane: {spec: {machineType: m5.xlarge}}`)
		return nil
	})
	if _, err := update.Apply(ctx, w.request(stock.TargetDirect)); !errors.Is(err, store.ErrChanged) {
		t.Errorf("got %v", err)
	}
}
