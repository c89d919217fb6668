// Package ops holds the options that the methods of cloudup.Client take, and the values that they return.
// A value marshals to the JSON that its command prints, and its String method gives the command's text.
package ops

import (
	"fmt"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Progress is told what a method does while it runs. Say may be called from several goroutines.
type Progress interface {
	// Say receives a line for people, such as what is being waited for.
	Say(line string)
	// Tasks says how many of kOps's tasks are done. When they end, for whatever reason, done is total.
	Tasks(done, total int)
	// Findings receives the warnings and notes that should be read before the method goes on.
	Findings(finding.List)
	// Announce receives what the method is about to do, before it does so: a *Plan, a *Report, a *Roll, Forecasts,
	// a *Deletion, a *Teardown or a *Migration. An error ends the method.
	Announce(fmt.Stringer) error
}

// The flags that give Consent, for remedies to name.
const (
	ReplacementFlag   = "accept-replacement"
	PoolDeletionFlag  = "accept-pool-deletion"
	UnschedulableFlag = "accept-unschedulable"
)

// Consent is what the user has agreed to beyond the update itself.
type Consent struct {
	// AcceptReplacement lets the update replace the nodes of groups that it takes over from stock kOps, or that this release renders differently.
	AcceptReplacement bool
	// AcceptPoolDeletion lets the update delete a NodePool that has nodes, or whose nodes cannot be counted.
	AcceptPoolDeletion bool
	// AcceptUnschedulable lets the update take nodes away although the forecast says that pods would find no other.
	AcceptUnschedulable bool
}

// AsWarnings words refusals for a preview.
func AsWarnings(refusals finding.List) finding.List {
	return lo.Map(refusals, func(f finding.Finding, _ int) finding.Finding {
		f.Severity, f.Cause = finding.Warning, "--yes will refuse, because "+f.Cause
		return f
	})
}

// Style says how a Plan or a Report is printed.
type Style struct {
	Color bool
	// Details shows every changed field, the contents of files, and the files of the addon.
	Details bool
	// Secrets shows free text and the values of variables in a Report. For a Plan, see WithSecrets.
	Secrets bool
}
