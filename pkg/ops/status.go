package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/samber/lo"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Status is a cluster at a glance.
//
//promise:json status
type Status struct {
	Groups []GroupStatus `json:"groups"`
	Total  GroupStatus   `json:"total"`
	// Prices is left out if no group has a cost.
	Prices *Prices `json:"prices,omitempty"`
	// Rollouts holds the groups whose nodes are being replaced, or are held for that.
	Rollouts []RolloutStatus `json:"rollouts,omitempty"`
	// Attention holds what an operator should look into, and Notes why a figure is missing.
	Attention []string `json:"attention"`
	Notes     []string `json:"notes,omitempty"`
}

// String is the status for people, at most 100 columns wide.
func (s *Status) String() string {
	var text strings.Builder
	rows := [][]string{{"GROUP", "READY", "STALE", "PAUSED", "CPU REQUESTS", "MEMORY REQUESTS"}}
	if s.Prices != nil {
		rows[0] = append(rows[0], s.Prices.Currency+"/HOUR")
	}
	for _, row := range append(slices.Clip(s.Groups), s.Total) {
		name, paused := cmp.Or(row.Name, "TOTAL"), "-"
		if len(name) > nameWidth {
			name = name[:nameWidth/2-1] + ".." + name[len(name)-nameWidth/2+1:]
		}
		if row.Paused && row.Name != "" {
			paused = "yes"
		}
		cells := []string{name, fmt.Sprintf("%d/%d", row.Ready, row.Desired), strconv.Itoa(row.Stale), paused, row.CPU.describe(""), row.Memory.describe("Gi")}
		if row.HourlyCost != nil {
			cells = append(cells, fmt.Sprintf("%.3f", *row.HourlyCost))
		} else if s.Prices != nil {
			cells = append(cells, "?")
		}
		rows = append(rows, cells)
	}
	text.WriteString(words.Table(rows))

	list := func(title string, lines []string) {
		fmt.Fprintf(&text, "\n%s:\n", title)
		for _, line := range lines {
			// A command gets a line of its own, so that it can be copied.
			sentence, command, found := strings.Cut(line, ": kops-karpenter ")
			if line = wordwrap.WrapString(sentence, screenWidth-2); found {
				line += ":\n  kops-karpenter " + command
			}
			fmt.Fprintf(&text, "- %s\n", strings.ReplaceAll(line, "\n", "\n  "))
		}
	}
	sections := map[string][]string{"Rollouts": lo.Map(s.Rollouts, func(r RolloutStatus, _ int) string { return r.String() })}
	for _, g := range s.Groups {
		if g.Hibernation != nil {
			sections["Hibernation"] = append(sections["Hibernation"], fmt.Sprintf(`%s was %s. "wake cluster" brings it back.`, g.Name, g.Hibernation))
		} else if g.Headroom != nil {
			sections["Headroom"] = append(sections["Headroom"], fmt.Sprintf("%s has room for %d of its %s.", g.Name, g.Headroom.Room, words.Count(g.Headroom.Pods, "spare pod")))
		}
	}
	for _, title := range []string{"Hibernation", "Headroom", "Rollouts"} {
		if len(sections[title]) > 0 {
			list(title, sections[title])
		}
	}
	if len(s.Attention) == 0 {
		text.WriteString("\nNothing needs attention.\n")
	} else {
		list("Needs attention", s.Attention[:min(len(s.Attention), maxAttention)])
	}
	if more := len(s.Attention) - maxAttention; more > 0 {
		fmt.Fprintf(&text, "- And %d more, which \"status -o yaml\" lists.\n", more)
	}
	if note := priceNote(fi.ValueOf(s.Prices).Date, s.Notes); note != "" {
		fmt.Fprintf(&text, "\n%s\n", wordwrap.WrapString(note, screenWidth))
	}
	return text.String()
}

// Headroom is how many spare pods a group is to have room for, and for how many it has.
type Headroom struct {
	Pods int `json:"pods"`
	Room int `json:"room"`
}

// Prices says what the costs are in, and where they come from.
type Prices struct {
	Currency string `json:"currency"`
	Source   string `json:"source"`
	Date     string `json:"date"`
}

// GroupStatus is one group's nodes.
type GroupStatus struct {
	Name    string `json:"name,omitempty"`
	Ready   int    `json:"ready"`
	Desired int    `json:"desired"`
	Stale   int    `json:"stale"`
	Paused  bool   `json:"paused"`
	// Hibernation and Headroom are left out of a group that has none.
	Hibernation *Hibernation `json:"hibernation,omitempty"`
	Headroom    *Headroom    `json:"headroom,omitempty"`
	// CPU is in cores, and Memory in GiB.
	CPU        Usage    `json:"cpu"`
	Memory     Usage    `json:"memory"`
	HourlyCost *float64 `json:"hourlyCost,omitempty"`
}

// Usage is how much the pods request of what the nodes have for them.
type Usage struct {
	Requested   float64 `json:"requested"`
	Allocatable float64 `json:"allocatable"`
}

func (u Usage) describe(unit string) string {
	if u.Allocatable == 0 {
		return "-"
	}
	whole := fmt.Sprintf("%.0f", u.Allocatable)
	if u.Allocatable < 10 {
		whole = fmt.Sprintf("%.2g", u.Allocatable)
	}
	return fmt.Sprintf("%.0f%% of %s%s", 100*u.Requested/u.Allocatable, whole, unit)
}

const (
	screenWidth = 100
	// nameWidth is what the other columns leave of the screen.
	nameWidth = 24
	// maxAttention is how many of the things that need attention the text names. JSON has them all.
	maxAttention = 10
)
