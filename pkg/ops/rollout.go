package ops

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Outcome says where the rollout of a change to a group stands.
type Outcome string

// The outcomes.
const (
	// Applied is a change that replaces no running node.
	Applied Outcome = "applied"
	// Held is a change whose nodes wait for an update or a rolling update to carry on.
	Held Outcome = "held"
	// Released has passed its canary, and Karpenter replaces the other nodes.
	Released Outcome = "released"
	// Finished has left no old node.
	Finished Outcome = "finished"
	// LeftToDrift and LeftToRoll had no canary: Karpenter replaces the nodes, or a rolling update does.
	LeftToDrift Outcome = "drift"
	LeftToRoll  Outcome = "manual"
	// Superseded was still held when another change came.
	Superseded Outcome = "superseded"
	// RolledBack has been undone.
	RolledBack Outcome = "rolledBack"
)

// Rollout is a change to one group, and what came of it.
type Rollout struct {
	Group   string   `json:"group"`
	Causes  []string `json:"causes,omitempty"`
	Outcome Outcome  `json:"outcome,omitempty"`
	// Detail says why it is held or was rolled back.
	Detail string `json:"detail,omitempty"`
	// Untested names the workloads that had not run on a new node when it was released.
	Untested []string `json:"untested,omitempty"`
}

// Result words the outcome.
func (r Rollout) Result() string {
	text := cmp.Or(map[Outcome]string{
		Released: "the canary passed, and Karpenter replaces the other nodes", Finished: "every node is up to date", RolledBack: "rolled back",
		LeftToDrift: "left to Karpenter's drift", LeftToRoll: "left to rolling-update", Superseded: "superseded by a later change",
	}[r.Outcome], string(r.Outcome))
	if r.Outcome == Applied && r.Detail != "" {
		text = r.Detail
	} else if r.Detail != "" {
		text += ": " + r.Detail
	}
	if len(r.Untested) > 0 {
		text += " (untested: " + words.Brief(r.Untested, ", ") + ")"
	}
	return text
}

func (r Rollout) String() string { return r.Group + ": " + r.Result() + "." }

// The actions of a HistoryEntry.
const (
	HistoryUpdate    = "update"
	HistoryRollback  = "rollback"
	HistoryPause     = "pause"
	HistoryResume    = "resume"
	HistoryHibernate = "hibernate"
	HistoryWake      = "wake"
)

// HistoryEntry is one command that changed Karpenter groups.
//
//promise:json get history
type HistoryEntry struct {
	// ID rises by one with each entry.
	ID     int       `json:"id"`
	Time   time.Time `json:"time"`
	By     string    `json:"by"`
	Action string    `json:"action"`
	Groups []Rollout `json:"groups"`
}

// History is the last changes, the oldest first.
type History []HistoryEntry

// String has a row for each group of each entry.
func (h History) String() string {
	if len(h) == 0 {
		return "No change has been recorded yet.\n"
	}
	rows := [][]string{{"TIME", "BY", "ACTION", "GROUP", "CAUSE", "OUTCOME"}}
	for _, e := range h {
		for _, g := range e.Groups {
			row := []string{e.Time.UTC().Format(time.RFC3339), e.By, e.Action, g.Group, strings.Join(g.Causes, "; "), g.Result()}
			rows = append(rows, lo.Map(row, func(cell string, _ int) string { return cmp.Or(words.Printable(cell), "-") }))
		}
	}
	return words.Table(rows)
}

// RolloutStatus is a group whose nodes are being replaced, or are held for that.
type RolloutStatus struct {
	Group string `json:"group"`
	// UpToDate and Stale count its nodes.
	UpToDate int `json:"upToDate"`
	Stale    int `json:"stale"`
	// Held says that Karpenter may not replace them yet.
	Held bool `json:"held"`
	// By is the user and host of the command that is at work, or "Karpenter". It is left out if nobody is.
	By string `json:"by,omitempty"`
	// Doing is the last thing that was done, or what is waited for.
	Doing string `json:"doing"`
}

func (r RolloutStatus) String() string {
	return fmt.Sprintf("%s: %d of %s up to date, run by %s: %s.", r.Group, r.UpToDate, words.Count(r.UpToDate+r.Stale, "node"), cmp.Or(r.By, "nobody"), r.Doing)
}
