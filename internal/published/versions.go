package published

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// historyVersion rises only when an older release would misread the history, the specs or an earlier version.
const historyVersion = 1

// Source holds the specs that a group was rendered from, as kOps's versioned JSON. Both are nil if they are not known.
type Source struct {
	InstanceGroup json.RawMessage `json:"instanceGroup,omitempty"`
	Cluster       json.RawMessage `json:"cluster,omitempty"`
}

// Earlier is what was published for a group before a change that replaces its nodes.
//
//promise:json file addons/kops-karpenter/earlier/GROUP.json
type Earlier struct {
	Version  int       `json:"version"`
	Replaced time.Time `json:"replaced"`
	// Objects holds the class and the pools, as YAML.
	Objects string `json:"objects"`
	Config  string `json:"config"`
	Script  string `json:"script"`
	Source
	// Update is the history's entry for the change that a rollback to this version takes back. It is 0 if v0.2 made that.
	Update int `json:"update,omitempty"`
	// Ran lists the workloads that ran well on the nodes of this version.
	Ran []Workload `json:"ran,omitempty"`

	// Err is why the file cannot be used. Nothing else is set then.
	Err error `json:"-"`
}

// Workload is one revision of a controller's pods.
type Workload struct {
	// Name has the kind and the namespace too, as in "Deployment shop/web".
	Name     string `json:"name"`
	Revision string `json:"revision,omitempty"`
	// Restarts is the fewest that one of its pods has had: some always crash once or twice as they start.
	Restarts int32 `json:"restarts,omitempty"`
}

// Group parses the objects.
func (e *Earlier) Group(name string) (*Group, error) {
	if e.Err != nil {
		return nil, e.Err
	}
	manifest, err := ParseManifest([]byte(e.Objects))
	if err == nil && fi.ValueOf(manifest.Groups[name]).NodeClass == nil {
		err = errors.New("it holds no NodeClass")
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", api.EarlierPath(name), err)
	}
	return manifest.Groups[name], nil
}

// specs says what each published group was rendered from.
//
//promise:json file addons/kops-karpenter/specs.json
type specs struct {
	Version int                  `json:"version"`
	Groups  map[string]groupSpec `json:"groups"`
	// Clusters holds the Cluster by its digest. A partial update leaves more than one.
	Clusters map[string]json.RawMessage `json:"clusters"`
}

type groupSpec struct {
	// NodeClass is a digest of the class's spec, by which an entry is known to be outdated if Terraform or another program has published since.
	NodeClass     string          `json:"nodeClass"`
	InstanceGroup json.RawMessage `json:"instanceGroup"`
	Cluster       string          `json:"cluster"`
}

func classDigest(group *Group) string { return digest(fi.ValueOf(group.NodeClass).Object["spec"]) }

func parseVersioned(path string, data []byte, into any) error {
	var header struct{ Version int }
	if json.Unmarshal(data, &header) == nil && header.Version > historyVersion {
		return fmt.Errorf("a newer release of kops-karpenter wrote %s (version %d, and this release knows %d). Use that release", path, header.Version, historyVersion)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%w: %s: %w", errDamaged, path, err)
	}
	return nil
}

var errDamaged = errors.New("a file is damaged")

// ReadEarlier returns the earlier version of each of the groups that has one.
func ReadEarlier(ctx context.Context, base vfs.Path, groups ...string) (map[string]*Earlier, error) {
	listed, err := listFiles(ctx, base, api.EarlierFolder)
	if err != nil {
		return nil, err
	}
	groups = predicates.Filter(groups, func(name string) bool { return listed[api.EarlierPath(name)] != nil })
	files, err := readFiles(ctx, base, lo.Map(groups, func(name string, _ int) string { return api.EarlierPath(name) }))
	versions := map[string]*Earlier{}
	for _, name := range groups {
		if data := files[api.EarlierPath(name)]; data != nil {
			versions[name] = &Earlier{}
			if err := parseVersioned(api.EarlierPath(name), data, versions[name]); err != nil {
				versions[name] = &Earlier{Err: err}
			}
		}
	}
	return versions, err
}

// Versions is what an update changes in the files that a rollback reads.
type Versions struct {
	// Manifest is what the update publishes, and Sources what the groups that it renders come from.
	Manifest *Manifest
	Sources  map[string]Source
	// Replacing names the groups whose running version is to be kept, and Dropping those whose earlier one is to go.
	Replacing, Dropping []string
	// RolledOut reports whether the version that followed a group's earlier one has proved itself, or left no node of that.
	RolledOut func(group string, earlier *Earlier) bool
	Now       time.Time
	// Update is the history's entry for the update, and Ran holds the workloads that run well now, by group.
	Update int
	Ran    map[string][]Workload
}

// WantVersions adds to the changes what a later rollback needs.
func (s *State) WantVersions(ctx context.Context, base vfs.Path, h Versions) error {
	paths := []string{api.SpecsPath}
	for _, name := range slices.Concat(h.Replacing, h.Dropping) {
		paths = append(paths, api.EarlierPath(name))
	}
	read, err := readFiles(ctx, base, paths)
	if err != nil {
		return err
	}
	maps.Copy(s.files, read)
	// A damaged file must not stop an update, which replaces it.
	var stored specs
	if err := parseVersioned(api.SpecsPath, read[api.SpecsPath], &stored); err != nil && !errors.Is(err, errDamaged) {
		return err
	}
	for _, name := range h.Dropping {
		s.want(api.EarlierPath(name), nil)
	}
	for _, name := range h.Replacing {
		if err := s.keepRunning(name, stored, h); err != nil {
			return err
		}
	}
	data, err := stored.updated(h).bytes()
	s.want(api.SpecsPath, data)
	return err
}

// keepRunning makes a group's running version its earlier one, unless nodes of the last earlier one are still there to go back to.
func (s *State) keepRunning(name string, stored specs, h Versions) error {
	path, running := api.EarlierPath(name), s.Baseline().Groups[name].WithoutHold()
	if s.Configs[name] == nil || running.NodeClass == nil || reflect.DeepEqual(running, h.Manifest.Groups[name].WithoutHold()) {
		// No node can join from what is running, or the update only sets back an edit in the cluster.
		return nil
	}
	// What a roll has changed in the pools for a while is no part of the version.
	running = &Group{Name: name, NodeClass: running.NodeClass, NodePools: slices.Clone(running.NodePools)}
	for i, pool := range running.NodePools {
		running.NodePools[i] = WithoutOverride(pool)
	}
	objects, err := addon.MarshalObjects(running.Objects())
	if err != nil {
		return err
	}
	var last Earlier
	if err := parseVersioned(path, s.files[path], &last); err != nil && !errors.Is(err, errDamaged) {
		return err
	}
	next := Earlier{Version: historyVersion, Replaced: h.Now.UTC(), Objects: string(objects), Config: string(s.Configs[name]), Script: string(s.files[api.ScriptPath(name)]), Update: h.Update, Ran: h.Ran[name]}
	if hash, _ := ConfigHash(next.Script); hash != HashOfConfig(s.Configs[name]) {
		// An update was killed after it had written the script.
		next.Script = running.Script()
	}
	if lastGroup, err := last.Group(name); err == nil && reflect.DeepEqual(lastGroup, running) {
		// The same change is being made again, after a run that was killed or a change that was taken back by hand.
		next.Source = last.Source
	} else if err == nil && !h.RolledOut(name, &last) {
		last.Update = h.Update
		data, err := json.Marshal(last)
		s.want(path, data)
		return err
	}
	if source := stored.sourceOf(running); source.InstanceGroup != nil {
		next.Source = source
	}
	data, err := json.Marshal(next)
	s.want(path, data)
	return err
}

func (s specs) updated(h Versions) specs {
	next := specs{Version: historyVersion, Groups: map[string]groupSpec{}, Clusters: map[string]json.RawMessage{}}
	for name, group := range h.Manifest.Groups {
		source, rendered := h.Sources[name]
		if entry, known := s.Groups[name]; known && !rendered {
			next.Groups[name], next.Clusters[entry.Cluster] = entry, s.Clusters[entry.Cluster]
		} else if source.InstanceGroup != nil {
			key := digest(source.Cluster)
			next.Groups[name], next.Clusters[key] = groupSpec{NodeClass: classDigest(group), InstanceGroup: source.InstanceGroup, Cluster: key}, source.Cluster
		}
	}
	return next
}

func (s specs) bytes() ([]byte, error) {
	if len(s.Groups) == 0 {
		return nil, nil
	}
	return json.Marshal(s)
}

// ReadSources returns what the manifest's groups were rendered from, where that is known.
func ReadSources(ctx context.Context, base vfs.Path, manifest *Manifest) (map[string]Source, error) {
	data, err := readFile(ctx, base.Join(api.SpecsPath))
	if err != nil {
		return nil, err
	}
	var stored specs
	if err := parseVersioned(api.SpecsPath, data, &stored); err != nil && !errors.Is(err, errDamaged) {
		return nil, err
	}
	return lo.MapValues(manifest.Groups, func(group *Group, _ string) Source { return stored.sourceOf(group) }), nil
}

func (s specs) sourceOf(group *Group) Source {
	if entry := s.Groups[group.Name]; entry.NodeClass == classDigest(group) {
		return Source{InstanceGroup: entry.InstanceGroup, Cluster: s.Clusters[entry.Cluster]}
	}
	return Source{}
}
