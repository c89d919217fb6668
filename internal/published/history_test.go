package published

import (
	"testing"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestHistoryKeepsTheLastEntries(t *testing.T) {
	var h History
	for range 2*maxEntries + 1 {
		h.Add(ops.HistoryEntry{Groups: []ops.Rollout{{Group: "web"}}})
	}
	if len(h.Entries) != maxEntries || h.Entries[0].ID != maxEntries+2 || h.Of(1, "web").Group != "" || h.Of(2*maxEntries+1, "web").Group != "web" {
		t.Errorf("it has %d entries, from %d", len(h.Entries), h.Entries[0].ID)
	}
}
