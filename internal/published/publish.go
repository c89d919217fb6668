package published

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// Confirm returns ErrChanged unless the store still holds the manifest that was read before the lock was taken.
func (l *Lock) Confirm(ctx context.Context, planned *Manifest) error {
	stored, err := readFile(ctx, l.base.Join(api.ManifestPath))
	if err == nil && !sameFile(stored, planned.Raw) {
		return ErrChanged
	}
	return err
}

// Publish writes the changes of a state that was inspected under this lock: the groups' files, the manifest, the
// record, and last the channel, which is what makes the cluster act. Files are removed after that.
//
// If a write fails or ctx ends before the channel is written, the earlier files are put back.
func (l *Lock) Publish(ctx context.Context, s *State) error {
	var newScripts, groupFiles, removals []string
	for _, name := range s.Changes.Paths() {
		switch {
		case s.Changes[name] == nil:
			removals = append(removals, name)
		case isScript(name) && s.files[name] == nil:
			newScripts = append(newScripts, name)
		case strings.HasPrefix(name, api.GroupsPath+"/") || strings.HasPrefix(name, api.EarlierFolder+"/"):
			groupFiles = append(groupFiles, name)
		}
	}
	journal, err := s.journal()
	if err != nil {
		return err
	}

	t := &transaction{lock: l, before: s.files}
	if journal != nil {
		t.write(ctx, Files{api.JournalPath: journal}, api.JournalPath)
	}
	// A new group's script goes first: later runs find a group's leftover files by its script.
	t.write(ctx, s.Changes, newScripts...)
	t.write(ctx, s.Changes, groupFiles...)
	if t.err == nil && len(s.Changes) > 0 {
		t.err = l.Check(ctx)
	}
	for _, name := range []string{api.ManifestPath, api.RecordPath, api.SpecsPath, api.HistoryPath, api.ChannelPath} {
		if s.Changes[name] != nil {
			t.write(ctx, s.Changes, name)
		}
	}
	if t.err != nil {
		return t.undo(ctx)
	}

	if journal != nil || s.files[api.JournalPath] != nil {
		removals = append(removals, api.JournalPath)
	}
	return l.remove(ctx, removals)
}

func isScript(name string) bool { return name == api.ScriptPath(path.Base(path.Dir(name))) }

// remove takes scripts last: a script is the sign by which the next run finds what this one left.
func (l *Lock) remove(ctx context.Context, paths []string) error {
	for _, scripts := range []bool{false, true} {
		batch := slices.DeleteFunc(slices.Clone(paths), func(name string) bool { return isScript(name) != scripts })
		if err := inParallel(batch, func(name string) error { return l.put(ctx, name, nil) }); err != nil {
			return fmt.Errorf("the change is published, but a file that is no longer needed remains: %w", err)
		}
	}
	return nil
}

// transaction writes files in steps, and keeps the first error.
type transaction struct {
	lock   *Lock
	before Files
	// steps holds the paths of each step's writes, those that failed included.
	steps [][]string
	err   error
}

func (t *transaction) write(ctx context.Context, files Files, paths ...string) {
	if t.err != nil {
		return
	}
	var mutex sync.Mutex
	var tried []string
	t.err = inParallel(paths, func(name string) error {
		if err := errors.Join(ctx.Err(), t.lock.Err()); err != nil {
			return err
		}
		mutex.Lock()
		tried = append(tried, name)
		mutex.Unlock()
		return t.lock.put(ctx, name, files[name])
	})
	t.steps = append(t.steps, tried)
}

// undo takes the steps back, the last one first. It stops at one that fails: the journal must outlast the damage.
func (t *transaction) undo(ctx context.Context) error {
	for _, step := range slices.Backward(t.steps) {
		var mutex sync.Mutex
		var failure error
		// If one file cannot be put back, go on with the others. Stop only after so many failures that the store must be down.
		failures := 0
		_ = inParallel(step, func(name string) error {
			// Without the lock, the earlier files could overwrite another run's.
			err := t.lock.Err()
			if err == nil {
				err = t.lock.put(ctx, name, t.before[name])
			}
			mutex.Lock()
			defer mutex.Unlock()
			if err != nil {
				failure = err
				failures++
			}
			if failures < progress.ParallelCalls {
				return nil
			}
			return failure
		})
		if failure != nil {
			return fmt.Errorf("%w; the earlier files could not all be put back (%w), so new nodes may be unable to join until \"update cluster --yes\" has run", t.err, failure)
		}
	}
	return fmt.Errorf("%w; the files of the Karpenter groups are as they were", t.err)
}

// RemoveGroup takes a group out of the manifest and the record, announces that in the channel, and then removes the
// group's config and script. It finishes a removal that was cut short, and does nothing for a group that is gone.
func (l *Lock) RemoveGroup(ctx context.Context, group string) error {
	stored, err := ReadManifest(ctx, l.base)
	if err != nil {
		return err
	}
	s, err := Inspect(ctx, l.base, stored, Update{Files: Files{api.ConfigPath(group): nil, api.ScriptPath(group): nil, api.EarlierPath(group): nil}})
	if err != nil {
		return err
	}
	if stored.Groups[group] != nil || s.Baseline().Groups[group] != nil {
		if err := s.dropGroup(group); err != nil {
			return err
		}
	}
	if err := s.WantVersions(ctx, l.base, Versions{Manifest: s.Baseline().without(group)}); err != nil {
		return err
	}
	return l.Publish(ctx, s)
}

var errUnannounced = errors.New(`the channel does not match the published addon, as after an update that was killed. Run "update cluster" first`)

// dropGroup adds to the changes the addon without a group. It starts from what the cluster runs on,
// so as not to set off the rest of an update that was killed.
func (s *State) dropGroup(group string) error {
	if s.Announced == nil {
		return errUnannounced
	}
	if s.Announced.Raw == nil {
		s.Changes[api.ManifestPath], s.Changes[api.RecordPath] = nil, nil
		return nil
	}
	rest := s.Announced.without(group)
	manifest, err := rest.Bytes()
	if err != nil {
		return err
	}
	if s.Record != nil {
		delete(s.Record.Groups, group)
	}
	return s.announce(manifest, group)
}

// announce adds to the changes an edited copy of the announced manifest. dropped names a group that it has lost, if any.
func (s *State) announce(manifest []byte, dropped string) (err error) {
	s.Changes[api.ManifestPath] = manifest
	if channel := s.files[api.ChannelPath]; announcedHash(channel) != "" {
		if s.Changes[api.ChannelPath], err = WithManifest(channel, manifest); err != nil {
			return err
		}
	}
	// This change removes the journal, so the nodeup configs that only the journal holds are written back.
	for _, name := range s.CannotJoin {
		if config := s.Configs[name]; config != nil && name != dropped {
			s.Changes[api.ConfigPath(name)] = config
		}
	}
	if s.Record != nil {
		s.Changes[api.RecordPath], err = s.Record.Bytes()
	}
	return err
}

func (m *Manifest) without(group string) *Manifest {
	rest := &Manifest{Controller: m.Controller, Groups: maps.Clone(m.Groups)}
	delete(rest.Groups, group)
	return rest
}
