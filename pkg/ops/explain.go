package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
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
	// Problem says what is wrong with it there.
	Problem string `json:"problem,omitempty"`
	// Places are where the pods that have no node would run.
	Places []Place `json:"places,omitempty"`
	// Notes say which pods it would preempt, and what could not be known.
	Notes []string `json:"notes,omitempty"`
	// Groups says for each group whether it could take one pod.
	Groups []GroupFit `json:"groups"`
}

// String is the explanation for people.
func (e *PodExplanation) String() string {
	var text strings.Builder
	kind, name, _ := strings.Cut(e.Name, "/")
	fmt.Fprintf(&text, "%s %s/%s ", kind, e.Namespace, name)
	switch {
	case e.Problem != "":
		fmt.Fprintf(&text, "is on node %s.\n%s\n\nIf it had to move:\n", e.Node, e.Problem)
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
	for _, note := range e.Notes {
		fmt.Fprintln(&text, note)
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

// What a Blocker can block.
const (
	Consolidation = "consolidation"
	Replacement   = "replacement"
)
