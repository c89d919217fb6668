package provider

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// FieldOutput is a path of the NodePool or the NodeClass that a field feeds, with all that is below it.
type FieldOutput struct {
	// Path may have a * in a step. A requirement's step is its key, and the root volume's is RootVolume.
	Path string
	// Field is the field to blame for a bad value, if it is not just the row's. "[*]" stands for the entry that the path comes from.
	Field string
	// Cause is what a plan says has changed, if it is not the row's field.
	Cause string
}

const (
	// RootVolume is the step to the root volume in a list of volumes.
	RootVolume = "root"
	// Itself is the Cause of an output that can change while the row's field does not, so that a plan names the output.
	Itself = "itself"
)

// RequirementPath returns the path of a NodePool's requirement on a label.
func RequirementPath(key string) string { return "spec.template.spec.requirements[" + key + "]" }

// Path returns the main output of a group's field, or "" if it has none.
func (t Fields) Path(field string) string {
	for _, rows := range [][]Field{t.Group, groupRows} {
		if i := slices.IndexFunc(rows, func(r Field) bool { return r.Field == field && len(r.Outputs) > 0 }); i >= 0 {
			return rows[i].Outputs[0].Path
		}
	}
	return ""
}

// Script returns the path of the NodeClass that holds the bootstrap script.
func (t Fields) Script() string { return t.Path("additionalUserData") }

// FieldSource is the field that a generated path comes from.
type FieldSource struct {
	// Field is a whole path, such as spec.image. It is empty if only a patch or the program writes the output.
	Field     string
	OnCluster bool
	// Cause names the field in a plan. It is empty if the plan is to name the generated path.
	Cause string
	// Key is what the output's * stood for, and Rest holds the steps below the output.
	Key  string
	Rest []string
}

// Source finds the longest output that covers a path.
func (t Fields) Source(path []string) (source FieldSource, found bool) {
	longest := 0
	search := func(onCluster bool, rows []Field) {
		for _, row := range rows {
			for _, output := range row.Outputs {
				key, rest, ok := match(fieldpath.Split(output.Path), path)
				if !ok || len(output.Path) <= longest {
					continue
				}
				longest = len(output.Path)
				source = FieldSource{Field: cmp.Or(output.Field, row.Field), OnCluster: onCluster, Key: key, Rest: rest}
				if source.Field != "" && source.Field != NameField {
					source.Field = "spec." + source.Field
				}
				if output.Cause != Itself {
					source.Cause = cmp.Or(output.Cause, row.Field)
				}
			}
		}
	}
	search(false, slices.Concat(t.Group, groupRows, otherRows))
	search(true, t.Cluster)
	return source, longest > 0
}

func match(pattern, path []string) (key string, rest []string, ok bool) {
	if len(path) < len(pattern) {
		return "", nil, false
	}
	for i, step := range pattern {
		prefix, suffix, wild := strings.Cut(step, "*")
		middle, starts := strings.CutPrefix(path[i], prefix)
		middle, ends := strings.CutSuffix(middle, suffix)
		if !starts || !ends || !wild && middle != "" {
			return "", nil, false
		}
		key += middle
	}
	return key, path[len(pattern):], true
}

// Maps returns the row of a mapped field.
func Maps(field, text string, outputs ...FieldOutput) Field {
	return Field{Field: field, Handling: Mapped(text), Outputs: outputs}
}

// To returns the output at a path, for a row that needs no other field or cause.
func To(path string) FieldOutput { return FieldOutput{Path: path} }
