package redact

import (
	"slices"
	"strings"
)

// diffIndent starts each line of a diff in kOps's report.
const diffIndent = "  \t                    \t"

// Report returns kOps's dry-run report without user data, and without the parts of stored files that may be secret.
// versions returns the old and the new text of a task's file, given the task's key. A line that is in neither is hidden.
func Report(report string, versions func(task string) ([]string, error)) (string, error) {
	var out strings.Builder
	var task string
	for lines := slices.Collect(strings.Lines(report)); len(lines) > 0; {
		// A heading names a task or one of its fields. Only a field has a diff.
		heading, end := lines[0], 1
		var diff []string
		for ; end < len(lines) && strings.HasPrefix(lines[end], diffIndent); end++ {
			diff = append(diff, strings.TrimSuffix(lines[end][len(diffIndent):], "\n"))
		}
		lines = lines[end:]

		switch name := strings.TrimSpace(heading); {
		case !strings.HasPrefix(heading, "  \t"):
			task = name
		case name == "UserData":
			diff = userDataDiff(diff)
		case name == "Contents" && (strings.HasPrefix(task, "ManagedFile/") || strings.HasPrefix(task, "AddonManifest/")):
			files, err := versions(task)
			if err != nil {
				return "", err
			}
			diff = fileDiff(diff, shownLines(files...))
		}
		out.WriteString(heading)
		for _, line := range diff {
			out.WriteString(diffIndent + line + "\n")
		}
	}
	return out.String(), nil
}

// markWidth is the width of "+ ", "- " and the blanks before a line that has not changed.
const markWidth = 2

// userDataDiff keeps only the lines that say that the group's nodeup config changed, whose own diff is in the report too.
func userDataDiff(diff []string) []string {
	kept := []string{"  " + hidden}
	for _, line := range diff {
		if strings.HasPrefix(line[min(markWidth, len(line)):], "NodeupConfigHash: ") {
			kept = append(kept, line)
		}
	}
	return kept
}

func fileDiff(diff []string, shown map[string]string) []string {
	for i, line := range diff {
		if len(line) < markWidth || line == "..." {
			continue
		}
		text, known := shown[line[markWidth:]]
		if !known {
			text = hidden
		}
		diff[i] = line[:markWidth] + text
	}
	return slices.CompactFunc(diff, func(a, b string) bool { return a == b && strings.HasSuffix(a, hidden) })
}
