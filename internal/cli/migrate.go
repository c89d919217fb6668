package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/kubeconfig"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/migrate"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

type migrateOptions struct {
	migrate.Options
	files               []string
	to                  string
	yes                 bool
	access              kubeconfig.CreateKubecfgOptions
	acceptUnschedulable bool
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
			return a.migrateCluster(cmd.Context(), args, o)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&o.files, "filename", "f", nil, "a file or folder to convert, or - for stdin")
	flags.StringSliceVar(&o.Names, "instance-group", nil, "the groups that move")
	flags.StringVar(&o.to, "to", "", "what the groups become: karpenter (the default), cloudgroup, static or dynamic")
	flags.StringVar(&o.NewName, "new-name", "", "the name of the new group, when one group moves")
	flags.StringSliceVar(&o.Pools, "node-pool", nil, "the pools to convert (default all)")
	flags.BoolVarP(&o.yes, "yes", "y", false, "carry the migration out")
	flags.DurationVar(&o.JoinTimeout, "join-timeout", 15*time.Minute, "how long new nodes may take to join")
	flags.DurationVar(&o.DrainTimeout, "drain-timeout", nodes.DefaultDrainOptions().Timeout, "how long one step of a drain may take; 0 is no limit")
	addAcceptUnschedulable(flags, &o.acceptUnschedulable)
	o.access.AddCommonFlags(flags)
	completeFlag(cmd, "instance-group", a.completeGroupName)
	completeFlag(cmd, "to", oneOf("karpenter", "cloudgroup", "static", "dynamic"))
	return cmd
}

// settle checks the flags against each other, and works out the manager.
func (o *migrateOptions) settle(args []string) error {
	switch to := strings.ToLower(o.to); {
	case to == "cloudgroup" || to == "cloudgroups":
		o.To = kops.InstanceManagerCloudGroup
	case to == "karpenter" || to == "" && (len(o.Names) > 0 || o.NewName != ""):
		o.To = kops.InstanceManagerKarpenter
	case to == string(migrate.Static) || to == string(migrate.Dynamic):
		o.To, o.Shape = kops.InstanceManagerKarpenter, migrate.Shape(to)
	case to != "":
		return fmt.Errorf("--to is karpenter, cloudgroup, static or dynamic, not %q", o.to)
	}
	switch {
	case len(o.files) > 0 && o.yes:
		return errors.New("-f only prints the new groups: to migrate a running cluster, give --name in its place")
	case len(o.files) > 0 && len(args) > 0:
		return fmt.Errorf("unexpected argument %q: give each file its own -f", args[0])
	case len(o.Pools) > 0 && o.To != "":
		return errors.New("choose either pools with --node-pool, or groups with --instance-group and --to")
	case o.Shape != "" && len(o.Names) == 0:
		return fmt.Errorf("--to %s needs the groups: name them with --instance-group", o.Shape)
	case o.JoinTimeout <= 0:
		return errors.New("--join-timeout must be positive")
	}
	return nil
}

func (a *app) migrateFiles(ctx context.Context, o migrateOptions) error {
	specs, err := input.Load(ctx, o.files, a.in)
	if err != nil {
		return err
	}
	request := migrate.Request{Cluster: specs.Cluster, Groups: specs.Groups, Choice: o.Choice, Drivers: drivers.All()}
	request.Render = func(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) ([]*unstructured.Unstructured, finding.List, error) {
		return renderedObjects(cloudup.Render(ctx, cloudup.Spec{Cluster: cluster, InstanceGroups: groups}))
	}
	switch {
	case len(o.Pools) > 0:
		if request.Objects, err = draft.NamedPools(specs.Others, o.Pools); err != nil {
			return err
		}
	case o.To == "":
		request.Objects = specs.Others
		if !slices.ContainsFunc(specs.Others, func(o *unstructured.Unstructured) bool { return strings.HasPrefix(o.GetAPIVersion(), "karpenter.") }) {
			request.To = kops.InstanceManagerKarpenter
		}
	}
	moves, findings, err := migrate.Convert(ctx, request)
	if failure, ok := errors.AsType[finding.List](err); ok {
		return specs.Locate(append(failure, specs.Findings...))
	}
	if err != nil {
		return err
	}
	a.report(specs.Locate(append(findings, specs.Findings...)))
	if len(moves) == 0 {
		return errors.New("the files hold nothing to convert: no Provisioner, no NodePool, and no group of role Node with the other manager")
	}
	var groups []*kops.InstanceGroup
	for _, move := range moves {
		groups = append(groups, move.Group)
	}
	return a.printNewGroups(groups)
}

func (a *app) printNewGroups(groups []*kops.InstanceGroup) error {
	var documents []string
	for _, g := range groups {
		g = g.DeepCopy()
		delete(g.Annotations, api.MigrationAnnotation)
		text, err := kopscodecs.ToVersionedYaml(g)
		if err != nil {
			return fmt.Errorf("serializing instance group %q: %w", g.Name, err)
		}
		documents = append(documents, string(text))
	}
	_, err := fmt.Fprint(a.out, strings.Join(documents, "---\n"))
	return err
}

func (a *app) migrateCluster(ctx context.Context, args []string, o migrateOptions) error {
	if err := a.connectMigration(ctx, args, &o); err != nil {
		return err
	}
	m, err := migrate.Plan(ctx, o.Options)
	if err != nil {
		return err
	}
	steps := m.Steps()
	if len(steps) == 0 {
		fmt.Fprintln(a.errOut, "Nothing to migrate.")
		if names := m.CloudGroups(); len(names) > 0 && o.To == "" {
			fmt.Fprintf(a.errOut, "To move a cloud group to Karpenter, name it with --instance-group: %s\n", strings.Join(names, ", "))
		}
		return nil
	}
	a.report(m.Findings)
	if err := a.printNewGroups(m.Groups); err != nil {
		return err
	}
	if err := (podCheck{a, a.errOut, o.yes, o.acceptUnschedulable}).migration(ctx, o.Options, m.Groups); err != nil {
		return err
	}
	if !o.yes {
		if err := m.Check(ctx); err != nil {
			return err
		}
		fmt.Fprintln(a.errOut, "\nThe migration has these steps:")
		for n, step := range steps {
			fmt.Fprintf(a.errOut, "%3d. %s.\n", n+1, step)
		}
		fmt.Fprintln(a.errOut, "\nNothing has changed. Give --yes to carry it out.")
		return nil
	}
	if err := m.Run(ctx); err != nil {
		return err
	}
	fmt.Fprintln(a.errOut, "The migration is finished. If you keep your specs in files, bring them up to date with \"get instancegroups -o yaml\".")
	return nil
}

// connectMigration gives a migration its clients, and the real cloud to render and update on.
func (a *app) connectMigration(ctx context.Context, args []string, o *migrateOptions) (err error) {
	if o.Cluster, err = a.cluster(ctx, args); err != nil {
		return err
	}
	if o.Driver, err = drivers.All().For(o.Cluster); err != nil {
		return err
	}
	if o.Clientset, err = a.clientset(); err != nil {
		return err
	}
	if o.REST, err = a.factory().RESTConfig(ctx, o.Cluster, o.access); err != nil {
		return fmt.Errorf("finding the way to the API server: %w", err)
	}
	if o.Cloud, err = stock.BuildCloud(o.Cluster); err != nil {
		return fmt.Errorf("connecting to the cloud: %w", err)
	}
	o.Progress = a.errOut
	apply := cloudup.ApplyOptions{Clientset: o.Clientset, Cluster: o.Cluster, Cloud: o.Cloud, RESTConfig: o.REST, AcceptReplacement: true}
	apply.AcceptUnschedulable = o.acceptUnschedulable
	o.Render = func(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) ([]*unstructured.Unstructured, finding.List, error) {
		apply := apply
		apply.Cluster, apply.InstanceGroups = cluster, groups
		return renderedObjects(cloudup.RenderCluster(ctx, apply))
	}
	o.Update = func(ctx context.Context, groups []*kops.InstanceGroup, names []string, dryRun bool) error {
		apply := apply
		apply.InstanceGroups, apply.GroupFilter = groups, func(g *kops.InstanceGroup) bool { return slices.Contains(names, g.Name) }
		apply.ControlPlaneRunningVersion = controlPlaneVersion(ctx, o.Cluster, o.REST)
		// stdout is for the new groups.
		aside := *a
		if aside.out = a.errOut; !dryRun {
			apply.Target = stock.TargetDirect
		} else if o.yes {
			aside.out = io.Discard // The update itself is about to say the same.
		}
		_, err := update.Apply(ctx, (&planOutput{app: &aside}).request(update.Options(apply)))
		return err
	}
	return nil
}

func renderedObjects(result *cloudup.RenderResult, err error) ([]*unstructured.Unstructured, finding.List, error) {
	if err != nil {
		return nil, nil, err
	}
	return result.Objects, result.Findings, nil
}
