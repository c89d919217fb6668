package published

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

func TestReadPoolsFindsEachPoolAndNothingElse(t *testing.T) {
	pools := []*unstructured.Unstructured{testObject(api.KindNodePool, "web", "web", nil), testObject(api.KindNodePool, "web-burst", "web", nil)}
	class := testObject("EC2NodeClass", "web", "web", map[string]any{"userData": "a\n---\nkind: NodePool\n"})
	data := must(addon.MarshalObjects([]*unstructured.Unstructured{testObject("Deployment", "karpenter", "", nil), pools[0], class, pools[1]}))(t)
	base := newBucket(Files{api.ManifestPath: data}).base()

	want := &Manifest{Groups: map[string]*Group{"web": {Name: "web", NodePools: must(ReadManifest(t.Context(), base))(t).Groups["web"].NodePools}}}
	if diff := cmp.Diff(want, must(ReadPools(t.Context(), base))(t)); diff != "" {
		t.Error(diff)
	}
}
