package published

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// EditPools changes NodePools of the addon that the cluster runs on, and announces that in the channel.
// Channels may apply the addon again at any minute, so a change to a live pool lasts only if it is published too.
func (l *Lock) EditPools(ctx context.Context, edit func(pool *unstructured.Unstructured)) error {
	stored, err := ReadManifest(ctx, l.base)
	if err != nil || stored.Raw == nil {
		return err
	}
	s, err := Inspect(ctx, l.base, stored, Update{})
	if err != nil {
		return err
	}
	if s.Announced == nil {
		return errUnannounced
	}
	// The other documents keep their bytes: stock kOps's scripts would not survive being written again.
	separator := []byte("\n---\n")
	documents, changed := bytes.Split(s.Announced.Raw, separator), false
	for i, document := range documents {
		if !bytes.Contains(document, []byte("kind: "+api.KindNodePool)) {
			continue
		}
		objects, err := addon.ParseObjects(document)
		if err != nil {
			return err
		}
		if len(objects) != 1 || objects[0].GetKind() != api.KindNodePool {
			continue
		}
		pool, before := objects[0], objects[0].DeepCopy()
		edit(pool)
		if s.Record.describe(pool); reflect.DeepEqual(pool, before) {
			continue
		}
		text, err := addon.MarshalObjects(objects)
		if err != nil {
			return err
		}
		documents[i], changed = bytes.Replace(document, bytes.TrimSpace(document), bytes.TrimSpace(text), 1), true
	}
	// A run that was killed may have stored the opposite edit without announcing it, and the next update would start from that.
	for _, group := range stored.Groups {
		for _, pool := range group.NodePools {
			edited := pool.DeepCopy()
			edit(edited)
			changed = changed || !reflect.DeepEqual(edited, pool)
		}
	}
	if !changed {
		return nil
	}
	if err := s.announce(bytes.Join(documents, separator), ""); err != nil {
		return err
	}
	return l.Publish(ctx, s)
}

// describe brings the entry of a pool up to date, if the record has one.
func (r *Record) describe(pool *unstructured.Unstructured) {
	if r == nil || pool.GetLabels()[api.GroupLabel] == "" {
		return
	}
	if digests := r.Groups[OwnerOf(pool)][Key(pool)]; digests != nil {
		clear(digests)
		digests.add("spec", pool.Object["spec"])
	}
}

// Pause returns who paused the group and when, or nil if it is not paused. The group may be nil.
func (g *Group) Pause() *ops.Pause {
	if g == nil {
		return nil
	}
	return PauseOf(g.NodePools...)
}

// KeepPause pauses a group that is about to be published if the published one is paused, and otherwise resumes it.
// A version that was kept during a rolling update loses that run's changes.
func (g *Group) KeepPause(stored *Manifest) {
	for _, pool := range g.NodePools {
		InForce{Pause: stored.Groups[g.Name].Pause()}.Apply(pool)
	}
}

// PauseNotes says which groups are paused, in a sentence for each pause.
func (m *Manifest) PauseNotes() []string {
	byPause := map[string][]string{}
	for _, group := range m.SortedGroups() {
		if pause := group.Pause(); pause != nil {
			byPause[pause.String()] = append(byPause[pause.String()], group.Name)
		}
	}
	var notes []string
	for _, pause := range slices.Sorted(maps.Keys(byPause)) {
		notes = append(notes, fmt.Sprintf(`Drift, consolidation and rolling updates of %s were %s, and wait for "resume cluster".`, strings.Join(byPause[pause], ", "), pause))
	}
	return notes
}

// AnnouncedHash returns the hash that the channel gives for the addon, or "" if it lists none.
func AnnouncedHash(ctx context.Context, base vfs.Path) (string, error) {
	channel, err := readFile(ctx, base.Join(api.ChannelPath))
	return announcedHash(channel), err
}
