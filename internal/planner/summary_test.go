package planner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestSummary(t *testing.T) {
	static := func(replicas int, edits ...string) Side {
		return side(t, awsClass+pool, append(edits, "  limits:", fmt.Sprintf("  replicas: %d\n  limits:", replicas))...)
	}
	running := func(n int) *Live {
		live := &Live{}
		for range n {
			live.Claims = append(live.Claims, claim("web", "m5.large", "a"))
		}
		return live
	}
	nothing := Side{Manifest: &published.Manifest{}}
	spot := &ops.Forecast{Moved: new(4), Unschedulable: []ops.Pods{{Pods: 1}}, HourlyCost: &ops.Cost{Before: 2, After: 1, AfterMax: 3, Currency: "USD"}}
	for name, c := range map[string]struct {
		in       Input
		forecast *ops.Forecast
		want     string
		removes  bool
	}{
		"nothing":          {in: Input{Old: static(3), New: static(3)}},
		"new":              {in: Input{Old: nothing, New: static(3)}, want: "1 group to create, no Karpenter node to replace"},
		"larger":           {in: Input{Old: static(3), New: static(4)}, want: "1 group to change, no Karpenter node to replace"},
		"smaller":          {in: Input{Old: static(3), New: static(1)}, want: "1 group to change, 2 nodes to remove", removes: true},
		"smaller, short":   {in: Input{Old: static(3), New: static(1), Live: running(2)}, want: "1 group to change, 1 node to remove", removes: true},
		"smaller, shorter": {in: Input{Old: static(3), New: static(1), Live: running(1)}, want: "1 group to change, no Karpenter node to replace"},
		"deleted, unseen":  {in: Input{Old: static(3), New: nothing}, want: "1 group to delete, an unknown number of nodes to remove", removes: true},
		"deleted, empty":   {in: Input{Old: static(3), New: nothing, Live: running(0)}, want: "1 group to delete, no Karpenter node to replace"},
		"replaced": {
			in: Input{Old: static(2), New: static(2, "tier: web", "tier: api"), Live: running(2)}, forecast: spot,
			want: "1 group to change, 2 nodes to replace, 4 pods to move, 1 pod without a node, -1.000 to +1.000 USD an hour",
		},
	} {
		p := compute(t, c.in)
		p.Groups[0].Forecast = c.forecast
		if got := strings.Join(p.Summary(), ", "); got != c.want || p.Groups[0].RemovesNodes != c.removes {
			t.Errorf("%s: got %q and removesNodes %t, want %q", name, got, p.Groups[0].RemovesNodes, c.want)
		}
	}
}
