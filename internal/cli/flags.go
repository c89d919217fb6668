package cli

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// assignments is the value of --set: a list that is split at commas and, unlike pflag's, may have quotes inside an item.
type assignments []string

func (l *assignments) Set(value string) error {
	if value == "" {
		return nil
	}
	// YAML for an annotation has commas and quotes of its own, so it runs up to the next field.
	if items := splitAtFields(value); !strings.Contains(value, "\n") && slices.ContainsFunc(items, input.IsAnnotationEdit) {
		*l = append(*l, items...)
		return nil
	}
	// A CSV reader would drop all lines but the first.
	if strings.Contains(strings.TrimSpace(value), "\n") && !strings.HasPrefix(value, `"`) {
		*l = append(*l, value)
		return nil
	}
	reader := csv.NewReader(strings.NewReader(value))
	reader.LazyQuotes = true
	items, err := reader.Read()
	*l = append(*l, items...)
	return err
}

var nextField = regexp.MustCompile(`,(cluster\.|instancegroup\.)?(spec|metadata)\.[^\s,=]+=`)

func splitAtFields(value string) (items []string) {
	start := 0
	for _, found := range nextField.FindAllStringIndex(value, -1) {
		items, start = append(items, value[start:found[0]]), found[0]+1
	}
	return append(items, value[start:])
}

func (l *assignments) String() string { return strings.Join(*l, ",") }

func (*assignments) Type() string { return "strings" }

// dryRunFlags make a "create" command print its objects in place of storing them.
type dryRunFlags struct {
	enabled bool
	format  string
}

func (d *dryRunFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&d.enabled, "dry-run", false, "print the objects and store nothing; needs --output")
	cmd.Flags().StringVarP(&d.format, "output", "o", "", "the format of --dry-run: yaml or json")
	completeFlag(cmd, "output", oneOf("yaml", "json"))
}

func (d *dryRunFlags) check() error {
	if d.enabled && d.format != "yaml" && d.format != "json" {
		return errors.New("--dry-run needs --output yaml or --output json")
	}
	return nil
}

// print writes the objects byte for byte as kOps does, which in JSON is with commas between them and no brackets.
func (d *dryRunFlags) print(out io.Writer, objects ...runtime.Object) error {
	encode, separator := kopscodecs.ToVersionedYaml, "\n---\n\n"
	if d.format == "json" {
		encode, separator = kopscodecs.ToVersionedJSON, ","
	}
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		var err error
		if documents[i], err = encode(object); err != nil {
			return fmt.Errorf("encoding %T: %w", object, err)
		}
	}
	_, err := out.Write(bytes.Join(documents, []byte(separator)))
	return err
}

// withYes returns the command line that applies what this one previews.
func withYes(cmd *cobra.Command) string {
	line := slices.Concat(strings.Fields(cmd.CommandPath()), cmd.Flags().Args())
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		if f.Value.String() == f.DefValue || slices.Contains([]string{"output", "detailed-exitcode", "details", "show-secrets", "target", "v"}, f.Name) {
			return
		}
		for _, value := range values {
			switch {
			case value == f.NoOptDefVal:
				line = append(line, "--"+f.Name)
			case f.NoOptDefVal != "":
				line = append(line, "--"+f.Name+"="+value)
			case f.Shorthand != "":
				line = append(line, "-"+f.Shorthand, value)
			default:
				line = append(line, "--"+f.Name, value)
			}
		}
	})
	return strings.Join(lo.Map(line, func(word string, _ int) string { return words.Shell(fieldpath.WithoutLogins(word)) }), " ") + " --yes"
}

// format is the value of -o.
type format struct {
	name    string
	choices []string
}

// addFormat adds the -o of a command that prints a table, JSON or YAML.
func addFormat(cmd *cobra.Command, more ...string) *format {
	choices := append([]string{"table", "json", "yaml"}, more...)
	return addChoiceOfFormats(cmd, "the format: "+strings.Join(choices, ", "), choices...)
}

// addChoiceOfFormats adds a -o whose default is the first choice.
func addChoiceOfFormats(cmd *cobra.Command, usage string, choices ...string) *format {
	f := &format{choices[0], choices}
	cmd.Flags().VarP(f, "output", "o", usage)
	completeFlag(cmd, "output", oneOf(choices...))
	return f
}

func (f *format) String() string { return f.name }

func (*format) Type() string { return "string" }

func (f *format) Set(value string) error {
	if f.name = value; !slices.Contains(f.choices, value) {
		return fmt.Errorf("choose one of %s", strings.Join(f.choices, ", "))
	}
	return nil
}

// print writes the value as JSON or YAML, and for any other format the text.
func (f *format) print(out io.Writer, value any, text string) (err error) {
	data := []byte(text)
	switch f.name {
	case "json":
		return json.NewEncoder(out).Encode(value)
	case "yaml":
		data, err = yaml.Marshal(value)
	}
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

func addYes(cmd *cobra.Command, yes *bool, usage string) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, usage)
}

func (a *app) addGroups(cmd *cobra.Command, groups *[]string, usage string) {
	cmd.Flags().StringSliceVar(groups, "instance-group", nil, usage)
	completeFlag(cmd, "instance-group", a.completeGroupName)
}

// addConsent adds the flags by which a user agrees to what an update would refuse.
func addConsent(cmd *cobra.Command, consent *ops.Consent, forUpdate bool) {
	if forUpdate {
		cmd.Flags().BoolVar(&consent.AcceptRolledBack, ops.RolledBackFlag, false, "publish a version of a group that has been rolled back")
		cmd.Flags().BoolVar(&consent.AcceptReplacement, ops.ReplacementFlag, false,
			"replace the nodes of groups that are taken over from stock kOps, or that this release renders differently")
	}
	cmd.Flags().BoolVar(&consent.AcceptPoolDeletion, ops.PoolDeletionFlag, false, "delete NodePools that still have nodes, and so drain these all at once")
	addAcceptUnschedulable(cmd, &consent.AcceptUnschedulable)
}

func addAcceptUnschedulable(cmd *cobra.Command, accept *bool) {
	cmd.Flags().BoolVar(accept, ops.UnschedulableFlag, false, "go on although the forecast says that pods would find no node, or none can be made")
}

// addStepFlags adds the flags that "rolling-update cluster" and "delete instance" share.
func (a *app) addStepFlags(cmd *cobra.Command, o *ops.StepOptions, cloudOnly *bool) {
	flags := cmd.Flags()
	flags.BoolVar(cloudOnly, "cloudonly", false, "leave the API server alone: no drain, no validation, and so downtime")
	flags.DurationVar(&o.ValidationTimeout, "validation-timeout", o.ValidationTimeout, "how long to wait for new nodes to join, for the cluster to validate, and for moved pods to be ready")
	flags.DurationVar(&o.DrainTimeout, "drain-timeout", o.DrainTimeout, "how long to wait for a node to drain; 0 is no limit")
	flags.DurationVar(&o.PostDrainDelay, "post-drain-delay", o.PostDrainDelay, "the pause between draining and terminating a node that is not Karpenter's")
	flags.BoolVar(&o.FailOnDrainError, "fail-on-drain-error", o.FailOnDrainError, "keep a node that cannot be drained; if false, remove it with its pods")
	flags.BoolVar(&o.FailOnValidate, "fail-on-validate-error", o.FailOnValidate, "stop if the cluster does not validate, or moved pods are not ready, in time")
	addValidateCount(cmd, o)
	a.access.AddCommonFlags(flags)
}

func addValidateCount(cmd *cobra.Command, o *ops.StepOptions) {
	cmd.Flags().IntVar(&o.ValidateCount, "validate-count", o.ValidateCount, "how many validations in a row must pass after a step")
}

// addIntervals adds the pauses that "rolling-update cluster" and "reconcile cluster" share.
func addIntervals(cmd *cobra.Command, o *ops.StepOptions) {
	cmd.Flags().DurationVar(&o.ControlPlaneInterval, "control-plane-interval", o.ControlPlaneInterval, "the pause after a control-plane node has gone")
	cmd.Flags().DurationVar(&o.NodeInterval, "node-interval", o.NodeInterval, "the pause after a worker has gone")
}

func oneArgument(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return errors.New("expected one argument: " + what)
		}
		return nil
	}
}

// parseRoles reads the values of --instance-group-roles.
func parseRoles(names []string) (roles []kops.InstanceGroupRole, _ error) {
	for _, name := range names {
		role, known := kops.ParseInstanceGroupRole(name, true)
		if !known {
			return nil, fmt.Errorf("--instance-group-roles: invalid instance group role %q", name)
		}
		roles = append(roles, role)
	}
	return roles, nil
}

func addSoak(cmd *cobra.Command, soak *time.Duration) {
	cmd.Flags().DurationVar(soak, "soak", 0, "how long to watch the workloads for restarts after each step in a Karpenter group (default for a canary: a minute after its first step and its last)")
}
