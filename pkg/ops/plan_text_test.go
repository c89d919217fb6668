package ops

import (
	"fmt"
	"strings"
	"testing"
)

func TestABriefPlanSaysWhatItLeavesOut(t *testing.T) {
	p := &Plan{}
	for i := range briefDiffs + 2 {
		g := GroupPlan{Name: fmt.Sprint("g", i), Action: ActionUpdate}
		for j := range briefChanges + 1 {
			g.Changes = append(g.Changes, Change{Object: "NodePool/a", Path: fmt.Sprint("field", j), Kind: Added, New: j})
		}
		p.Groups = append(p.Groups, g)
	}
	var whole strings.Builder
	if brief := p.Text(Style{}); strings.Count(brief, "(1 more change, which") != briefDiffs || !strings.Contains(brief, "(2 more diffs, which") {
		t.Error(brief)
	}
	if err := p.Print(&whole, false); err != nil || strings.Count(whole.String(), "+ field") != (briefDiffs+2)*(briefChanges+1) {
		t.Errorf("%v:\n%s", err, &whole)
	}
}
