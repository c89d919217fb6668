package published

import (
	"bytes"
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// EditPools changes NodePools of the addon that the cluster runs on, and announces that in the channel.
// Channels may apply the addon again at any minute, so a change to a live pool lasts only if it is published too.
// edit removes a pool by setting its Object to nil. If anything changes, note, which may be nil, adds that to the history.
func (l *Lock) EditPools(ctx context.Context, edit func(pool *unstructured.Unstructured), note func(*History)) error {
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
	documents, changed := bytes.Split(s.Announced.Raw, []byte(separator)), false
	for i, document := range documents {
		if !mayBePool(document) {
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
		if edit(pool); pool.Object == nil {
			delete(fi.ValueOf(s.Record).Groups[OwnerOf(before)], Key(before))
			documents[i], changed = nil, true
			continue
		}
		if s.Record.describe(pool); reflect.DeepEqual(pool, before) {
			continue
		}
		text, err := addon.MarshalObjects(objects)
		if err != nil {
			return err
		}
		documents[i], changed = bytes.Replace(document, bytes.TrimSpace(document), bytes.TrimSpace(text), 1), true
	}
	// A killed run may have written the manifest but not the channel. Write again if the edit changes that stored copy, since the next update starts from it.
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
	lastGoes := documents[len(documents)-1] == nil
	if documents = slices.DeleteFunc(documents, func(document []byte) bool { return document == nil }); lastGoes {
		// The newline that ends the new last document was part of the separator.
		documents[len(documents)-1] = slices.Concat(documents[len(documents)-1], []byte("\n"))
	}
	if err := s.announce(bytes.Join(documents, []byte(separator)), ""); err != nil {
		return err
	}
	if note != nil {
		history, err := ReadHistory(ctx, l.base)
		if err != nil {
			return err
		}
		note(history)
		s.WantHistory(history)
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

// AnnouncedHash returns the hash that the channel gives for the addon, or "" if it lists none.
func AnnouncedHash(ctx context.Context, base vfs.Path) (string, error) {
	channel, err := readFile(ctx, base.Join(api.ChannelPath))
	return announcedHash(channel), err
}
