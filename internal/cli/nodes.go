package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/duration"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/pkg/validation"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

const (
	// exitInvalid is the exit code of a validation that was made, and failed.
	exitInvalid = 2
	// exitDeclined is kOps's exit code when the user stops an interactive rolling update.
	exitDeclined = 3
)

func (a *app) newRollingUpdateClusterCommand() *cobra.Command {
	o := ops.RollOptions{StepOptions: ops.DefaultStepOptions()}
	var interactive bool
	var roleNames []string
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Replace the nodes that are out of date",
		Long: `Replaces the nodes that "update cluster" has put out of date, and those annotated with kops.k8s.io/needs-update.
Bastions and the control plane go first, then the workers group by group, and the cluster is validated between steps.

A Karpenter node gets its replacement first wherever its pool has room. PodDisruptionBudgets and karpenter.sh/do-not-disrupt
are honoured. The run stops if new nodes fail to join, or if the workloads that a step has moved are less ready than before.
After an interrupt, run the command again to carry on. It also carries on with a group that an update has left held, and goes back if its canary fails.`,
		Example: `  # See what would be replaced.
  kops-karpenter rolling-update cluster

  # Try a change on one node of each group.
  kops-karpenter rolling-update cluster --max-nodes 1 --soak 10m --yes

  # Replace every node of one group.
  kops-karpenter rolling-update cluster --instance-group ingress --force --yes`,
	}
	roles := lo.Map(kops.AllInstanceGroupRoles, func(role kops.InstanceGroupRole, _ int) string { return role.ToLowerString() })
	flags := cmd.Flags()
	addYes(cmd, &o.Yes, "replace the nodes, instead of listing them")
	flags.BoolVar(&o.Force, "force", false, "also replace the nodes that are up to date")
	flags.BoolVarP(&interactive, "interactive", "i", false, "replace one node at a time, and ask before the next")
	a.addGroups(cmd, &o.Groups, "roll only these groups")
	flags.StringSliceVar(&roleNames, "instance-group-roles", nil, "roll only the groups with these roles: "+strings.Join(roles, ", "))
	completeFlag(cmd, "instance-group-roles", oneOf(roles...))
	flags.IntVar(&o.MaxNodes, "max-nodes", 0, "replace at most this many nodes in each group; 0 is no limit")
	addSoak(cmd, &o.Soak)
	flags.DurationVar(&a.access.Admin, "admin", kubeconfig.DefaultKubecfgAdminLifetime, "the lifetime of the certificate that the run uses")
	flags.DurationVar(&o.BastionInterval, "bastion-interval", o.BastionInterval, "the pause after a bastion has gone")
	flags.DurationVar(&o.ControlPlaneInterval, "master-interval", o.ControlPlaneInterval, "")
	utilruntime.Must(flags.MarkDeprecated("master-interval", "use --control-plane-interval"))
	addIntervals(cmd, o.StepOptions)
	a.addStepFlags(cmd, o.StepOptions, &o.CloudOnly)
	addAcceptUnschedulable(cmd, &o.AcceptUnschedulable)
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		switch name {
		case "ig", "instance-groups":
			return "instance-group"
		case "role", "roles", "instance-group-role":
			return "instance-group-roles"
		}
		return pflag.NormalizedName(name)
	})
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) (err error) {
		if o.Roles, err = parseRoles(roleNames); err != nil {
			return err
		}
		if !o.Yes {
			setGCPercent(shortRunGC)
		}
		if interactive {
			o.Confirm = func(replaced string) (bool, error) { return a.confirmNext(ctx, replaced) }
		}
		roll, err := c.RollingUpdate(ctx, o)
		if err != nil {
			return err
		}
		return a.conclude(nil, "%s", roll.Verdict(c.ClusterName, o))
	})
}

func (a *app) confirmNext(ctx context.Context, replaced string) (askAgain bool, err error) {
	for {
		switch answer, err := a.ask(ctx, "Replaced "+replaced+". Go on? [Y]es, [n]o, [a]lways:"); {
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

const pauseLimits = "Pending pods still get new nodes. A pause cannot stop expiry, interruptions, or a drain that has begun."

func (a *app) newPauseClusterCommand() *cobra.Command {
	return a.pausing("pause", (*cloudup.Client).Pause, &cobra.Command{
		Short: "Stop drift, consolidation and rolling updates of Karpenter groups",
		Long: `Stops Karpenter's drift and consolidation within seconds, and a rolling update after its current step.
The pause lasts through updates, until "resume cluster". It needs the state store and the API server, but not the cloud.

` + pauseLimits,
		Example: "  kops-karpenter pause cluster --instance-group general --yes",
	})
}

func (a *app) newResumeClusterCommand() *cobra.Command {
	return a.pausing("resume", (*cloudup.Client).Resume, &cobra.Command{
		Short: "Let drift, consolidation and rolling updates of Karpenter groups go on",
		Long: `Ends what "pause cluster" began. Karpenter then replaces the nodes that have drifted, unless their group is held or has "rollout: manual".
It first waits until the cluster holds what an update or a rollback has published.`,
		Example: "  kops-karpenter resume cluster --yes",
	})
}

func (a *app) pausing(verb string, run func(*cloudup.Client, context.Context, ops.PauseOptions) (*ops.Pauses, error), cmd *cobra.Command) *cobra.Command {
	var o ops.PauseOptions
	cmd.Use = "cluster [CLUSTER]"
	addYes(cmd, &o.Yes, "change the groups, instead of listing them")
	a.addGroups(cmd, &o.Groups, "only these groups")
	a.access.AddCommonFlags(cmd.Flags())
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error {
		pauses, err := run(c, ctx, o)
		if pauses == nil {
			return err
		}
		_, printErr := fmt.Fprint(a.out, pauses)
		if err = cmp.Or(err, printErr); verb == "pause" {
			a.Say(pauseLimits)
		}
		if len(pauses.Leaving) > 0 {
			a.Say("These nodes were already being removed, and still go: " + strings.Join(pauses.Leaving, ", ") + ".")
		}
		if o.Yes {
			return err
		}
		return a.conclude(err, "Must specify --yes to %s.", verb)
	})
}

func (a *app) newValidateClusterCommand() *cobra.Command {
	var o ops.ValidateOptions
	var file string
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Check that the cluster's nodes, critical pods and Karpenter are healthy",
		Long: `Makes kOps's checks of nodes and critical pods. It also fails, naming the cause, if Karpenter is not running,
a NodeClass or NodePool is not Ready or not as published, a static pool is short, a NodeClaim has not joined, or a
published script could not start a node. It fails too if a workload that ran on the old nodes fails on the new ones, a drain is stuck,
or a rollout was cut short.

The exit code is 0 for a healthy cluster, 2 for a failed validation, and 1 if the checks could not be made.`,
		Example: "  kops-karpenter validate cluster --wait 10m --count 3",
	}
	flags, output := cmd.Flags(), addFormat(cmd)
	flags.DurationVar(&o.Wait, "wait", 0, "how long to keep trying")
	flags.IntVar(&o.Count, "count", 0, "how many validations in a row must pass")
	flags.DurationVar(&o.Interval, "interval", 10*time.Second, "the pause between validations")
	flags.IntVar(&o.MaxUnreadyNodes, "max-unready-nodes", 0, "how many workers may be joining or not ready")
	flags.StringVar(&file, "kubeconfig", "", "reach the cluster by the context of its name in this file")
	a.access.AddCommonFlags(flags)
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error {
		if _, err := c.Cluster(ctx); err != nil {
			return err
		}
		if c.Kubeconfig = file; output.name == "table" {
			fmt.Fprintf(a.out, "Validating cluster %s\n\n", c.ClusterName)
		}
		result, err := c.Validate(ctx, o)
		if err == nil {
			err = output.print(a.out, result, validationText(c.ClusterName, result))
		}
		if err == nil && len(result.Failures) > 0 {
			return exitError{exitInvalid}
		}
		return err
	})
}

// validationText has kOps's tables, under kOps's headings, since scripts look for them.
func validationText(clusterName string, result *ops.Validation) string {
	section := func(title string, rows [][]string, header ...string) string {
		slices.SortFunc(rows, slices.Compare)
		return title + "\n" + words.KopsTable(slices.Insert(rows, 0, header)) + "\n"
	}
	size := func(n *int32) string { return lo.Ternary(n == nil, "", fmt.Sprint(lo.FromPtr(n))) }
	text := section("INSTANCE GROUPS", lo.Map(result.Groups, func(g *kops.InstanceGroup, _ int) []string {
		return []string{g.Name, string(g.Spec.Role), g.Spec.MachineType, size(g.Spec.MinSize), size(g.Spec.MaxSize), strings.Join(g.Spec.Subnets, ",")}
	}), "NAME", "ROLE", "MACHINETYPE", "MIN", "MAX", "SUBNETS")
	text += section("NODE STATUS", lo.Map(result.Nodes, func(n *validation.ValidationNode, _ int) []string {
		return []string{n.Name, n.Role, string(n.Status)}
	}), "NAME", "ROLE", "READY")
	if len(result.Failures) == 0 {
		return text + "Your cluster " + clusterName + " is ready\n"
	}
	return text + section("VALIDATION ERRORS", lo.Map(result.Failures, func(e *validation.ValidationError, _ int) []string {
		return []string{e.Kind, e.Name, e.Message}
	}), "KIND", "NAME", "MESSAGE") + "Validation Failed\n"
}

func (a *app) newGetInstancesCommand() *cobra.Command {
	var o ops.ListOptions
	cmd := &cobra.Command{
		Use:   "instances [CLUSTER]",
		Short: "List the cluster's instances, and say which need updating",
		Long: `Lists the instances of every group. For Karpenter's it also shows the NodeClaim, and why the node needs updating.
If the API server cannot be reached, the list comes from the cloud alone and their status is Unknown.`,
		Example: "  kops-karpenter get instances --instance-group general -o short",
	}
	output := addFormat(cmd, "short")
	a.addGroups(cmd, &o.Groups, "list only these groups")
	a.access.AddCommonFlags(cmd.Flags())
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error {
		instances, err := c.Instances(ctx, o)
		if err != nil {
			return err
		}
		return output.print(a.out, instances, instancesText(instances, output.name == "short", time.Now()))
	})
}

// instancesText keeps kOps's columns in their places, and adds ours after them.
func instancesText(instances []ops.Instance, short bool, now time.Time) string {
	rows := [][]string{{
		"ID", "NODE-NAME", "STATUS", "ROLES", "STATE", "INTERNAL-IP", "EXTERNAL-IP", "INSTANCE-GROUP", "MACHINE-TYPE",
		"NODECLAIM", "CAPACITY-TYPE", "ZONE", "AGE", "REASON",
	}}
	if short {
		rows[0] = []string{"ID", "INSTANCE-GROUP", "STATUS", "STATE", "MACHINE-TYPE", "AGE"}
	}
	for _, i := range instances {
		age := lo.Ternary(i.Created.IsZero(), "", duration.HumanDuration(now.Sub(i.Created)))
		if short {
			// On GCE, kOps's ID of an instance is its URL.
			rows = append(rows, []string{path.Base(cmp.Or(i.ID, i.NodeClaim)), i.GroupName, i.Status, i.State, i.MachineType, age})
			continue
		}
		rows = append(rows, []string{
			i.ID, i.NodeName, i.Status, strings.Join(i.Roles, ","), i.State, i.InternalIP, i.ExternalIP, i.InstanceGroup, i.MachineType,
			i.NodeClaim, i.CapacityType, i.Zone, age, i.Reason,
		})
	}
	return words.KopsTable(rows)
}
