package ops

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/diff"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

const (
	// maxUnchangedRows is the number of unchanged groups above which they are only counted.
	maxUnchangedRows = 5
	// A brief plan has this many diffs, of this many changes each.
	briefDiffs, briefChanges = 5, 10
)

// ANSI colour codes.
const (
	plain  = ""
	bold   = "1"
	red    = "31"
	green  = "32"
	yellow = "33"
)

type printer struct {
	strings.Builder
	Style
}

// Print writes the plan in full.
func (p *Plan) Print(out io.Writer, color bool) error {
	_, err := io.WriteString(out, p.Text(Style{Color: color, Details: true}))
	return err
}

func (p *Plan) String() string { return p.Text(Style{Details: true}) }

// Text returns the table, what needs attention, and the field diff. Without details, the plan of one group fits on a screen.
func (p *Plan) Text(style Style) string {
	w := &printer{Style: style}
	w.table(p.Groups)
	w.warnings(p)
	w.WriteString(p.Forecasts().String())
	diffs := p.diffs()
	for i, d := range diffs {
		if !w.Details && i == briefDiffs {
			w.line(plain, "(%s, which --details shows)\n", words.Count(len(diffs)-i, "more diff"))
			break
		}
		w.line(bold, "%s", d.title)
		w.diff(d.changes)
		w.line(plain, "")
	}
	return w.String()
}

func (w *printer) line(color, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if w.Color && color != plain {
		text = "\x1b[" + color + "m" + text + "\x1b[0m"
	}
	w.WriteString(text + "\n")
}

// titled is the diff of a group, or of the controller.
type titled struct {
	title   string
	changes []Change
}

func (p *Plan) diffs() []titled {
	var all []titled
	for _, g := range p.Groups {
		all = append(all, titled{"Group " + g.Name, g.Changes})
	}
	all = append(all, titled{"Karpenter controller", p.Controller})
	return slices.DeleteFunc(all, func(d titled) bool { return len(d.changes) == 0 })
}

// rows returns the groups that get a row, and the number of the others.
func rows(groups []GroupPlan, maxUnchanged int) (listed []GroupPlan, unchanged int) {
	listed = slices.DeleteFunc(slices.Clone(groups), func(g GroupPlan) bool { return g.Action == ActionNone })
	if unchanged = len(groups) - len(listed); unchanged <= maxUnchanged {
		return groups, 0
	}
	return listed, unchanged
}

func (w *printer) table(groups []GroupPlan) {
	if len(groups) == 0 {
		return
	}
	listed, unchanged := rows(groups, maxUnchangedRows)

	// Colour codes would count towards the width of a cell, so whole lines are coloured once they are aligned.
	cells, colors := [][]string{{"GROUP", "ACTION", "NODES", "CAUSE"}}, []string{bold}
	for _, g := range listed {
		action, color := g.describe()
		cells, colors = append(cells, []string{g.Name, action, cmp.Or(g.nodes(), "-"), strings.Join(g.Reasons, "; ")}), append(colors, color)
	}
	for i, line := range strings.SplitN(strings.TrimSuffix(words.Table(cells), "\n"), "\n", len(colors)) {
		w.line(colors[i], "%s", strings.TrimRight(line, " "))
	}
	if unchanged > 0 {
		w.line(plain, "(%d groups are unchanged)", unchanged)
	}
	w.line(plain, "")
}

func (g GroupPlan) describe() (action, color string) {
	switch {
	case g.Action == ActionDelete && g.ReplacesNodes:
		return "pool deleted, nodes replaced", red
	case g.Action == ActionDelete:
		return "pool deleted", red
	case g.Action == ActionReplace && len(g.Pools) > 0 && lo.EveryBy(g.Pools, func(pool PoolPlan) bool { return pool.Held }):
		return "nodes replaced later", yellow
	case g.Action == ActionReplace:
		return "nodes replaced", red
	case g.RemovesNodes:
		return "nodes removed", red
	case g.Action == ActionUpdate:
		return "changed in place", yellow
	case g.Action == ActionCreate:
		return "created", green
	}
	return "unchanged", plain
}

func (g GroupPlan) nodes() string {
	var texts []string
	for _, pool := range g.Pools {
		text := pool.describe()
		if text != "" && (len(g.Pools) > 1 || pool.Name != g.Name) {
			text = pool.Name + ": " + text
		}
		if text != "" {
			texts = append(texts, text)
		}
	}
	if g.NodesRemoved != nil && g.Action != ActionDelete {
		texts = append(texts, fmt.Sprintf("%d removed", *g.NodesRemoved))
	}
	return strings.Join(texts, "; ")
}

func (p PoolPlan) describe() string {
	held := "held until rolling-update"
	if p.Paused {
		held = "paused"
	}
	switch {
	case p.Nodes == nil && p.Held:
		return held
	case p.Nodes == nil:
		return ""
	case *p.Nodes == 0:
		return "none running"
	case p.Deleted:
		return fmt.Sprintf("%d, drained all at once", *p.Nodes)
	}
	pace := fmt.Sprintf("%d at a time", *p.AtOnce)
	if p.Held {
		pace = held
	} else if *p.AtOnce == 0 {
		pace = "waiting for a budget or for room under maxSize"
	}
	return fmt.Sprintf("%d of %d, %s", *p.Replaced, *p.Nodes, pace)
}

func (w *printer) warnings(p *Plan) {
	start := w.Len()
	var cannotJoin []string
	for _, g := range p.Groups {
		if g.CannotJoin {
			cannotJoin = append(cannotJoin, g.Name)
		}
	}
	if len(cannotJoin) > 0 {
		w.line(red, "Stranded: new nodes of %s cannot join, since an update was cut short. Updating these groups mends that.", strings.Join(cannotJoin, ", "))
	}
	if len(p.Overwritten) > 0 {
		w.line(red, "Stock kOps has overwritten the addon since kops-karpenter last published it. Lost:")
	}
	for _, loss := range p.Overwritten {
		what := cmp.Or(strings.Join(loss.Fields, ", "), "our changes to it")
		if loss.Removed {
			what = "the whole object"
		}
		w.line(plain, "  %s: %s", loss.Object, what)
	}
	if groups := p.replacedBy("canary"); len(groups) > 0 {
		w.line(plain, "The update first tries every workload of %s on new nodes, and goes back if one fails there.", words.Brief(groups, ", "))
	}
	if groups := p.replacedBy("drift"); len(groups) > 0 {
		w.line(plain, "Under rollout: drift, Karpenter replaces the nodes of %s even if pods crash on the new ones.", words.Brief(groups, ", "))
	}
	for _, note := range p.Notes {
		w.line(plain, "%s", note)
	}
	if w.Len() > start {
		w.line(plain, "")
	}
}

func (w *printer) diff(changes []Change) {
	object := ""
	for i, c := range changes {
		if !w.Details && i == briefChanges {
			w.line(plain, "  (%s, which --details shows)", words.Count(len(changes)-i, "more change"))
			return
		}
		sign, color, value := "~", yellow, words.JSON(c.Old)+" -> "+words.JSON(c.New)
		switch c.Kind {
		case Added:
			sign, color, value = "+", green, words.JSON(c.New)
		case Removed:
			sign, color, value = "-", red, words.JSON(c.Old)
		}
		before, _ := c.Old.(string)
		after, _ := c.New.(string)
		switch {
		case c.Hidden:
			value = fieldpath.Hidden
		case strings.Contains(before+after, "\n"):
			value = strings.NewReplacer("\n", "\n        ", "\r", "").Replace("\n" + strings.TrimSuffix(diff.FormatDiff(before, after), "\n"))
		}
		if c.Path == "" {
			w.line(color, "  %s %s", sign, c.Object)
			continue
		}
		if c.Object != object {
			object = c.Object
			w.line(plain, "  %s", object)
		}
		w.line(color, "    %s %s: %s", sign, c.Path, value)
	}
}

// replacedBy names the groups with that rollout whose running nodes go without a rolling update.
func (p *Plan) replacedBy(rollout string) []string {
	return lo.FilterMap(p.Groups, func(g GroupPlan, _ int) (string, bool) {
		return g.Name, g.Rollout == rollout && slices.ContainsFunc(g.Pools, func(pool PoolPlan) bool { return pool.ReplacesRunning() && !pool.Held })
	})
}
