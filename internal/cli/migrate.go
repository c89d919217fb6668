package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

type migrateOptions struct {
	ops.MigrateOptions
	files []string
	to    string
}

func (a *app) newMigrateCommand() *cobra.Command {
	var o migrateOptions
	cmd := &cobra.Command{
		Use:   "migrate [CLUSTER]",
		Short: "Move to Karpenter groups from cloud groups, Karpenter v0.x or hand-written NodePools",
		Long: `Prints the InstanceGroups that take over, and on stderr what will behave differently.

With -f it converts files and needs no credentials: the pools among them or, if there are none, the cloud groups.

Otherwise it works on a running cluster: the groups that you choose or, if you choose none, all pools that no group owns.
It previews until --yes. It can be interrupted and run again, and leaves the old nodes alone until new ones have joined.

It also renames a Karpenter group, and turns one from static to dynamic or back: a new group takes over from the old.`,
		Example: `  kops-karpenter migrate -f cluster.yaml -f provisioners.yaml
  kops-karpenter migrate --name shop.example.com --instance-group nodes --yes
  kops-karpenter migrate --name shop.example.com --instance-group nodes-karpenter --to cloudgroup
  kops-karpenter migrate --name shop.example.com --instance-group general --new-name web --yes
  kops-karpenter migrate --name shop.example.com --instance-group ingress --to dynamic --yes`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.settle(args); err != nil {
				return err
			}
			if len(o.files) > 0 {
				return a.migrateFiles(cmd.Context(), o)
			}
			c, err := a.client(args)
			if err != nil {
				return err
			}
			return a.migrateCluster(cmd.Context(), c, o.MigrateOptions)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&o.files, "filename", "f", nil, "a file or folder to convert, or - for stdin")
	a.addGroups(cmd, &o.Names, "the groups that move")
	flags.StringVar(&o.to, "to", "", "what the groups become: karpenter (the default), cloudgroup, static or dynamic")
	flags.StringVar(&o.NewName, "new-name", "", "the name of the new group, when one group moves")
	flags.StringSliceVar(&o.Pools, "node-pool", nil, "the pools to convert (default all)")
	addYes(cmd, &o.Yes, "carry the migration out")
	flags.DurationVar(&o.JoinTimeout, "join-timeout", 15*time.Minute, "how long new nodes may take to join")
	flags.DurationVar(&o.DrainTimeout, "drain-timeout", ops.DefaultDrainOptions().Timeout, "how long one step of a drain may take; 0 is no limit")
	addAcceptUnschedulable(cmd, &o.AcceptUnschedulable)
	a.access.AddCommonFlags(flags)
	completeFlag(cmd, "to", oneOf("karpenter", "cloudgroup", "static", "dynamic"))
	return cmd
}

// settle checks the flags against each other, and works out the manager.
func (o *migrateOptions) settle(args []string) error {
	switch to := strings.ToLower(o.to); {
	case to == "cloudgroup" || to == "cloudgroups":
		o.To = kops.InstanceManagerCloudGroup
	case to == "karpenter":
		o.To = kops.InstanceManagerKarpenter
	case to == string(ops.Static) || to == string(ops.Dynamic):
		o.To, o.Shape = kops.InstanceManagerKarpenter, ops.Shape(to)
	case to != "":
		return fmt.Errorf("--to is karpenter, cloudgroup, static or dynamic, not %q", o.to)
	}
	switch {
	case len(o.files) > 0 && o.Yes:
		return errors.New("-f only prints the new groups: to migrate a running cluster, give --name in its place")
	case len(o.files) > 0 && len(args) > 0:
		return fmt.Errorf("unexpected argument %q: give each file its own -f", args[0])
	case o.JoinTimeout <= 0:
		return errors.New("--join-timeout must be positive")
	}
	return o.Complete()
}

func (a *app) migrateFiles(ctx context.Context, o migrateOptions) error {
	specs, err := input.Load(ctx, o.files, a.in)
	if err != nil {
		return err
	}
	m, err := cloudup.Convert(ctx, specs.Objects, o.MigrateOptions)
	if err != nil {
		return located(specs, err)
	}
	if a.Findings(append(specs.Locate(m.Findings), specs.Findings...)); len(m.Groups) == 0 {
		return errors.New("the files hold nothing to convert: no Provisioner, no NodePool, and no group of role Node with the other manager")
	}
	return a.Announce(m)
}

// migrationOutput keeps stdout for the new groups.
type migrationOutput struct {
	*planOutput
	stdout io.Writer
}

func (o migrationOutput) Announce(intent fmt.Stringer) error {
	m, isMigration := intent.(*ops.Migration)
	if !isMigration {
		return o.planOutput.Announce(intent)
	}
	o.Findings(m.Findings)
	_, err := fmt.Fprint(o.stdout, m)
	return err
}

func (a *app) migrateCluster(ctx context.Context, c *cloudup.Client, o ops.MigrateOptions) error {
	aside := *a
	aside.out, c.Progress = a.errOut, migrationOutput{&planOutput{app: &aside}, a.out}
	switch m, err := c.Migrate(ctx, o); {
	case err != nil:
		return err
	case len(m.Steps) == 0:
		if a.Say("Nothing to migrate."); len(m.CloudGroups) > 0 && o.To == "" {
			a.Say("To move a cloud group to Karpenter, name it with --instance-group: " + strings.Join(m.CloudGroups, ", "))
		}
	case o.Yes:
		a.Say(`The migration is finished. If you keep your specs in files, bring them up to date with "get instancegroups -o yaml".`)
	default:
		a.Say("\nThe migration has these steps:")
		for n, step := range m.Steps {
			a.Say(fmt.Sprintf("%3d. %s.", n+1, step))
		}
		a.Say("\nNothing has changed. Give --yes to carry it out.")
	}
	return nil
}
