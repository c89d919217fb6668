package published

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/kubemanifest"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// The user data is hashed, so a line break that only one of the two parsers sees would replace nodes.
func TestChannelsReadsAScriptAsWeDo(t *testing.T) {
	for _, script := range []string{"a\nb", "a\nb\n", "a\nb\n\n", "a\n---\nb\n", "a\r\nb\r\n"} {
		script = "NodeupConfigHash: x\n" + script
		class := testObject("EC2NodeClass", "web", "web", map[string]any{"userData": script})
		data := must(addon.MarshalObjects([]*unstructured.Unstructured{class, testObject(api.KindNodePool, "web", "web", nil)}))(t)
		theirs := &Group{NodeClass: must(kubemanifest.LoadObjectsFrom(data))(t)[0].ToUnstructured()}
		if ours := must(ParseManifest(data))(t).Groups["web"]; ours.Script() != script || theirs.Script() != script {
			t.Errorf("%q: we read %q, and channels %q", script, ours.Script(), theirs.Script())
		}
	}
}
