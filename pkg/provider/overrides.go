package provider

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// Overridden returns the fields that a group sets, and whose outputs a patch has changed or removed. What a patch adds overrides nothing.
func (t Fields) Overridden(ig *kops.InstanceGroup, before, after map[string]any) []string {
	spec, _ := versionedSpec(ig) // Report says why it cannot be read.
	var overridden []string
	for _, path := range t.lost(before, after, nil) {
		source, _ := t.Source(path)
		for _, row := range t.GroupRows() {
			for n, output := range row.Outputs {
				key, rest, ok := match(fieldpath.Split(output.Path), path)
				if !ok || key != source.Key || len(rest) != len(source.Rest) || !row.decides(n) {
					continue
				}
				field := row.Field
				if strings.HasPrefix(output.Field, field+".") {
					field = output.Field
				}
				if entries, ok := fieldpath.Get(spec, field).(map[string]any); ok && strings.HasSuffix(output.Path, "*]") && entries[key] == nil {
					continue
				}
				if fieldpath.Get(spec, field) != nil {
					overridden = append(overridden, "spec."+field)
				}
			}
		}
	}
	slices.Sort(overridden)
	return slices.Compact(overridden)
}

// decides reports whether the field alone gives one of its outputs its value.
func (r Field) decides(n int) bool {
	output := r.Outputs[n]
	holdsOthers := slices.ContainsFunc(r.Outputs, func(other FieldOutput) bool { return strings.HasPrefix(other.Path, output.Path+".") })
	// The image only suggests an architecture and a root device.
	return output.Cause != Itself && !holdsOthers && (r.Field != "image" || n == 0)
}

// lost returns the paths of the values that before has and after has not.
func (t Fields) lost(before, after any, path []string) (paths [][]string) {
	switch before := before.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(before)) {
			paths = append(paths, t.lost(before[key], fieldpath.Lookup(after, []string{key}), append(slices.Clip(path), key))...)
		}
	case []any:
		others, _ := after.([]any)
		for n, entry := range before {
			paths = append(paths, t.lostOfEntry(entry, n, others, path)...)
		}
	default:
		if !reflect.DeepEqual(before, after) {
			return [][]string{path}
		}
	}
	return paths
}

func (t Fields) lostOfEntry(entry any, n int, after []any, list []string) [][]string {
	// rollingUpdate feeds the budget for drift alone.
	if list[len(list)-1] == "budgets" && !slices.Contains(fieldpath.List(entry, "reasons"), any("Drifted")) {
		return nil
	}
	step := cmp.Or(fieldpath.Text(entry, "key"), strconv.Itoa(n))
	if fieldpath.Get(entry, t.RootVolumeKey) == true {
		step = RootVolume
	}
	path := append(slices.Clip(list), step)
	if slices.ContainsFunc(after, func(other any) bool { return len(t.lost(entry, other, path)) == 0 }) {
		return nil
	}
	// A volume has fields of its own, so it is compared with the one that has its name or its place as the root.
	var successor any
	for _, key := range []string{t.RootVolumeKey, t.VolumeNameKey} {
		own := fieldpath.Get(entry, key)
		if at := slices.IndexFunc(after, func(other any) bool { return reflect.DeepEqual(fieldpath.Get(other, key), own) }); own != nil && at >= 0 {
			successor = after[at]
		}
	}
	if step != RootVolume && fieldpath.Get(entry, t.VolumeNameKey) == nil {
		return [][]string{path}
	}
	return t.lost(entry, successor, path)
}
