package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/samber/lo"
	"k8s.io/kops/pkg/diff"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// The form of kOps's report.
const (
	creating    = "Will create resources:"
	modifying   = "Will modify resources:"
	deleting    = "Items will be deleted during update:"
	fieldIndent = "  \t"
	diffIndent  = "  \t                    \t"
)

// Report is what a dry run would change beside its Plan: kOps's tasks, and the files of the Karpenter groups.
type Report struct {
	// Created, Modified and Deleted count kOps's tasks.
	Created, Modified, Deleted int
	Specs                      SpecChanges
	// Files are those of the addon.
	Files []FileChange

	entries []reportEntry
	// createdKinds counts the resources to create by kind.
	createdKinds map[string]int
}

// briefCreations is how many resources to create are listed with their fields. Of more, as in a new cluster, only the kinds are.
const briefCreations = 8

// SpecChanges says, a line an object, what an update stores of the specs that it was given.
type SpecChanges []string

func (s SpecChanges) String() string {
	if len(s) == 0 {
		return ""
	}
	return "Specs to store:\n  " + strings.Join(s, "\n  ") + "\n\n"
}

// FileChange is a file in the state store.
type FileChange struct {
	Path string
	// Old is nil if the file is new, and New if it is removed. Both may hold secrets.
	Old, New []byte `json:"-"`
}

// reportEntry is a line of kOps's report, with the diff below it.
type reportEntry struct {
	heading string
	diff    []string
	// versions holds the old and the new text if the diff is of a file.
	versions         []string
	isFile, isScript bool
}

// ParseReport reads kOps's dry-run report. versions returns the old and the new text of a task's file, given the task's key.
func ParseReport(text string, versions func(task string) ([]string, error)) (*Report, error) {
	r := &Report{createdKinds: map[string]int{}}
	counts := map[string]*int{creating: &r.Created, modifying: &r.Modified, deleting: &r.Deleted}
	var section, task string
	for lines := slices.Collect(strings.Lines(text)); len(lines) > 0; {
		e := reportEntry{heading: lines[0]}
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
			if kind, _, _ := strings.Cut(name, "/"); section == creating {
				r.createdKinds[kind]++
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

func (r *Report) String() string { return r.Text(Style{Details: true}) }

// Text returns the report for people.
func (r *Report) Text(style Style) string {
	var out strings.Builder
	out.WriteString(r.Specs.String())
	if style.Details && len(r.Files) > 0 {
		out.WriteString("Will update these files of the state store:\n")
		for _, file := range r.Files {
			file.entry().write(&out, style)
		}
		out.WriteString("\n")
	}
	section := ""
	for _, e := range r.entries {
		if name := strings.TrimSpace(e.heading); name != "" && !strings.HasPrefix(e.heading, " ") {
			section = name
		}
		switch {
		case style.Details || section != creating || r.Created <= briefCreations:
			e.write(&out, style)
		case strings.TrimSpace(e.heading) == creating:
			kinds := lo.Map(slices.Sorted(maps.Keys(r.createdKinds)), func(kind string, _ int) string { return fmt.Sprintf("%s\u00a0(%d)", kind, r.createdKinds[kind]) })
			list := strings.ReplaceAll(wordwrap.WrapString(strings.Join(kinds, ", "), screenWidth-2), "\u00a0", " ")
			fmt.Fprintf(&out, "%s  %s\n  (--details shows each)\n\n", e.heading, strings.ReplaceAll(list, "\n", "\n  "))
		}
	}
	return out.String()
}

func (f FileChange) entry() reportEntry {
	switch {
	case f.New == nil:
		return reportEntry{heading: "  " + f.Path + " (remove)\n"}
	case f.Old == nil:
		return reportEntry{heading: "  " + f.Path + " (create)\n"}
	}
	before, after := string(f.Old), string(f.New)
	isYAML := strings.HasSuffix(f.Path, ".yaml") || f.Path == api.RecordPath
	return reportEntry{
		heading: "  " + f.Path + "\n", diff: strings.Split(strings.TrimSuffix(diff.FormatDiff(before, after), "\n"), "\n"),
		versions: []string{before, after}, isFile: isYAML, isScript: !isYAML,
	}
}

func (e reportEntry) write(out *strings.Builder, style Style) {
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
		fields = slices.DeleteFunc(fields, func(field string) bool { return field == "metadata.generation" })
	}
	if len(fields) == 0 {
		return "changed"
	}
	return words.Brief(fields, ", ") + " changed"
}

// markWidth is the width of "+ ", "- " and the blanks before a line that has not changed.
const markWidth = 2

// hideUserData keeps only the lines that say that the group's nodeup config changed, which has a diff of its own.
func hideUserData(diff []string) []string {
	kept := []string{"  " + fieldpath.Hidden}
	for _, line := range diff {
		if strings.HasPrefix(line[min(markWidth, len(line)):], "NodeupConfigHash: ") {
			kept = append(kept, line)
		}
	}
	return kept
}

// hideFreeText returns the diff between versions of a YAML file, less what may be secret. A line that is in no version is hidden.
func hideFreeText(diff, versions []string) []string {
	shown := map[string]string{}
	for _, file := range versions {
		lines := strings.Split(file, "\n")
		for i, text := range fieldpath.ShownLines(file) {
			if _, known := shown[lines[i]]; !known || text != lines[i] {
				shown[lines[i]] = text
			}
		}
	}
	diff = slices.Clone(diff)
	for i, line := range diff {
		if len(line) <= markWidth || line == "..." {
			continue
		}
		text, known := shown[line[markWidth:]]
		if !known {
			text = fieldpath.Hidden
		}
		diff[i] = line[:markWidth] + text
	}
	return slices.CompactFunc(diff, func(a, b string) bool { return a == b && strings.HasSuffix(a, fieldpath.Hidden) })
}
