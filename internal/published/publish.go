package published

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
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
	// A new group's config without its script would be a file that no later run finds.
	t.write(ctx, s.Changes, newScripts...)
	t.write(ctx, s.Changes, groupFiles...)
	if t.err == nil && len(s.Changes) > 0 {
		t.err = l.Check(ctx)
	}
	for _, name := range []string{api.ManifestPath, api.RecordPath, api.SpecsPath, api.ChannelPath} {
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
		// One file that cannot be put back is no reason to leave the other groups stranded, but a store that is down is.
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
			if failures < maxInFlight {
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
	// The journal goes with this change, so the configs that it holds go back.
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

// ErrChanged reports that another run published between the plan and its execution.
var ErrChanged = errors.New("the published addon has changed since this run read it, so its plan no longer holds. Run the command again")

// Update is what a run wants published.
type Update struct {
	// Files holds the manifest, the channel, the record, and the config and script of each group that is being updated.
	// A nil value removes the file.
	Files Files
	// Groups tells, for the name of every InstanceGroup of the cluster, whether Karpenter manages it.
	// The files of any other group that once had a bootstrap script are removed. If Groups is nil, none are.
	Groups map[string]bool
}

// State is what the state store holds, as far as an update needs to know.
type State struct {
	// Stored is the manifest in the store.
	Stored *Manifest
	// Announced is the manifest that the channel names, and so the one that the cluster runs on. It differs from
	// Stored after a run was killed, and is nil if that run left no journal.
	Announced *Manifest
	// Configs holds, by group, the nodeup config that the script in Announced expects, where it can still be had.
	Configs map[string][]byte
	// CannotJoin lists the groups whose new nodes cannot join, because their script expects another config than is stored.
	CannotJoin []string
	// Record is what this project last published, or nil.
	Record *Record
	// Changes holds what has to be written or removed.
	Changes Files

	// files holds the stored content of every file that was looked at.
	files Files
}

// Inspect compares the store with an update, and writes nothing. stored is what ReadManifest returned.
// A file that a listing shows to be as wanted is not read.
func Inspect(ctx context.Context, base vfs.Path, stored *Manifest, update Update) (*State, error) {
	listed, err := listFiles(ctx, base, api.GroupsPath)
	if err != nil {
		return nil, err
	}
	want := leftovers(listed, update.Groups)
	maps.Copy(want, update.Files)

	s := &State{Stored: stored, Configs: map[string][]byte{}, Changes: Files{}, files: Files{api.ManifestPath: stored.Raw}}
	needed := maps.Clone(want)
	for name := range stored.Groups {
		needed[api.ConfigPath(name)] = want[api.ConfigPath(name)]
	}
	unread := []string{api.ChannelPath, api.RecordPath, api.JournalPath}
	for name, data := range needed {
		switch file, exists := listed[name]; {
		case !exists && strings.HasPrefix(name, api.EarlierFolder+"/"):
			// The listing does not cover these.
			unread = append(unread, name)
		case !exists:
		case data != nil && listedAs(file, data):
			s.files[name] = data
		default:
			unread = append(unread, name)
		}
	}
	read, err := readFiles(ctx, base, unread)
	if err != nil {
		return nil, err
	}
	maps.Copy(s.files, read)

	for name, data := range want {
		s.want(name, data)
	}
	if s.Record, err = parseRecord(s.files[api.RecordPath]); err != nil {
		return nil, fmt.Errorf("%s: %w", base.Join(api.RecordPath), err)
	}
	s.findAnnounced(update.Files[api.ManifestPath])
	return s, nil
}

func (s *State) want(name string, data []byte) {
	if !sameFile(s.files[name], data) {
		s.Changes[name] = data
	}
}

// WantChannel adds the channel to an update that was inspected before the other addons' hashes were known.
func (s *State) WantChannel(channel []byte) { s.want(api.ChannelPath, channel) }

// leftovers returns the removal of the files of groups that Karpenter no longer manages.
// Only such groups have a script; the config stays if an ordinary group has taken the name.
func leftovers(listed map[string]vfs.Path, groups map[string]bool) Files {
	removals := Files{}
	for file := range listed {
		name := path.Base(path.Dir(file))
		karpenter, exists := groups[name]
		if groups == nil || file != api.ScriptPath(name) || karpenter {
			continue
		}
		removals[file], removals[api.EarlierPath(name)] = nil, nil
		if !exists {
			removals[api.ConfigPath(name)] = nil
		}
	}
	return removals
}

func (s *State) readJournal() (journal Files) {
	_ = json.Unmarshal(s.files[api.JournalPath], &journal)
	return journal
}

// announced works out what the cluster runs on. It trusts the journal only where a hash vouches for it,
// so one that is outdated or damaged does no harm.
func (s *State) announced(journal Files, wanted []byte) (m *Manifest) {
	switch hash := announcedHash(s.files[api.ChannelPath]); {
	case hash == "" && s.files[api.JournalPath] != nil && journal[api.ManifestPath] == nil:
		m = &Manifest{Groups: map[string]*Group{}}
	case hash == "" || isHashOf(hash, s.Stored.Raw):
		// An addon that was dropped from the channel stays installed.
		m = s.Stored
	case isHashOf(hash, journal[api.ManifestPath]):
		m, _ = ParseManifest(journal[api.ManifestPath])
	case isHashOf(hash, wanted):
		m, _ = ParseManifest(wanted)
	}
	return m
}

// findAnnounced fills in Announced, and the configs that go with it.
func (s *State) findAnnounced(wanted []byte) {
	journal := s.readJournal()
	s.Announced = s.announced(journal, wanted)
	for _, group := range s.Baseline().SortedGroups() {
		expected, err := ConfigHash(group.Script())
		if err != nil {
			continue
		}
		stored, looked := s.files[api.ConfigPath(group.Name)]
		if HashOfConfig(stored) == expected {
			s.Configs[group.Name] = stored
			continue
		}
		if earlier := journal[api.ConfigPath(group.Name)]; HashOfConfig(earlier) == expected {
			s.Configs[group.Name] = earlier
		}
		if looked || s.Stored.Groups[group.Name] != nil {
			s.CannotJoin = append(s.CannotJoin, group.Name)
		}
	}
}

// Baseline returns the manifest to plan against: Announced if it is known, and Stored otherwise.
func (s *State) Baseline() *Manifest {
	if s.Announced != nil {
		return s.Announced
	}
	return s.Stored
}

// journal returns what the next plan would miss if the changes were written in part, or nil if nothing.
func (s *State) journal() ([]byte, error) {
	if s.Announced == nil || !slices.ContainsFunc(s.Changes.Paths(), func(name string) bool { return name != api.ChannelPath && !strings.HasPrefix(name, api.OwnPath+"/") }) {
		return nil, nil
	}
	journal := Files{api.ManifestPath: s.Announced.Raw}
	for name, config := range s.Configs {
		if _, changes := s.Changes[api.ConfigPath(name)]; changes || slices.Contains(s.CannotJoin, name) {
			journal[api.ConfigPath(name)] = config
		}
	}
	return json.Marshal(journal)
}

// announcedHash returns the hash that a channel gives for the addon, or "" if it lists none or cannot be read.
func announcedHash(channel []byte) string {
	entry, err := EntryOf(channel)
	if err != nil {
		return ""
	}
	return entry.ManifestHash
}

// isHashOf allows for kOps, which trims a manifest before it hashes it.
func isHashOf(hash string, manifest []byte) bool {
	return hash == HashOfManifest(manifest) || hash == HashOfManifest(bytes.TrimSpace(manifest))
}

// File returns a file as it is stored. It is nil if there is none, or if a listing showed that it is up to date.
func (s *State) File(name string) []byte { return s.files[name] }
