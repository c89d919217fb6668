package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/internal/update/report"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// exitPending is the exit code under --detailed-exitcode when there are changes to apply.
const exitPending = 2

// planOutput prints the plans of one command: for people as they come, or the last one as JSON or Markdown at the end.
type planOutput struct {
	app              *app
	format           planFormat
	detailedExitCode bool
	style            report.Style

	// cluster is the name for a comment's title.
	cluster string
	// specs says what "update cluster -f" stores.
	specs []string

	last *planner.Plan
	rest report.Report
}

type planFormat string

const (
	planTable    planFormat = "table"
	planJSON     planFormat = "json"
	planMarkdown planFormat = "markdown"
)

func (f *planFormat) String() string { return string(*f) }
func (*planFormat) Type() string     { return "string" }

func (f *planFormat) Set(value string) error {
	if *f = planFormat(value); *f != planTable && *f != planJSON && *f != planMarkdown {
		return errors.New("choose table, json or markdown")
	}
	return nil
}

func (o *planOutput) addFlags(cmd *cobra.Command) {
	o.format = planTable
	cmd.Flags().VarP(&o.format, "output", "o", "the format of the plan: table, json, or markdown for a pull-request comment")
	cmd.Flags().BoolVar(&o.detailedExitCode, "detailed-exitcode", false, "exit with 2 when there are changes to apply")
	completeFlag(cmd, "output", oneOf(string(planTable), string(planJSON), string(planMarkdown)))
	o.addStyleFlags(cmd)
}

func (o *planOutput) addStyleFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.style.Details, "details", false, "show every changed field, and how the files and the user data change")
	addShowSecrets(cmd, &o.style.Secrets)
}

func addShowSecrets(cmd *cobra.Command, show *bool) {
	cmd.Flags().BoolVar(show, "show-secrets", false, "show scripts, file assets, annotations and the values of variables, which may be secret")
}

// forPeople is false if stdout takes one document.
func (o *planOutput) forPeople() bool { return o.format != planJSON && o.format != planMarkdown }

// text is where words for people go.
func (o *planOutput) text() io.Writer {
	if o.forPeople() {
		return o.app.out
	}
	return o.app.errOut
}

// request returns an update whose plans and report come here.
func (o *planOutput) request(options update.Options) update.Request {
	o.cluster, options.Out, options.Announce = options.Cluster.Name, o.text(), o.announce
	request := update.NewRequest(drivers.All(), options)
	request.Report = func(found *report.Report) error {
		if o.rest = *found; o.format == planMarkdown {
			return nil
		}
		_, err := io.WriteString(o.text(), o.reportText())
		return err
	}
	return request
}

// shown is the style that the flags ask for. Most secrets are in files, so asking for them implies the details.
func (o *planOutput) shown() report.Style {
	return report.Style{Details: o.style.Details || o.style.Secrets, Secrets: o.style.Secrets}
}

func (o *planOutput) reportText() string {
	text := o.rest.Text(o.shown())
	if len(o.specs) > 0 {
		text = "Specs to store:\n  " + strings.Join(o.specs, "\n  ") + "\n\n" + text
	}
	return text
}

func (o *planOutput) announce(p *planner.Plan) (err error) {
	if o.style.Secrets {
		if p, err = planner.WithSecrets(p); err != nil {
			return err
		}
	}
	if o.last = p; !o.forPeople() {
		return nil
	}
	return planner.Write(o.app.out, p, planner.Style{Color: isTerminal(o.app.out) && os.Getenv("NO_COLOR") == "", Brief: !o.shown().Details})
}

// outcome is how a command that plans has ended.
type outcome struct {
	changed, applied   bool
	findings, refusals finding.List
	// words come between the findings and the summary. Without a summary, the last of them is the verdict.
	words []string
}

// finish prints the findings, what to do next and the summary, and returns the error that sets the exit code.
func (o *planOutput) finish(end outcome) error {
	findings := slices.Concat(end.findings, asWarnings(end.refusals))
	o.app.report(findings)
	if end.changed && !end.applied {
		end.words = append(end.words, o.summary(end.refusals))
	}
	for _, line := range end.words {
		fmt.Fprintln(o.text(), line)
	}
	if err := o.printDocument(end.changed, end.words[len(end.words)-1], findings); err != nil {
		return err
	}
	if end.changed && !end.applied && o.detailedExitCode {
		return exitError{exitPending}
	}
	return nil
}

// summary is the last line of a preview.
func (o *planOutput) summary(refusals finding.List) string {
	parts := planner.Summary(o.last)
	for i, n := range []int{o.rest.Created, o.rest.Modified, o.rest.Deleted} {
		if verb := []string{"create", "modify", "delete"}[i]; n == 1 {
			parts = append(parts, "1 other resource to "+verb)
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d other resources to %s", n, verb))
		}
	}
	if len(parts) == 0 {
		parts = []string{"only the state store changes"}
	}
	text := "Plan: " + strings.Join(parts, ", ") + "."
	if len(refusals) > 0 {
		text += " --yes will refuse."
	}
	return text
}

// fail gives programs the findings that ended the command, with the plan if it got as far as one.
func (o *planOutput) fail(err error) error {
	if findings, ok := errors.AsType[finding.List](err); ok {
		return errors.Join(err, o.printDocument(o.last != nil && o.last.HasChanges(), "Refused.", findings))
	}
	if o.format == planMarkdown {
		return errors.Join(err, o.printDocument(false, "Failed.", finding.List{{Severity: finding.Error, Cause: err.Error()}}))
	}
	return err
}

func (o *planOutput) printDocument(changed bool, verdict string, findings finding.List) error {
	switch o.format {
	case planMarkdown:
		comment := planner.Comment{Title: strings.TrimSpace(programName + " " + o.cluster), Verdict: verdict, Plan: o.last, Findings: o.app.lines(findings), Report: o.reportText()}
		_, err := io.WriteString(o.app.out, comment.Markdown())
		return err
	case planJSON:
		document := planDocument{Changed: changed, Plan: o.last, Findings: findings.Sorted()}
		if o.last == nil {
			document.Plan = &planner.Plan{Groups: []planner.Group{}}
		}
		return printIndented(o.app.out, document)
	}
	return nil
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
	*planner.Plan
	Findings finding.List `json:"findings,omitempty"`
}
