package ops

import (
	"fmt"
	"strings"
	"testing"
)

func TestACommentKeepsTextAsText(t *testing.T) {
	const text = "a|b </details> @team #1 [x](http://y) *z* `q`\n# ```` end"
	comment := Comment{Title: text, Verdict: text, Findings: []string{text}, Report: text, Plan: &Plan{
		Groups: []GroupPlan{{Name: "web", Action: ActionUpdate, Reasons: []string{text}, Changes: []Change{{Object: "NodePool/web", Path: "a", Kind: Added, New: "```"}}}},
	}}.Markdown()

	const escaped = "a&#124;b &#60;/details&#62; @&#8288;team #&#8288;1 &#91;x&#93;(http:&#8288;//y) &#42;z&#42; &#96;q&#96; #&#8288; &#96;&#96;&#96;&#96; end"
	const fence = "``````"
	for _, want := range []string{
		"### " + escaped + "\n\n**" + escaped + "**\n\n| Group | Action | Nodes | Cause |\n|---|---|---|---|\n| web | changed in place |  | " + escaped + " |\n\n- " + escaped + "\n",
		"<details><summary>Group web</summary>\n\n" + fence + "diff\n  NodePool/web\n+    a: \"```\"\n" + fence + "\n\n</details>\n",
		fence + "diff\n" + text + "\n" + fence + "\n",
	} {
		if !strings.Contains(comment, want) {
			t.Errorf("want\n%s\nin\n%s", want, comment)
		}
	}
}

func TestACommentFitsGitHub(t *testing.T) {
	p := &Plan{}
	for i := range 2000 {
		p.Groups = append(p.Groups, GroupPlan{
			Name: fmt.Sprint("group-", i), Action: ActionUpdate, Reasons: []string{"maxSize changed"},
			Changes: []Change{{Object: "NodePool/a", Path: "spec.limits", Kind: Added, New: strings.Repeat("é", i%300)}},
		})
	}
	p.Groups[1999].Action, p.Groups[1999].ReplacesNodes = ActionReplace, true
	comment := Comment{Verdict: "Plan", Plan: p, Findings: []string{"warning: a"}, Report: strings.Repeat("line\n", 20_000)}.Markdown()
	if len(comment) > commentLimit || len(comment) < commentLimit*9/10 || !strings.HasSuffix(comment, cutShort) {
		t.Errorf("%d bytes, which end in %q", len(comment), comment[len(comment)-200:])
	}
	if !strings.Contains(comment, "|---|\n| group-1999 | **nodes replaced** |") || !strings.Contains(comment, "\n- warning: a\n") {
		t.Error("the group that loses nodes is not first, or the finding is lost")
	}
	if folds := strings.Count(comment, "<details>"); folds == 0 || folds != strings.Count(comment, "</details>") || strings.Count(comment, "\n```") != 2*folds {
		t.Error("a block is left open")
	}
}
