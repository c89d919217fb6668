// Package report holds what a preview says beside the plan: kOps's report on its tasks, and the files of the Karpenter groups.
package report

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/diff"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// The form of kOps's report.
const (
	creating    = "Will create resources:"
	modifying   = "Will modify resources:"
	deleting    = "Items will be deleted during update:"
	fieldIndent = "  \t"
	diffIndent  = "  \t                    \t"
)

// Report is what a dry run would change.
type Report struct {
	// Created, Modified and Deleted count kOps's tasks.
	Created, Modified, Deleted int
	// Files are those of the addon.
	Files []File

	entries []entry
}

// File is a file in the state store. Old is nil if it is new, and New if it is removed.
type File struct {
	Path     string
	Old, New []byte
}

// entry is a line of kOps's report, with the diff below it.
type entry struct {
	heading string
	diff    []string
	// versions holds the old and the new text if the diff is of a file.
	versions         []string
	isFile, isScript bool
}

// Parse reads kOps's dry-run report. versions returns the old and the new text of a task's file, given the task's key.
func Parse(text string, versions func(task string) ([]string, error)) (*Report, error) {
	r := &Report{}
	counts := map[string]*int{creating: &r.Created, modifying: &r.Modified, deleting: &r.Deleted}
	var section, task string
	for lines := slices.Collect(strings.Lines(text)); len(lines) > 0; {
		e := entry{heading: lines[0]}
		for lines = lines[1:]; len(lines) > 0 && strings.HasPrefix(lines[0], diffIndent); lines = lines[1:] {
			e.diff = append(e.diff, strings.TrimSuffix(lines[0][len(diffIndent):], "\n"))
		}
		switch name := strings.TrimSpace(e.heading); {
		case name == "":
		case !strings.HasPrefix(e.heading, " "):
			section = name
		case !strings.HasPrefix(e.heading, fieldIndent):
			if task = name; counts[section] != nil {
				*counts[section]++
			}
		case name == "UserData":
			e.isScript = true
		case name == "Contents":
			var err error
			if e.versions, err = versions(task); err != nil {
				return nil, err
			}
			e.isFile = true
		}
		r.entries = append(r.entries, e)
	}
	return r, nil
}

// Style says how much is shown.
type Style struct {
	// Details shows the contents of files, and the files of the addon.
	Details bool
	// Secrets shows free text and the values of variables.
	Secrets bool
}

// Text returns the report for people.
func (r *Report) Text(style Style) string {
	var out strings.Builder
	if style.Details && len(r.Files) > 0 {
		out.WriteString("Will update these files of the state store:\n")
		for _, file := range r.Files {
			file.entry().write(&out, style)
		}
		out.WriteString("\n")
	}
	for _, e := range r.entries {
		e.write(&out, style)
	}
	return out.String()
}

func (f File) entry() entry {
	switch {
	case f.New == nil:
		return entry{heading: "  " + f.Path + " (remove)\n"}
	case f.Old == nil:
		return entry{heading: "  " + f.Path + " (create)\n"}
	}
	before, after := string(f.Old), string(f.New)
	isYAML := strings.HasSuffix(f.Path, ".yaml") || f.Path == api.RecordPath
	return entry{
		heading: "  " + f.Path + "\n", diff: strings.Split(strings.TrimSuffix(diff.FormatDiff(before, after), "\n"), "\n"),
		versions: []string{before, after}, isFile: isYAML, isScript: !isYAML,
	}
}

func (e entry) write(out *strings.Builder, style Style) {
	lines := e.diff
	switch {
	case e.isFile && !style.Details:
		fmt.Fprintf(out, "%s\t%s\n", strings.TrimSuffix(e.heading, "\n"), changedFields(e.versions))
		return
	case e.isScript && !style.Details:
		fmt.Fprintf(out, "%s\tchanged\n", strings.TrimSuffix(e.heading, "\n"))
		return
	case style.Secrets:
	case e.isScript:
		lines = hideUserData(lines)
	case e.isFile:
		lines = hideFreeText(lines, e.versions)
	}
	out.WriteString(e.heading)
	for _, line := range lines {
		out.WriteString(diffIndent + line + "\n")
	}
}

// changedFields names what differs in a file that holds one YAML document.
func changedFields(versions []string) string {
	var before, after map[string]any
	if len(versions) != 2 || strings.Contains(versions[0]+versions[1], "\n---\n") ||
		yaml.Unmarshal([]byte(versions[0]), &before) != nil || yaml.Unmarshal([]byte(versions[1]), &after) != nil {
		return "changed"
	}
	fields := fieldpath.Differences("", before, after)
	if len(fields) > 1 {
		fields = slices.DeleteFunc(fields, func(field string) bool { return field == ".metadata.generation" })
	}
	if len(fields) == 0 {
		return "changed"
	}
	return fieldpath.Brief(fields) + " changed"
}
