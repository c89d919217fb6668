package published

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// recordVersion rises when an older release would misread the record, or the objects that it describes.
const recordVersion = 3

// Record describes the manifest that this project last published, so that a later run can tell what stock kOps has
// overwritten. It holds digests and never a value, since user data and the controller's settings may be secret.
//
//promise:json file addons/kops-karpenter/record.json
type Record struct {
	Version int `json:"version"`
	// Controller holds a digest of each object that belongs to no group, by "Kind/name".
	Controller map[string]string `json:"controller"`
	// Groups holds each group's objects, by "Kind/name".
	Groups map[string]map[string]Digests `json:"groups"`
}

// Digests holds a digest of each field of an object's spec, by the field's path.
type Digests map[string]string

// sections are the fields that the record describes part by part.
var sections = []string{"spec", "spec.disruption", "spec.template", "spec.template.metadata", "spec.template.spec"}

// NewRecord describes a manifest.
func NewRecord(m *Manifest) *Record {
	r := &Record{Version: recordVersion, Controller: map[string]string{}, Groups: map[string]map[string]Digests{}}
	for _, object := range m.Controller {
		r.Controller[controllerKey(object)] = digest(object.Object)
	}
	for name, group := range m.Groups {
		r.Groups[name] = map[string]Digests{}
		for _, object := range group.Objects() {
			r.Groups[name][Key(object)] = Digests{}
			r.Groups[name][Key(object)].add("spec", object.Object["spec"])
		}
	}
	return r
}

// Key names an object as "Kind/name".
func Key(object *unstructured.Unstructured) string { return object.GetKind() + "/" + object.GetName() }

func controllerKey(object *unstructured.Unstructured) string {
	if namespace := object.GetNamespace(); namespace != "" {
		return object.GetKind() + "/" + namespace + "/" + object.GetName()
	}
	return Key(object)
}

func (d Digests) add(path string, value any) {
	fields, ok := value.(map[string]any)
	if !ok || !slices.Contains(sections, path) {
		d[path] = digest(value)
		return
	}
	for name, field := range fields {
		d.add(path+"."+name, field)
	}
}

func digest(value any) string {
	sum := sha256.New()
	// What was read from JSON or YAML can be written as JSON.
	_ = json.NewEncoder(sum).Encode(value)
	return hex.EncodeToString(sum.Sum(nil)[:6])
}

// Bytes serializes the record. Equal records give equal bytes, and one without groups gives nil: there is no such file.
func (r *Record) Bytes() ([]byte, error) {
	if len(r.Groups) == 0 {
		return nil, nil
	}
	data, err := json.MarshalIndent(r, "", " ")
	return append(data, '\n'), err
}

func parseRecord(data []byte) (*Record, error) {
	var header struct{ Version int }
	if json.Unmarshal(data, &header) == nil && header.Version > recordVersion {
		return nil, fmt.Errorf("a newer release of kops-karpenter has updated this cluster (record version %d, and this release knows %d). Use that release", header.Version, recordVersion)
	}
	record := &Record{}
	if json.Unmarshal(data, record) != nil || record.Version == 0 {
		// Nothing depends on a record, and the next update replaces a damaged one.
		return nil, nil
	}
	return record, nil
}

// Overwritten returns what stock kOps has undone in m of what the record describes.
// It returns nothing if the manifest is still this project's. groups tells which InstanceGroups Karpenter manages.
func (r *Record) Overwritten(m *Manifest, groups map[string]bool) []ops.Loss {
	// If stock kOps has written the manifest, at least one group lacks our label. Such a group that matches the record was copied by a partial update of ours.
	if r == nil || !slices.ContainsFunc(m.SortedGroups(), (*Group).WrittenByStock) {
		return nil
	}
	now := NewRecord(m)
	var losses []ops.Loss
	for _, name := range slices.Sorted(maps.Keys(r.Groups)) {
		if group := m.Groups[name]; !groups[name] || group != nil && !group.WrittenByStock() && len(now.Groups[name]) == len(r.Groups[name]) {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(r.Groups[name])) {
			if loss := compareDigests(r.Groups[name][key], now.Groups[name][key]); loss != nil {
				loss.Group, loss.Object = name, key
				losses = append(losses, *loss)
			}
		}
	}
	if len(losses) == 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(r.Controller)) {
		if current, exists := now.Controller[key]; current != r.Controller[key] {
			losses = append(losses, ops.Loss{Object: key, Removed: !exists})
		}
	}
	return losses
}

func compareDigests(was, is Digests) *ops.Loss {
	if is == nil {
		return &ops.Loss{Removed: true}
	}
	var fields []string
	for _, path := range slices.Sorted(maps.Keys(was)) {
		if was[path] != is[path] {
			fields = append(fields, path)
		}
	}
	if fields == nil {
		return nil
	}
	return &ops.Loss{Fields: fields}
}

// ReadRecord returns nil if there is none.
func ReadRecord(ctx context.Context, base vfs.Path) (*Record, error) {
	data, err := readFile(ctx, base.Join(api.RecordPath))
	if err != nil {
		return nil, err
	}
	return parseRecord(data)
}
