package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// PodExplanation says where a pod, or a workload's pods, would run.
//
//promise:json explain pod
type PodExplanation struct {
	Namespace string `json:"namespace"`
	// Name has the kind too, as in Pod/web-0 or Deployment/web.
	Name string `json:"name"`
	// Schedulable says that every replica has a place. It is left out if that cannot be judged.
	Schedulable *bool `json:"schedulable,omitempty"`
	// Reason says why not, or why it cannot be judged.
	Reason string `json:"reason,omitempty"`
	// Node is the one that a live pod runs on.
	Node string `json:"node,omitempty"`
	// Places are where the pods that have no node would run.
	Places []Place `json:"places,omitempty"`
	// Groups says for each group whether it could take one pod.
	Groups []GroupFit `json:"groups"`
}

// String is the explanation for people.
func (e *PodExplanation) String() string {
	var text strings.Builder
	kind, name, _ := strings.Cut(e.Name, "/")
	fmt.Fprintf(&text, "%s %s/%s ", kind, e.Namespace, name)
	switch {
	case e.Node != "":
		fmt.Fprintf(&text, "runs on node %s. If it had to move:\n", e.Node)
	case e.Schedulable == nil:
		fmt.Fprintf(&text, "cannot be judged: %s.\n", e.Reason)
	case *e.Schedulable:
		text.WriteString("can run.\n")
	default:
		fmt.Fprintf(&text, "cannot run: %s.\n", e.Reason)
	}
	for _, place := range e.Places[:min(len(e.Places), maxListed)] {
		fmt.Fprintf(&text, "  %s on %s (%s) of %s\n", words.Count(place.Pods, "pod"), cmp.Or(place.Node, "a new node"), place.InstanceType, cmp.Or(place.Group, "no group"))
	}
	if len(e.Places) > maxListed {
		fmt.Fprintf(&text, "  and on %d more nodes\n", len(e.Places)-maxListed)
	}
	rows := [][]string{{"GROUP", "FITS", "REASON"}}
	for _, g := range e.Groups {
		fits := "unknown"
		if g.Fits != nil {
			fits = map[bool]string{true: "yes", false: "no"}[*g.Fits]
		}
		rows = append(rows, []string{g.Name, fits, g.Reason + lo.Ternary(g.Field == "", "", " ("+g.Field+")")})
	}
	return text.String() + "\n" + words.Table(rows)
}

// Place is a node that would take pods. One that has yet to be launched has no name.
type Place struct {
	Group        string `json:"group"`
	Node         string `json:"node,omitempty"`
	InstanceType string `json:"instanceType"`
	Pods         int    `json:"pods"`
}

// GroupFit says whether a group could take a pod. Fits is left out if that cannot be judged.
type GroupFit struct {
	Name   string `json:"name"`
	Fits   *bool  `json:"fits,omitempty"`
	Reason string `json:"reason"`
	// Field is the group's field that rules the pod out.
	Field string `json:"field,omitempty"`
}

// NodeExplanation says why a node is there.
//
//promise:json explain node
type NodeExplanation struct {
	Node         string `json:"node"`
	Group        string `json:"group"`
	NodeClaim    string `json:"nodeClaim,omitempty"`
	InstanceType string `json:"instanceType,omitempty"`
	CapacityType string `json:"capacityType,omitempty"`
	Zone         string `json:"zone,omitempty"`
	// Launched says when and why, and Notes what is about to happen to it.
	Launched string    `json:"launched"`
	Notes    []string  `json:"notes,omitempty"`
	Blockers []Blocker `json:"blockers"`
}

// String is the explanation for people.
func (e *NodeExplanation) String() string {
	var text strings.Builder
	details := predicates.Filter([]string{e.InstanceType, e.CapacityType, e.Zone}, func(s string) bool { return s != "" })
	fmt.Fprintf(&text, "Node %s (%s) belongs to %s.\n", e.Node, strings.Join(details, ", "), cmp.Or(e.Group, "no group"))
	for _, line := range append([]string{e.Launched}, e.Notes...) {
		fmt.Fprintln(&text, line)
	}
	for i, what := range []string{Consolidation, Replacement} {
		done := []string{"consolidated", "replaced"}[i]
		blockers := predicates.Filter(e.Blockers, func(b Blocker) bool { return slices.Contains(b.Blocks, what) })
		if len(blockers) == 0 {
			fmt.Fprintf(&text, "\nNothing keeps it from being %s.\n", done)
			continue
		}
		fmt.Fprintf(&text, "\nWhat keeps it from being %s:\n", done)
		for _, b := range blockers {
			fmt.Fprintf(&text, "  %s %s: %s\n", b.Kind, strings.TrimPrefix(b.Namespace+"/"+b.Name, "/"), b.Reason)
		}
	}
	return text.String()
}

// Blocker is an object that keeps Karpenter from taking a node away.
type Blocker struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Reason    string `json:"reason"`
	// Blocks holds "consolidation", "replacement" or both.
	Blocks []string `json:"blocks"`
}

// Workload is a manifest that makes pods.
type Workload struct {
	Kind, Namespace, Name string
	Replicas              int
	Template              corev1.PodTemplateSpec
}

// What a Blocker can block.
const (
	Consolidation = "consolidation"
	Replacement   = "replacement"
)

// Status is a cluster at a glance.
//
//promise:json status
type Status struct {
	Groups []GroupStatus `json:"groups"`
	Total  GroupStatus   `json:"total"`
	// Prices is left out if no group has a cost.
	Prices *Prices `json:"prices,omitempty"`
	// Attention holds what an operator should look into, and Notes why a figure is missing.
	Attention []string `json:"attention"`
	Notes     []string `json:"notes,omitempty"`
}

// String is the status for people, at most 100 columns wide.
func (s *Status) String() string {
	var text strings.Builder
	rows := [][]string{{"GROUP", "READY", "STALE", "PAUSED", "CPU", "MEMORY"}}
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

	notes := []string{"CPU and memory are what pods request of what the nodes have for them."}
	if s.Prices != nil {
		notes = append(notes, priceNote(s.Prices.Source, s.Prices.Date))
	}
	fmt.Fprintf(&text, "\n%s\n", wordwrap.WrapString(strings.Join(append(notes, s.Notes...), "\n"), screenWidth))
	if len(s.Attention) == 0 {
		return text.String() + "\nNothing needs attention.\n"
	}
	text.WriteString("\nNeeds attention:\n")
	for _, line := range s.Attention[:min(len(s.Attention), maxAttention)] {
		fmt.Fprintf(&text, "- %s\n", strings.ReplaceAll(wordwrap.WrapString(line, screenWidth-2), "\n", "\n  "))
	}
	if more := len(s.Attention) - maxAttention; more > 0 {
		fmt.Fprintf(&text, "- And %d more, which \"status -o yaml\" lists.\n", more)
	}
	return text.String()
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
	nameWidth = 28
	// maxAttention is how many of the things that need attention the text names. JSON has them all.
	maxAttention = 10
)
