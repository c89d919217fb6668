package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Forecasts holds a forecast for each group that loses nodes.
type Forecasts map[string]*Forecast

// Forecast is what becomes of the pods on a group's nodes. What is not known is left out.
type Forecast struct {
	// Nodes is how many go, and Moved how many pods must find another.
	Nodes int  `json:"nodes,omitempty"`
	Moved *int `json:"moved,omitempty"`
	// ByConsolidation says that no node must go, but that Karpenter may swap these for cheaper ones.
	ByConsolidation bool `json:"byConsolidation,omitempty"`
	// Headroom is set if no node goes, and the change is one of the group's headroom.
	Headroom *Headroom `json:"headroom,omitempty"`
	// Unschedulable pods would find no node, and Unknown ones cannot be judged.
	Unschedulable []Pods `json:"unschedulable,omitzero"`
	Unknown       []Pods `json:"unknown"`
	// Warnings are about pods that a drain loses or cannot evict.
	Warnings   []Pods   `json:"warnings,omitempty"`
	Launches   []Launch `json:"launches,omitzero"`
	HourlyCost *Cost    `json:"hourlyCost,omitempty"`
	// Notes say which prices are missing.
	Notes []string `json:"notes,omitempty"`

	// AwaitsRollingUpdate says that the nodes stay until one is run.
	AwaitsRollingUpdate bool `json:"-"`
}

// Pods are pods of one workload. An entry without an owner is about all of the group's pods.
type Pods struct {
	Namespace string `json:"namespace,omitempty"`
	Owner     string `json:"owner,omitempty"`
	Pods      int    `json:"pods,omitempty"`
	Reason    string `json:"reason"`
}

// Launch is some nodes that would be launched.
type Launch struct {
	// Forecast is set if they are another group's.
	Group        string `json:"group,omitempty"`
	InstanceType string `json:"instanceType"`
	CapacityType string `json:"capacityType"`
	// Zone is empty if the cloud chooses among several.
	Zone  string `json:"zone,omitempty"`
	Count int    `json:"count"`
}

// Cost is what a group's instances cost an hour. With spot, the cost after the change lies between After and AfterMax.
type Cost struct {
	Before   float64 `json:"before"`
	After    float64 `json:"after"`
	AfterMax float64 `json:"afterMax,omitempty"`
	Currency string  `json:"currency"`
	Source   string  `json:"source"`
	Date     string  `json:"date"`
}

// UnknownForecasts is the forecast for groups of which nothing could be found out.
func UnknownForecasts(cause error, groups ...string) Forecasts {
	result := Forecasts{}
	for _, name := range groups {
		result[name] = &Forecast{Unknown: []Pods{{Reason: cause.Error()}}}
	}
	return result
}

// Subject names the pods, as in "2 pods of Deployment shop/web".
func (p Pods) Subject() string {
	kind, name, _ := strings.Cut(p.Owner, "/")
	switch kind {
	case "":
		return "all pods"
	case "Pod":
		return "pod " + p.Namespace + "/" + name
	}
	return fmt.Sprintf("%s of %s %s/%s", words.Count(p.Pods, "pod"), kind, p.Namespace, name)
}

// Findings returns an error for each group whose pods would find no node, or that has no forecast at all. It is a warning
// if the group's nodes await a rolling update, unless the caller is rolling them.
func (r Forecasts) Findings(rolling bool) (refusals, warnings finding.List) {
	for _, name := range slices.Sorted(maps.Keys(r)) {
		g := r[name]
		cause, remedy := "", "Change the group or the workload"
		switch others := len(g.Unschedulable) - 1; {
		case g.Moved == nil:
			cause, remedy = "it is not known whether its pods would find a node: "+g.Unknown[0].Reason, "Mend that"
		case others > 0:
			cause = fmt.Sprintf("%s would find no node (the forecast lists %d more): %s", g.Unschedulable[0].Subject(), others, g.Unschedulable[0].Reason)
		case others == 0:
			cause = g.Unschedulable[0].Subject() + " would find no node: " + g.Unschedulable[0].Reason
		default:
			continue
		}
		if g.AwaitsRollingUpdate && !rolling {
			warnings.For(api.KindInstanceGroup, name).Warning("", "once its nodes are replaced, "+cause, "Until that is mended, rolling-update will refuse")
		} else {
			refusals.For(api.KindInstanceGroup, name).Error("", cause, remedy+", or pass --"+UnschedulableFlag)
		}
	}
	return refusals, warnings
}

// Made returns the forecasts less those that could not be made.
func (r Forecasts) Made() Forecasts {
	return lo.PickBy(r, func(_ string, f *Forecast) bool { return f.Moved != nil })
}

// maxListed is how many workloads of a kind the text names for a group. JSON has them all.
const maxListed = 20

// String is the forecast for people. It ends with an empty line, unless it is empty.
func (r Forecasts) String() string {
	if len(r) == 0 {
		return ""
	}
	var text strings.Builder
	var notes []string
	var date string
	text.WriteString("Forecast\n")
	for _, name := range slices.Sorted(maps.Keys(r)) {
		g := r[name]
		if g.Moved == nil {
			fmt.Fprintf(&text, "  %s: unknown: %s\n", name, g.Unknown[0].Reason)
			continue
		}
		fmt.Fprintf(&text, "  %s: %s\n", name, g.summary())
		for i, list := range [][]Pods{g.Unschedulable, g.Unknown, g.Warnings} {
			title := []string{"no node", "unknown", "warning"}[i]
			for _, p := range list[:min(len(list), maxListed)] {
				fmt.Fprintf(&text, "    %-9s %s: %s\n", title+":", p.Subject(), p.Reason)
			}
			if len(list) > maxListed {
				fmt.Fprintf(&text, "    %-9s %d more\n", title+":", len(list)-maxListed)
			}
		}
		for _, l := range g.Launches {
			fmt.Fprintf(&text, "    launches: %s\n", l)
		}
		if c := g.HourlyCost; c != nil {
			fmt.Fprintf(&text, "    cost:     %s\n", c)
			date = c.Date
		}
		notes = append(notes, g.Notes...)
	}
	if note := priceNote(date, notes); note != "" {
		fmt.Fprintf(&text, "  %s\n", note)
	}
	return text.String() + "\n"
}

// priceNote is one line: the date of the prices, or if there are none, the first reason. JSON has their source and every reason.
func priceNote(date string, missing []string) string {
	return lo.Ternary(date == "", lo.FirstOrEmpty(missing), "Prices are for instances alone, as of "+date+".")
}

func (g *Forecast) summary() string {
	if h := g.Headroom; h != nil && h.Room < h.Pods {
		return fmt.Sprintf("there would be room for only %d of its %s, as no further node that holds one can be launched", h.Room, words.Count(h.Pods, "spare pod"))
	} else if h != nil {
		more := lo.SumBy(g.Launches, func(l Launch) int { return l.Count })
		return fmt.Sprintf("room for %s takes %s", words.Count(h.Pods, "spare pod"), lo.Ternary(more == 0, "no further node", words.Count(more, "more node")))
	}
	if g.ByConsolidation {
		return fmt.Sprintf("consolidation may swap %s for cheaper ones, and move %s", words.Count(g.Nodes, "node"), words.Count(*g.Moved, "pod"))
	}
	total := func(list []Pods) int { return lo.SumBy(list, func(p Pods) int { return p.Pods }) }
	text := fmt.Sprintf("%s to drain, %s to move", words.Count(g.Nodes, "node"), words.Count(*g.Moved, "pod"))
	if n := total(g.Unschedulable); n > 0 {
		text += fmt.Sprintf(", %d would find no node", n)
	}
	if n := total(g.Unknown); n > 0 {
		text += fmt.Sprintf(", %d cannot be judged", n)
	}
	if *g.Moved > 0 && len(g.Unschedulable)+len(g.Unknown) == 0 {
		text += ", all would find a node"
	}
	return text
}

func (l Launch) String() string {
	text := fmt.Sprintf("%d x %s (%s)", l.Count, l.InstanceType, strings.TrimSuffix(l.CapacityType+", "+l.Zone, ", "))
	if l.Group != "" {
		text += " in " + l.Group
	}
	return text
}

func (c *Cost) String() string {
	after := fmt.Sprintf("%.3f", c.After)
	if c.AfterMax > 0 {
		after = fmt.Sprintf("between %s and %.3f", after, c.AfterMax)
	}
	return fmt.Sprintf("%.3f %s an hour now, %s after", c.Before, c.Currency, after)
}
