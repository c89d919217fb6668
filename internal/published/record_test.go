package published

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestRecordTellsWhatStockOverwrote(t *testing.T) {
	build := func(owner string, replicas int64, class, pool map[string]any, more ...*unstructured.Unstructured) *Manifest {
		objects := append(more,
			testObject("Deployment", "karpenter", "", map[string]any{"replicas": replicas}),
			testObject("EC2NodeClass", "web", owner, class), testObject(api.KindNodePool, "web", owner, pool))
		return must(ParseManifest(must(addon.MarshalObjects(objects))(t)))(t)
	}
	ours := build("web", 2,
		map[string]any{"userData": "token=hunter2", "amiFamily": "Custom"},
		map[string]any{"replicas": int64(1), "disruption": map[string]any{"consolidateAfter": "1m"}},
		testObject(api.KindNodePool, "web-burst", "web", nil), testObject(api.KindNodePool, "deleted", "deleted", nil))
	stocks := build("", 1, map[string]any{"userData": "", "amiFamily": "Custom"}, map[string]any{"replicas": int64(1)})

	data := must(NewRecord(ours).Bytes())(t)
	if strings.Contains(string(data), "hunter2") {
		t.Error("the record holds user data")
	}
	record, groups := must(parseRecord(data))(t), map[string]bool{"web": true}
	if lost := record.Overwritten(ours, groups); lost != nil {
		t.Errorf("our own manifest has lost %v", lost)
	}
	if lost := NewRecord(stocks).Overwritten(stocks, groups); lost != nil {
		t.Errorf("a group that a partial update copied has lost %v", lost)
	}
	want := []ops.Loss{
		{Group: "web", Object: "EC2NodeClass/web", Fields: []string{"spec.userData"}},
		{Group: "web", Object: "NodePool/web", Fields: []string{"spec.disruption.consolidateAfter"}},
		{Group: "web", Object: "NodePool/web-burst", Removed: true},
		{Object: "Deployment/karpenter"},
	}
	if diff := cmp.Diff(want, record.Overwritten(stocks, groups)); diff != "" {
		t.Error(diff)
	}
}

func TestRecordVersions(t *testing.T) {
	if _, err := parseRecord(fmt.Appendf(nil, `{"version": %d, "groups": []}`, recordVersion+1)); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("a later version: got %v", err)
	}
	if record, err := parseRecord([]byte("{")); record != nil || err != nil {
		t.Errorf("a damaged record: got %v, %v", record, err)
	}
}
