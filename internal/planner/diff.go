package planner

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// differ compares documents.
type differ struct {
	// show says whether the values at a path cannot be secret.
	show func(path string) bool
	// table says how the entries of a list of volumes are named.
	table provider.Fields
}

// groupDiffer hides the fields of a NodeClass that hold scripts and keys.
func (p *planner) groupDiffer() differ {
	secret := append([]string{p.table.Script()}, p.table.Secret...)
	return differ{table: p.table, show: func(path string) bool {
		return (!fieldpath.MayBeSecret(fieldpath.Split(path)) || ownAnnotation.MatchString(path)) && !slices.ContainsFunc(secret, func(field string) bool {
			return path == field || strings.HasPrefix(path, field+".") || strings.HasPrefix(path, field+"[")
		})
	}}
}

var (
	// ownAnnotation matches those that hold a value of ours or of Karpenter's, and no text of the user's.
	ownAnnotation        = regexp.MustCompile(`annotations\["(kops-karpenter|karpenter\.[\w.]+)/`)
	harmlessInController = regexp.MustCompile(`(\.env\[(\w*FEATURE_GATES|LOG_LEVEL|CLUSTER_NAME|\w+_REGION|INTERRUPTION_QUEUE|PROJECT_ID|\w+_POLICY|ISOLATED_VPC)\](\.value)?|\.image|\.replicas|\.resources\.(limits|requests)\.\w+)$`)
)

func wholeObjects(objects []*unstructured.Unstructured, kind ops.ChangeKind) []ops.Change {
	var changes []ops.Change
	for _, object := range objects {
		changes = append(changes, ops.Change{Object: published.Key(object), Kind: kind})
	}
	return changes
}

// diffController shows only values that are known to be harmless: the controller's environment may hold credentials.
func diffController(before, after []*unstructured.Unstructured) []ops.Change {
	return differ{show: harmlessInController.MatchString}.lists(before, after)
}

// lists compares the objects of the same kind and name.
func (d differ) lists(before, after []*unstructured.Unstructured) []ops.Change {
	index := func(objects []*unstructured.Unstructured) map[string]*unstructured.Unstructured {
		byKey := map[string]*unstructured.Unstructured{}
		for _, object := range objects {
			byKey[published.Key(object)+" "+object.GetNamespace()] = object
		}
		return byKey
	}
	old, wanted := index(before), index(after)
	var changes []ops.Change
	for _, key := range sets.List(sets.KeySet(old).Union(sets.KeySet(wanted))) {
		switch was, is := old[key], wanted[key]; {
		case was == nil:
			changes = append(changes, ops.Change{Object: published.Key(is), Kind: ops.Added})
		case is == nil:
			changes = append(changes, ops.Change{Object: published.Key(was), Kind: ops.Removed})
		case is.GetKind() != api.KindCRD:
			changes = append(changes, d.objects(was, is)...)
		case len(d.objects(was, is)) > 0:
			changes = append(changes, ops.Change{Object: published.Key(is), Kind: ops.Changed})
		}
	}
	return changes
}

func (d differ) objects(before, after *unstructured.Unstructured) []ops.Change {
	return d.values(published.Key(after), before.Object, after.Object)
}

// values compares two documents, down to single values.
func (d differ) values(object string, before, after any) []ops.Change {
	var changes []ops.Change
	var walk func(path string, was, is any)
	walk = func(path string, was, is any) {
		if reflect.DeepEqual(was, is) {
			return
		}
		oldParts, oldOK := d.parts(was)
		newParts, newOK := d.parts(is)
		// A small entry of a list reads better whole.
		wholeEntry := strings.HasSuffix(path, "]") && (was == nil || is == nil)
		if oldOK && newOK && len(oldParts)+len(newParts) > 0 && !wholeEntry {
			for _, step := range sets.List(sets.KeySet(oldParts).Union(sets.KeySet(newParts))) {
				walk(strings.TrimPrefix(path+step, "."), oldParts[step], newParts[step])
			}
			return
		}
		// The entries of other lists are told apart by their place, if there are as many as before.
		oldList, _ := was.([]any)
		if newList, _ := is.([]any); len(oldList) > 0 && len(oldList) == len(newList) && lo.EveryBy(slices.Concat(oldList, newList), func(entry any) bool { _, isMap := entry.(map[string]any); return isMap }) {
			for i := range oldList {
				walk(fmt.Sprintf("%s[%d]", path, i), oldList[i], newList[i])
			}
			return
		}
		change := ops.Change{Object: object, Path: path, Kind: ops.Changed, Old: was, New: is}
		switch {
		case was == nil:
			change.Kind = ops.Added
		case is == nil:
			change.Kind = ops.Removed
		case words.JSON(was) == words.JSON(is):
			// The same number in two Go types.
			return
		}
		if !d.show(path) {
			change = change.Hide()
		}
		changes = append(changes, change)
	}
	walk("", before, after)
	return changes
}

var plainName = regexp.MustCompile(`^[\w-]+$`)

// parts splits a map, or a list whose entries have names, by the step that leads to each part.
func (d differ) parts(value any) (map[string]any, bool) {
	steps := map[string]any{}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, part := range value {
			if plainName.MatchString(name) {
				steps["."+name] = part
			} else {
				steps["["+strconv.Quote(name)+"]"] = part
			}
		}
	case []any:
		for _, entry := range value {
			name := d.entryName(entry)
			if name == "" || steps["["+name+"]"] != nil {
				return nil, false
			}
			steps["["+name+"]"] = entry
		}
	default:
		return nil, false
	}
	return steps, true
}

func (d differ) entryName(entry any) string {
	if fieldpath.Get(entry, d.table.RootVolumeKey) == true {
		return provider.RootVolume
	}
	text := func(name string) string { return fieldpath.Text(entry, name) }
	name := cmp.Or(text("name"), text(d.table.VolumeNameKey))
	if text("key") != "" {
		name = strings.TrimSpace(fmt.Sprint(text("key"), " ", cmp.Or(text("effect"), text("operator"))))
	}
	return strings.Trim(strconv.Quote(name), `"`)
}
