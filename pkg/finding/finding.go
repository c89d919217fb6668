// Package finding describes what is wrong with a spec, or worth knowing about it, in the user's terms.
package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Severity says what a finding does to the command that made it.
type Severity string

const (
	// Error stops the command before anything is written.
	Error Severity = "error"
	// Warning reports a part of the spec that does not take effect as written.
	Warning Severity = "warning"
	// Note reports a default or a consequence that the user may not expect.
	Note Severity = "note"
)

// Finding is one statement about one field.
type Finding struct {
	Severity Severity `json:"severity"`
	// Object is the kind and name, as in "InstanceGroup/nodes".
	Object string `json:"object,omitempty"`
	// Field is the path as the user spelt it, as in "spec.maxPrice".
	Field string `json:"field,omitempty"`
	// File and Line locate the field when it was read from a file.
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`
}

// String formats the finding on one line.
func (f Finding) String() string {
	place := f.File
	if f.Line > 0 {
		place = fmt.Sprintf("%s:%d", f.File, f.Line)
	}
	parts := slices.DeleteFunc([]string{string(f.Severity), place, f.Object, f.Field, f.Cause}, func(s string) bool { return s == "" })
	text := strings.Join(parts, ": ")
	if f.Remedy != "" {
		text += ". " + f.Remedy
	}
	return text
}

// List holds all the findings of a run. As an error, it is a list with at least one Error in it.
type List []Finding

// HasErrors reports whether any finding is an Error.
func (l List) HasErrors() bool {
	return slices.ContainsFunc(l, func(f Finding) bool { return f.Severity == Error })
}

// Err returns the list as an error if it holds an Error, and nil otherwise. errors.As gets the list back.
func (l List) Err() error {
	if !l.HasErrors() {
		return nil
	}
	return l
}

// Error lists the findings, one a line.
func (l List) Error() string {
	lines := make([]string, len(l))
	for i, f := range l {
		lines[i] = f.String()
	}
	return strings.Join(lines, "\n")
}

// Sorted returns the findings without repeats, the gravest first, then by place.
func (l List) Sorted() List {
	order := []Severity{Error, Warning, Note}
	sorted := slices.Clone(l)
	slices.SortFunc(sorted, func(a, b Finding) int {
		return cmp.Or(
			cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity)),
			cmp.Compare(a.Object, b.Object), cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line),
			cmp.Compare(a.Field, b.Field), cmp.Compare(a.Cause, b.Cause))
	})
	return slices.Compact(sorted)
}

// Reporter adds findings about one object to a list.
type Reporter struct {
	list   *List
	object string
}

// For returns a Reporter that adds to l the findings about the object of that kind and name.
func (l *List) For(kind, name string) Reporter {
	return Reporter{list: l, object: kind + "/" + name}
}

// Add reports a finding. The cause is a clause and the remedy a sentence, each without a full stop.
func (r Reporter) Add(severity Severity, field, cause, remedy string) {
	*r.list = append(*r.list, Finding{Severity: severity, Object: r.object, Field: field, Cause: cause, Remedy: remedy})
}

// Error reports a finding that stops the command.
func (r Reporter) Error(field, cause, remedy string) { r.Add(Error, field, cause, remedy) }

// Warning reports a field that does not take effect as written.
func (r Reporter) Warning(field, cause, remedy string) { r.Add(Warning, field, cause, remedy) }

// Note reports something that the user may not expect.
func (r Reporter) Note(field, cause, remedy string) { r.Add(Note, field, cause, remedy) }
