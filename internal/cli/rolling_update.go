package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
)

// exitDeclined is kOps's exit code when the user stops an interactive rolling update.
const exitDeclined = 3

func (a *app) newRollingUpdateClusterCommand() *cobra.Command {
	o := nodes.DefaultRollOptions()
	var reach fleetFlags
	var interactive, accept bool
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Replace the nodes that are out of date",
		Long: `Replaces the nodes that "update cluster" has put out of date, and those annotated with kops.k8s.io/needs-update.
Bastions and the control plane go first, then the workers group by group, and the cluster is validated between steps.

A Karpenter node gets its replacement first wherever its pool has room. PodDisruptionBudgets and karpenter.sh/do-not-disrupt
are honoured. The run stops if new nodes fail to join, or if the workloads that a step has moved are less ready than before.
After an interrupt, run the command again to carry on.`,
		Example: `  # See what would be replaced.
  ` + programName + ` rolling-update cluster

  # Try a change on one node of each group.
  ` + programName + ` rolling-update cluster --max-nodes 1 --soak 10m --yes

  # Replace every node of one group.
  ` + programName + ` rolling-update cluster --instance-group ingress --force --yes`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if !o.Yes {
				setGCPercent(shortRunGC)
			}
			f, err := reach.open(ctx, a, args)
			if err != nil {
				return err
			}
			if o.Out = a.out; interactive {
				o.Confirm = func(replaced string) (bool, error) { return a.confirmNext(ctx, replaced) }
			}
			o.Forecast = podCheck{a, a.out, o.Yes, accept}.replacing(f)
			return nodes.Roll(ctx, f, o)
		},
	}

	var roles []string
	for _, role := range kops.AllInstanceGroupRoles {
		roles = append(roles, role.ToLowerString())
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.Yes, "yes", "y", false, "replace the nodes, instead of listing them")
	flags.BoolVar(&o.Force, "force", false, "also replace the nodes that are up to date")
	flags.BoolVarP(&interactive, "interactive", "i", false, "replace one node at a time, and ask before the next")
	flags.StringSliceVar(&o.Groups, "instance-group", nil, "roll only these groups")
	flags.StringSliceVar(&o.Roles, "instance-group-roles", nil, "roll only the groups with these roles: "+strings.Join(roles, ", "))
	flags.IntVar(&o.MaxNodes, "max-nodes", 0, "replace at most this many nodes in each group; 0 is no limit")
	flags.DurationVar(&o.Soak, "soak", 0, "after each step in a Karpenter group, how long to watch the moved pods for restarts")
	flags.DurationVar(&reach.access.Admin, "admin", kubeconfig.DefaultKubecfgAdminLifetime, "the lifetime of the certificate that the run uses")
	flags.DurationVar(&o.NodeInterval, "node-interval", o.NodeInterval, "the pause after a worker has gone")
	flags.DurationVar(&o.BastionInterval, "bastion-interval", o.BastionInterval, "the pause after a bastion has gone")
	for _, name := range []string{"control-plane-interval", "master-interval"} {
		flags.DurationVar(&o.ControlPlaneInterval, name, o.ControlPlaneInterval, "the pause after a control-plane node has gone")
	}
	utilruntime.Must(flags.MarkDeprecated("master-interval", "use --control-plane-interval"))
	addReplacementFlags(flags, &o, &reach)
	addAcceptUnschedulable(flags, &accept)
	completeFlag(cmd, "instance-group", a.completeGroupName)
	completeFlag(cmd, "instance-group-roles", oneOf(roles...))
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		switch name {
		case "ig", "instance-groups":
			return "instance-group"
		case "role", "roles", "instance-group-role":
			return "instance-group-roles"
		}
		return pflag.NormalizedName(name)
	})
	return cmd
}

// addReplacementFlags adds the flags that "rolling-update cluster" and "delete instance" share.
func addReplacementFlags(flags *pflag.FlagSet, o *nodes.RollOptions, reach *fleetFlags) {
	flags.BoolVar(&reach.cloudOnly, "cloudonly", false, "leave the API server alone: no drain, no validation, and so downtime")
	flags.DurationVar(&o.ValidationTimeout, "validation-timeout", o.ValidationTimeout, "how long to wait for new nodes to join, for the cluster to validate, and for moved pods to be ready")
	flags.IntVar(&o.ValidateCount, "validate-count", o.ValidateCount, "how many validations in a row must pass after a step")
	flags.DurationVar(&o.DrainTimeout, "drain-timeout", o.DrainTimeout, "how long to wait for a node to drain; 0 is no limit")
	flags.DurationVar(&o.PostDrainDelay, "post-drain-delay", o.PostDrainDelay, "the pause between draining and terminating a node that is not Karpenter's")
	flags.BoolVar(&o.FailOnDrainError, "fail-on-drain-error", o.FailOnDrainError, "keep a node that cannot be drained; if false, remove it with its pods")
	flags.BoolVar(&o.FailOnValidate, "fail-on-validate-error", o.FailOnValidate, "stop if the cluster does not validate, or moved pods are not ready, in time")
	reach.access.AddCommonFlags(flags)
}

func (a *app) confirmNext(ctx context.Context, replaced string) (askAgain bool, err error) {
	for {
		answer, err := a.ask(ctx, "Replaced "+replaced+". Go on? [Y]es, [n]o, [a]lways:")
		switch {
		case err != nil:
			return false, errors.Join(errors.New("--interactive needs an answer"), err)
		case answer == "" || answer == "y" || answer == "yes":
			return true, nil
		case answer == "a" || answer == "always":
			return false, nil
		case answer == "n" || answer == "no":
			return false, exitError{exitDeclined}
		}
	}
}
