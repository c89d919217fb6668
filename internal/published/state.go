package published

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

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
	// public is set by LookForPublic.
	public func() ([]string, error)

	// files holds the stored content of every file that was looked at.
	files Files
}

// Inspect compares the store with an update, and writes nothing. stored is what ReadManifest returned.
// A file that a listing shows to be as wanted is not read.
func Inspect(ctx context.Context, base vfs.Path, stored *Manifest, update Update) (*State, error) {
	readOwn := progress.Start(func() (Files, error) {
		return readFiles(ctx, base, []string{api.ChannelPath, api.RecordPath, api.JournalPath})
	})
	listed, listErr := listFiles(ctx, base, api.GroupsPath)
	own, err := readOwn()
	if err := cmp.Or(listErr, err); err != nil {
		return nil, err
	}
	want := leftovers(listed, update.Groups)
	maps.Copy(want, update.Files)

	s := &State{Stored: stored, Configs: map[string][]byte{}, Changes: Files{}, files: Files{api.ManifestPath: stored.Raw}}
	needed := maps.Clone(want)
	for name := range stored.Groups {
		needed[api.ConfigPath(name)] = want[api.ConfigPath(name)]
	}
	var unread []string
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
	maps.Copy(s.files, lo.Assign(own, read))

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

// LookForPublic starts to ask which of the stored files anyone can read, unless it has already.
func (s *State) LookForPublic(ctx context.Context, base vfs.Path) {
	if s.public != nil {
		return
	}
	stored := predicates.Filter(s.files.Paths(), func(name string) bool { return s.files[name] != nil && !lo.HasKey(s.Changes, name) })
	s.public = progress.Start(func() (public []string, _ error) {
		var mutex sync.Mutex
		err := inParallel(stored, func(name string) error {
			file, canBe := base.Join(name).(interface{ IsPublic() (bool, error) })
			if !canBe || ctx.Err() != nil {
				return ctx.Err()
			}
			isPublic, err := file.IsPublic()
			mutex.Lock()
			defer mutex.Unlock()
			if isPublic {
				public = append(public, name)
			}
			return err
		})
		return public, err
	})
}

// WantPrivate adds to the changes the files that have been made public, and names them. Writing a file again makes it private.
func (s *State) WantPrivate(ctx context.Context, base vfs.Path) ([]string, error) {
	s.LookForPublic(ctx, base)
	public, err := s.public()
	public = lo.Without(public, s.Changes.Paths()...)
	for _, name := range public {
		s.Changes[name] = s.files[name]
	}
	slices.Sort(public)
	return public, err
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

// WantStoredChannel announces the wanted manifest in the channel as it is stored, for a run that touches no other addon.
func (s *State) WantStoredChannel() error {
	manifest, changes := s.Changes[api.ManifestPath]
	if !changes {
		manifest = s.Stored.Raw
	}
	channel, err := WithManifest(s.files[api.ChannelPath], manifest)
	if err == nil {
		s.WantChannel(channel)
	}
	return err
}
