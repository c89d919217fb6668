package published

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/revision"
)

// Revision returns the revision that the group was rendered at. It is written on the NodeClass,
// so that it stays true of the objects whoever copies them, and whatever becomes of the record.
func (g *Group) Revision() revision.Number {
	if g.NodeClass == nil {
		return revision.First
	}
	number, _ := strconv.Atoi(g.NodeClass.GetAnnotations()[api.RevisionAnnotation])
	return max(revision.Number(number), revision.First)
}

// SetRevision marks the group. The first revision has no mark.
func (g *Group) SetRevision(number revision.Number) {
	annotations := labels.Merge(g.NodeClass.GetAnnotations(), labels.Set{api.RevisionAnnotation: strconv.Itoa(int(number))})
	if number == revision.First {
		delete(annotations, api.RevisionAnnotation)
	}
	if len(annotations) == 0 {
		annotations = nil
	}
	g.NodeClass.SetAnnotations(annotations)
}

// Running is what a cluster's nodes were launched from.
type Running struct {
	// Manifest is what State.Baseline would return.
	Manifest *Manifest
	// Record may be nil.
	Record *Record
}

// ReadRunning looks behind the stored manifest, which a killed update or stock kOps may have written.
func ReadRunning(ctx context.Context, base vfs.Path, stored *Manifest) (Running, error) {
	if stored.Raw == nil {
		return Running{Manifest: stored}, nil
	}
	files, err := readFiles(ctx, base, []string{api.ChannelPath, api.RecordPath, api.JournalPath})
	if err != nil {
		return Running{}, err
	}
	s := &State{Stored: stored, files: files}
	s.Announced = s.announced(s.readJournal(), nil)
	record, err := parseRecord(files[api.RecordPath])
	if err != nil {
		return Running{}, fmt.Errorf("%s: %w", base.Join(api.RecordPath), err)
	}
	return Running{Manifest: s.Baseline(), Record: record}, nil
}

// Revision returns the revision at which this project last published a group, and false if it has not.
func (r Running) Revision(name string) (revision.Number, bool) {
	switch group := r.Manifest.Groups[name]; {
	case group == nil:
		return 0, false
	case !group.WrittenByStock():
		return group.Revision(), true
	case r.Record == nil || r.Record.Groups[name] == nil:
		return 0, false
	}
	return max(r.Record.Revisions[name], revision.First), true
}

// Unchanged reports whether a group's objects are those that this project last published for it.
// Of a pool's limits only that on nodes counts: a release may add others, which follow from it.
func (r Running) Unchanged(group *Group) bool {
	if _, ours := r.Revision(group.Name); !ours {
		return false
	}
	old := r.Manifest.Groups[group.Name]
	if !old.WrittenByStock() {
		return maps.EqualFunc(digestsOf(old, "spec.limits"), digestsOf(group, "spec.limits"), func(a, b Digests) bool {
			return sameBut(a, b, func(path string) bool { return isLimit(path) && path != "spec.limits.nodes" })
		})
	}
	return maps.EqualFunc(r.Record.Groups[group.Name], digestsOf(group), func(a, b Digests) bool { return sameBut(a, b, isLimit) })
}

func isLimit(path string) bool { return strings.HasPrefix(path, "spec.limits") }

func sameBut(a, b Digests, ignored func(path string) bool) bool {
	a, b = maps.Clone(a), maps.Clone(b)
	for _, digests := range []Digests{a, b} {
		maps.DeleteFunc(digests, func(path, _ string) bool { return ignored(path) })
	}
	return maps.Equal(a, b)
}
