package cli

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kops-karpenter/kops-karpenter/internal/update/plan"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// exitPending is the exit code under --detailed-exitcode when there are changes to apply.
const exitPending = 2

// planOutput prints the plans of one command: for people as they come, or the last one as JSON at the end.
type planOutput struct {
	app              *app
	format           planFormat
	detailedExitCode bool
	last             *plan.Plan
}

type planFormat string

const (
	planTable planFormat = "table"
	planJSON  planFormat = "json"
)

func (f *planFormat) String() string { return string(*f) }
func (*planFormat) Type() string     { return "string" }

func (f *planFormat) Set(value string) error {
	if *f = planFormat(value); *f != planTable && *f != planJSON {
		return errors.New("choose table or json")
	}
	return nil
}

func (o *planOutput) addFlags(cmd *cobra.Command) {
	o.format = planTable
	cmd.Flags().VarP(&o.format, "output", "o", "the format of the plan: table or json")
	cmd.Flags().BoolVar(&o.detailedExitCode, "detailed-exitcode", false, "exit with 2 when there are changes to apply")
	completeFlag(cmd, "output", oneOf(string(planTable), string(planJSON)))
}

// text is where words for people go.
func (o *planOutput) text() io.Writer {
	if o.format == planJSON {
		return o.app.errOut
	}
	return o.app.out
}

func (o *planOutput) announce(p *plan.Plan) error {
	if o.last = p; o.format == planJSON {
		return nil
	}
	file, isFile := o.app.out.(*os.File)
	return p.Print(o.app.out, isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

// finish reports the findings, and returns the error that sets the exit code.
func (o *planOutput) finish(changed, pending bool, findings finding.List) error {
	o.app.report(findings)
	if err := o.printJSON(changed, findings); err != nil {
		return err
	}
	if pending && o.detailedExitCode {
		return exitError{exitPending}
	}
	return nil
}

// fail gives programs the findings that ended the command, with the plan if it got as far as one.
func (o *planOutput) fail(err error) error {
	if findings, ok := errors.AsType[finding.List](err); ok {
		return errors.Join(err, o.printJSON(o.last != nil && o.last.HasChanges(), findings))
	}
	return err
}

func (o *planOutput) printJSON(changed bool, findings finding.List) error {
	if o.format != planJSON {
		return nil
	}
	document := planDocument{Changed: changed, Plan: o.last, Findings: findings.Sorted()}
	if o.last == nil {
		document.Plan = &plan.Plan{Groups: []plan.Group{}}
	}
	return printIndented(o.app.out, document)
}

func printIndented(out io.Writer, document any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

//promise:json update cluster
//promise:json diff
type planDocument struct {
	Changed bool `json:"changed"`
	*plan.Plan
	Findings finding.List `json:"findings,omitempty"`
}

// asWarnings words the refusals of an update for a command that only previews it.
func asWarnings(refusals finding.List) finding.List {
	warnings := slices.Clone(refusals)
	for i := range warnings {
		warnings[i].Severity, warnings[i].Cause = finding.Warning, "--yes will refuse, because "+warnings[i].Cause
	}
	return warnings
}
