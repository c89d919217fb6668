package published

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	// maxEntries is how many changes the history keeps, and maxRolledBack how many rolled-back versions of a group.
	maxEntries    = 50
	maxRolledBack = 10
)

// History is the last changes to the Karpenter groups. It holds names and digests, and no value of a spec.
//
//promise:json file addons/kops-karpenter/history.json
type History struct {
	Version int         `json:"version"`
	Entries ops.History `json:"entries"`
	// LastReplacing is the ID of the last update that replaced nodes.
	LastReplacing int `json:"lastReplacing,omitempty"`
	// Undone is when the newest version that a rollback has restored had been replaced.
	Undone time.Time `json:"undone,omitzero"`
	// RolledBack holds, by group, the versions that are not published again unasked. They outlast the entries.
	RolledBack map[string][]RolledBack `json:"rolledBack,omitempty"`
	// Slept holds the last hibernation of each group.
	Slept map[string]Sleep `json:"slept,omitempty"`

	// Damaged is why the file could not be read. The next change starts a new one.
	Damaged error `json:"-"`
	raw     []byte
}

// RolledBack is a version of a group that a rollback has taken back.
type RolledBack struct {
	Digest string `json:"digest"`
	// Zones is set if the version differed only in how its static nodes were spread.
	Zones string    `json:"zones,omitempty"`
	Time  time.Time `json:"time"`
	Cause string    `json:"cause"`
}

// Sleep is what is needed to judge a change that is published while a group has no nodes.
type Sleep struct {
	// Entry is the ID of the hibernation, and Ran lists the workloads that ran well as it began.
	Entry int        `json:"entry"`
	Ran   []Workload `json:"ran,omitempty"`
	// Untried is the ID of the last update since then whose canary has been left to the waking, or 0.
	Untried int `json:"untried,omitempty"`
}

// ReadHistory returns an empty history if there is none.
func ReadHistory(ctx context.Context, base vfs.Path) (*History, error) {
	data, err := readFile(ctx, base.Join(api.HistoryPath))
	h := &History{raw: data}
	if data != nil {
		err = parseVersioned(api.HistoryPath, data, h)
	}
	if errors.Is(err, errDamaged) {
		return &History{Damaged: err, raw: data}, nil
	}
	return h, err
}

// EditHistory changes the history, and nothing else.
func (l *Lock) EditHistory(ctx context.Context, edit func(*History)) error {
	history, err := ReadHistory(ctx, l.base)
	if err != nil {
		return err
	}
	edit(history)
	history.Version = historyVersion
	return l.put(ctx, api.HistoryPath, []byte(words.JSON(history)))
}

// NextID is the ID that the next entry gets.
func (h *History) NextID() int { return lo.LastOrEmpty(h.Entries).ID + 1 }

// Add appends an entry, and gives it the next ID unless it has one.
func (h *History) Add(entry ops.HistoryEntry) {
	entry.ID, entry.Time = cmp.Or(entry.ID, h.NextID()), entry.Time.UTC().Truncate(time.Second)
	h.Entries = append(h.Entries[max(len(h.Entries)+1-maxEntries, 0):], entry)
}

// Of returns what an entry says of a group, for the caller to read or change. If the history has lost it, that is a blank.
func (h *History) Of(id int, group string) *ops.Rollout {
	entry, _ := lo.Find(h.Entries, func(e ops.HistoryEntry) bool { return e.ID == id })
	if i := slices.IndexFunc(entry.Groups, func(r ops.Rollout) bool { return r.Group == group }); i >= 0 {
		return &entry.Groups[i]
	}
	return &ops.Rollout{}
}

// WasRolledBack reports whether the last change to a group's nodes was a rollback.
func (h *History) WasRolledBack(group string) bool {
	for _, entry := range slices.Backward(h.Entries) {
		if outcome := h.Of(entry.ID, group).Outcome; outcome != "" && (outcome != ops.Applied || entry.Action == ops.HistoryRollback) {
			return entry.Action == ops.HistoryRollback
		}
	}
	return false
}

// Covers reports whether a version of the group is the one that was rolled back.
func (r *RolledBack) Covers(version *Group) bool {
	return r.Digest == version.Digest() && (r.Zones == "" || r.Zones == version.zones())
}

// StaticPools returns the pools that have replicas.
func (g *Group) StaticPools() []*unstructured.Unstructured {
	return predicates.Filter(g.NodePools, IsStatic)
}

// Ban notes that a version of a group has been rolled back to another.
func (h *History) Ban(version, restored *Group, at time.Time, cause string) {
	h.Allow(version)
	ban := RolledBack{Digest: version.Digest(), Time: at.UTC().Truncate(time.Second), Cause: cause}
	if ban.Digest == restored.Digest() {
		ban.Zones = version.zones()
	}
	banned := append(h.RolledBack[version.Name], ban)
	h.RolledBack = lo.Assign(h.RolledBack, map[string][]RolledBack{version.Name: banned[max(len(banned)-maxRolledBack, 0):]})
}

// Allow undoes Ban.
func (h *History) Allow(version *Group) {
	if ban := h.BanOf(version); ban != nil {
		h.RolledBack[version.Name] = lo.Without(h.RolledBack[version.Name], *ban)
	}
}

// BanOf returns when and why a version of a group was rolled back, or nil.
func (h *History) BanOf(version *Group) *RolledBack {
	for _, ban := range h.RolledBack[version.Name] {
		if ban.Covers(version) {
			return &ban
		}
	}
	return nil
}

// WantHistory adds the history to the changes.
func (s *State) WantHistory(h *History) {
	h.Version, s.files[api.HistoryPath] = historyVersion, h.raw
	s.want(api.HistoryPath, []byte(words.JSON(h)))
}
