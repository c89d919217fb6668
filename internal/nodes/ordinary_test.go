package nodes

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestMaxNodesSpansTheZonesOfAnOrdinaryGroup(t *testing.T) {
	spec := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: "nodes"}}
	zone := func() *cloudinstances.CloudInstanceGroup {
		return &cloudinstances.CloudInstanceGroup{InstanceGroup: spec, NeedUpdate: []*cloudinstances.CloudInstance{{}, {}}, Ready: []*cloudinstances.CloudInstance{{}}}
	}
	for force, want := range map[bool]string{false: "2 1 1", true: "3 0 3"} {
		groups, left := map[string]*cloudinstances.CloudInstanceGroup{"a": zone(), "b": zone()}, map[string]int{}
		limitGroups(groups, &ops.RollOptions{MaxNodes: 3, Force: force}, left)
		if got := fmt.Sprint(len(groups["a"].NeedUpdate), len(groups["b"].NeedUpdate), left["nodes"]); got != want {
			t.Errorf("with force %t, the zones replace and leave %s, want %s", force, got, want)
		}
	}
}
