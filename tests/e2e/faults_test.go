//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// faultLab is a cluster that exists only in the cloud and the state store.
type faultLab struct {
	*lab.Lab
	t        *testing.T
	spec     *lab.Spec
	revision int
}

var faultUpdate = []string{"update", "cluster", "--yes", "--create-kube-config=false"}

// edit stores a new nodeup config for the group "ingress".
func (l *faultLab) edit() {
	l.revision++
	l.Kops("replace", "-f", l.spec.Patch("ingress", fmt.Sprintf("spec: {sysctlParameters: [vm.swappiness=%d]}", l.revision)).File()).OK()
}

// wantConsistent checks that a new node could join, and with which revision.
func (l *faultLab) wantConsistent(revision int) {
	l.t.Helper()
	raw := []byte(l.State(api.ManifestPath))
	manifest, err := published.ParseManifest(raw)
	if err != nil {
		l.t.Fatal(err)
	}
	if !strings.Contains(l.State(api.ChannelPath), published.HashOfManifest(raw)) {
		l.t.Fatal("the channel does not name the manifest")
	}
	config := l.State(api.ConfigPath("ingress"))
	for _, script := range []string{manifest.Groups["ingress"].Script(), l.State(api.ScriptPath("ingress"))} {
		if !strings.Contains(script, published.HashOfConfig([]byte(config))) {
			l.t.Fatal("a script expects another config")
		}
	}
	if !strings.Contains(config, fmt.Sprintf("vm.swappiness=%d\n", revision)) {
		l.t.Fatalf("the config is not that of revision %d", revision)
	}
	if i := slices.IndexFunc(l.StateKeys(), func(key string) bool {
		return strings.Contains(key, api.LocksPath) || strings.HasSuffix(key, api.JournalPath)
	}); i >= 0 {
		l.t.Fatalf("%s was left behind", l.StateKeys()[i])
	}
}

// startUntil starts an update and holds it at a request.
func (l *faultLab) startUntil(match hooks.Match) (*lab.Process, *hooks.Hold) {
	hold := l.AWS.Hold(match)
	process := l.Start(faultUpdate...)
	l.Await("the write", hold.Arrived())
	return process, hold
}

// TestUpdateSurvivesFaults covers with real processes what the tests of internal/state/published cover at every write.
func TestUpdateSurvivesFaults(t *testing.T) {
	t.Parallel()
	l := &faultLab{Lab: lab.New(t), t: t}
	l.StartAWS()
	l.spec = l.Spec().Patch("ingress", "spec: {sysctlParameters: [vm.swappiness=0]}")
	l.Kops("create", "-f", l.spec.File()).OK()
	l.Run(faultUpdate...).OK()
	put := func(path string) hooks.Match { return hooks.Object(http.MethodPut, path) }

	t.Log("A refused write is taken back")
	l.edit()
	heal := l.AWS.Fail(put(api.ChannelPath), hooks.Fault{Status: http.StatusForbidden, Code: "AccessDenied"})
	l.Run(faultUpdate...).Exits(1).Says("AccessDenied", "as they were")
	heal()
	l.wantConsistent(0)

	t.Log("So are the writes of a run that is told to stop")
	process, hold := l.startUntil(put(api.ManifestPath))
	process.Signal(syscall.SIGTERM)
	process.WaitFor("Stopping")
	hold.Release()
	process.Wait().Exits(1)
	l.wantConsistent(0)

	t.Log("Of two runs, the second waits, and then finds its plan outdated")
	process, hold = l.startUntil(put(api.ManifestPath))
	l.edit()
	second := l.Start(faultUpdate...)
	second.WaitFor("holds the lock")
	hold.Release()
	process.Wait().OK()
	second.Wait().Exits(1).Says("Run the command again")
	l.wantConsistent(1)

	t.Log("A killed run is named and mended, and its lock does not block")
	process, _ = l.startUntil(put(api.ChannelPath))
	process.Kill()
	l.Run("update", "cluster", "--detailed-exitcode").Exits(2).Says("Stranded: new nodes of ingress cannot", "nodes replaced", "sysctlParameters changed")
	l.Run(faultUpdate...).OK()
	l.wantConsistent(2)

	t.Log("Stock kOps takes the addon back, and can delete the cluster with our files in its store")
	l.Run("update", "cluster", "--detailed-exitcode").OK()
	l.Kops(append(faultUpdate, "--allow-kops-downgrade")...).OK()
	l.Run(faultUpdate...).Exits(1).Says("Stock kOps has overwritten", "NodePool/ingress: spec.disruption.budgets", "--accept-replacement")
	l.Kops("delete", "cluster", "--unregister", "--yes").OK()
	if keys := l.StateKeys(); len(keys) > 0 {
		t.Errorf("the state store still holds %q", keys)
	}
}
