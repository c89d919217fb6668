package ops

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Summary returns the totals of a plan, as the parts of one sentence. A plan that changes nothing has none.
func (p *Plan) Summary() []string {
	if p == nil || !p.HasChanges() {
		return nil
	}
	actions := map[Action]int{}
	var replaced, removed total
	for _, g := range p.Groups {
		action := g.Action
		if action == ActionReplace || action == ActionDelete && !g.Gone {
			action = ActionUpdate
		}
		actions[action]++
		for _, pool := range g.Pools {
			if !pool.Deleted {
				replaced.add(pool.Replaced)
			}
		}
		if g.RemovesNodes {
			removed.add(g.NodesRemoved)
		}
	}
	var parts []string
	for i, action := range []Action{ActionCreate, ActionUpdate, ActionDelete} {
		if n := actions[action]; n > 0 {
			parts = append(parts, words.Count(n, "group")+" to "+[]string{"create", "change", "delete"}[i])
		}
	}
	if len(p.Controller) > 0 {
		parts = append(parts, "Karpenter's controller to change")
	}
	parts = append(parts, replaced.of("node", "to replace"), removed.of("node", "to remove"))
	if replaced == (total{}) && removed == (total{}) {
		parts = append(parts, "no Karpenter node to replace")
	}
	return slices.DeleteFunc(append(parts, forecastTotals(p)...), func(part string) bool { return part == "" })
}

func forecastTotals(p *Plan) []string {
	var (
		moved, unschedulable total
		least, most          float64
		currency             string
		priced               = true
	)
	for _, g := range p.Groups {
		f := g.Forecast
		if f == nil {
			continue
		}
		moved.add(f.Moved)
		for _, pods := range f.Unschedulable {
			unschedulable.add(&pods.Pods)
		}
		if priced = priced && f.HourlyCost != nil; priced {
			c := f.HourlyCost
			least, most, currency = least+c.After-c.Before, most+cmp.Or(c.AfterMax, c.After)-c.Before, c.Currency
		}
	}
	parts := []string{moved.of("pod", "to move"), unschedulable.of("pod", "without a node")}
	if !priced || currency == "" {
		return parts
	}
	cost := fmt.Sprintf("%+.3f", least)
	if most > least {
		cost += fmt.Sprintf(" to %+.3f", most)
	} else if math.Abs(least) < 0.0005 {
		return append(parts, "the same cost")
	}
	return append(parts, cost+" "+currency+" an hour")
}

// total adds up counts of which some may not be known.
type total struct {
	n       int
	partial bool
}

func (t *total) add(n *int) { t.n, t.partial = t.n+fi.ValueOf(n), t.partial || n == nil }

func (t total) of(noun, what string) string {
	switch {
	case t.partial && t.n > 0:
		return fmt.Sprintf("at least %s %s", words.Count(t.n, noun), what)
	case t.partial:
		return fmt.Sprintf("an unknown number of %ss %s", noun, what)
	case t.n > 0:
		return words.Count(t.n, noun) + " " + what
	}
	return ""
}
