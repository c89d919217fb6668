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

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// exitPending is the exit code under --detailed-exitcode when there are changes to apply.
const exitPending = 2

// planOutput prints the plans of one command: for people as they come, or the last one as JSON or Markdown at the end.
type planOutput struct {
	*app
	// format is nil for a command that has only the table.
	format           *format
	detailedExitCode bool
	style            ops.Style

	// cluster is the name for a comment's title.
	cluster string

	last     *ops.Plan
	rest     ops.Report
	rollouts []ops.Rollout
}

func (o *planOutput) addFlags(cmd *cobra.Command) {
	o.format = addChoiceOfFormats(cmd, "the format of the plan: table, json, or markdown for a pull-request comment", "table", "json", "markdown")
	cmd.Flags().BoolVar(&o.detailedExitCode, "detailed-exitcode", false, "exit with 2 when there are changes to apply")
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
func (o *planOutput) forPeople() bool { return !o.is("json") && !o.is("markdown") }

// text is where words for people go.
func (o *planOutput) text() io.Writer {
	if o.forPeople() {
		return o.out
	}
	return o.errOut
}

func (o *planOutput) is(name string) bool { return o.format != nil && o.format.name == name }

// shown is the style that the flags ask for. Most secrets are in files, so asking for them implies the details.
func (o *planOutput) shown() ops.Style {
	return ops.Style{Details: o.style.Details || o.style.Secrets, Secrets: o.style.Secrets, Color: isTerminal(o.out) && os.Getenv("NO_COLOR") == ""}
}

// watch makes the Client's plans and reports come here.
func (o *planOutput) watch(c *cloudup.Client) *cloudup.Client {
	o.cluster, c.Progress = c.ClusterName, o
	return c
}

// Announce implements ops.Progress.
func (o *planOutput) Announce(intent fmt.Stringer) (err error) {
	switch intent := intent.(type) {
	case *ops.Plan:
		if o.last = intent; o.style.Secrets {
			o.last = intent.WithSecrets()
		}
		if o.forPeople() {
			_, err = io.WriteString(o.out, o.last.Text(o.shown()))
		}
	case ops.SpecChanges:
		// They are printed with the report, or in a comment that says why there is none.
		o.rest.Specs = intent
	case *ops.Report:
		if o.rest = *intent; !o.is("markdown") {
			_, err = io.WriteString(o.text(), o.rest.Text(o.shown()))
		}
	default:
		err = o.app.Announce(intent)
	}
	return err
}

// outcome is how a command that plans has ended.
type outcome struct {
	changed, applied   bool
	findings, refusals finding.List
	// words are the last lines of a command that has applied its plan, and end with the verdict.
	words []string
	// next is the command line that applies a preview.
	next string
}

// finish prints the findings, what to do next and the summary, and returns the error that sets the exit code.
func (o *planOutput) finish(end outcome) error {
	findings := slices.Concat(end.findings, ops.AsWarnings(end.refusals))
	o.Findings(findings)
	unchecked := !end.changed && !end.applied && o.last != nil && o.last.Unchecked != ""
	switch {
	case end.applied:
	case end.changed:
		if end.next != "" && len(end.refusals) == 0 {
			// The first words are kOps's, since scripts look for them.
			end.words = append(end.words, "Must specify --yes to apply changes: "+end.next)
		}
		end.words = append(end.words, o.summary(end.refusals))
	case unchecked:
		end.words = []string{"The specs are applied, but it is not known whether the cluster matches them."}
	case end.words == nil:
		end.words = []string{"No changes need to be applied"}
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
	if unchecked && o.detailedExitCode {
		return errors.New(o.last.Unchecked)
	}
	return nil
}

// summary is the last line of a preview.
func (o *planOutput) summary(refusals finding.List) string {
	parts := o.last.Summary()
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
		text += " --yes will refuse, for the reasons above."
	}
	return text
}

// fail gives programs the findings that ended the command, with the plan if it got as far as one.
func (o *planOutput) fail(err error) error {
	if findings, ok := errors.AsType[finding.List](err); ok {
		return errors.Join(err, o.printDocument(o.last != nil && o.last.HasChanges(), "Refused.", findings))
	}
	if o.is("markdown") {
		return errors.Join(err, o.printDocument(false, "Failed.", finding.List{{Severity: finding.Error, Cause: err.Error()}}))
	}
	return err
}

func (o *planOutput) printDocument(changed bool, verdict string, findings finding.List) error {
	switch {
	case o.is("markdown"):
		comment := ops.Comment{Title: strings.TrimSpace(programName + " " + o.cluster), Verdict: verdict, Plan: o.last, Findings: o.lines(findings), Report: o.rest.Text(o.shown())}
		_, err := io.WriteString(o.out, comment.Markdown())
		return err
	case o.is("json"):
		document := planDocument{Changed: changed, Plan: o.last, Rollouts: o.rollouts, Findings: findings.Sorted()}
		if o.last == nil {
			document.Plan = &ops.Plan{Groups: []ops.GroupPlan{}}
		}
		return printIndented(o.out, document)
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
	*ops.Plan
	Rollouts []ops.Rollout `json:"rollouts,omitempty"`
	Findings finding.List  `json:"findings,omitempty"`
}
