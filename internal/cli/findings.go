package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	// sharedFrom is the number of objects from which a finding that they share is printed once.
	sharedFrom = 5
	maxNamed   = 10
)

// report prints findings for people.
func (a *app) report(findings finding.List) {
	for _, line := range a.lines(findings) {
		fmt.Fprintln(a.errOut, line)
	}
}

// lines words the findings, the gravest first. One that many objects share gets one line, with the place of the first, unless -v is given.
func (a *app) lines(findings finding.List) []string {
	shared := func(f finding.Finding) finding.Finding {
		kind, _, _ := strings.Cut(f.Object, "/")
		return finding.Finding{Severity: f.Severity, Object: kind, Field: f.Field, Cause: f.Cause, Remedy: f.Remedy}
	}
	findings = findings.Sorted()
	names := map[finding.Finding][]string{}
	for _, f := range findings {
		if _, name, named := strings.Cut(f.Object, "/"); named && !a.verbose() {
			names[shared(f)] = slices.Compact(append(names[shared(f)], name))
		}
	}
	var lines []string
	printed := map[finding.Finding]bool{}
	for _, f := range findings {
		key := shared(f)
		if all := names[key]; len(all) >= sharedFrom {
			if printed[key] {
				continue
			}
			printed[key], f.Object = true, key.Object+"/"+strings.Join(all[:min(len(all), maxNamed)], ", ")
			if len(all) > maxNamed {
				f.Object += fmt.Sprintf(" and %d more (-v=1 lists them)", len(all)-maxNamed)
			}
		}
		lines = append(lines, f.String())
	}
	return lines
}

// asWarnings words the refusals of an update for a command that only previews it.
func asWarnings(refusals finding.List) finding.List {
	warnings := slices.Clone(refusals)
	for i := range warnings {
		warnings[i].Severity, warnings[i].Cause = finding.Warning, "--yes will refuse, because "+warnings[i].Cause
	}
	return warnings
}
