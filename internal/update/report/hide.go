package report

import (
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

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
