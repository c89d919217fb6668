package integration

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestChangesDuringAHibernationKeepTheVersionThatRan(t *testing.T) {
	w := startStored(t, "aws")
	base, good := must(w.Clientset.ConfigBaseFor(w.Cluster)), w.files()[api.ConfigPath("ingress")]
	ran := []published.Workload{{Name: "Deployment shop/web"}}
	lock := must(published.AcquireLock(t.Context(), base, w.Cluster))
	must(0, lock.EditPools(t.Context(), func(pool *unstructured.Unstructured) {
		published.SetHibernation(pool, &ops.Hibernation{})
	}, func(h *published.History) {
		h.Slept = map[string]published.Sleep{"ingress": {Entry: h.NextID(), Ran: ran}}
		h.Add(ops.HistoryEntry{Action: ops.HistoryHibernate})
	}))
	lock.Release()

	w.claims = []karpv1.NodeClaim{}
	for _, value := range []string{"1", "2"} {
		w.store(swappiness(value))
		if notes := must(update.Apply(t.Context(), w.request(stock.TargetDirect))).Plan.Notes; !strings.Contains(strings.Join(notes, " "), `The change to ingress is tried by "wake cluster"`) {
			t.Errorf("the notes are %q", notes)
		}
	}
	earlier, history := must(published.ReadEarlier(t.Context(), base, "ingress"))["ingress"], must(published.ReadHistory(t.Context(), base))
	if earlier.Config != good {
		t.Error("the way back leads to a version that no node has run")
	}
	if !slices.Equal(earlier.Ran, ran) || earlier.Update != history.NextID()-1 || history.Slept["ingress"].Untried != earlier.Update || history.Slept["general"].Untried != 0 {
		t.Errorf("update %d is to be judged by %v, and the history has %+v", earlier.Update, earlier.Ran, history.Slept)
	}

	added := w.group("general").DeepCopy()
	added.Name = "batch"
	request := w.request(stock.TargetDryRun)
	request.InstanceGroups = append(w.InstanceGroups, added)
	if notes := must(update.Apply(t.Context(), request)).Plan.Notes; !strings.Contains(strings.Join(notes, " "), "New groups start awake, so batch may launch nodes") {
		t.Errorf("the notes are %q", notes)
	}
}
