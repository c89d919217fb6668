package cli

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

type createGroupOptions struct {
	store.GroupOptions
	dryRun dryRunFlags
	edit   bool
}

func (a *app) newCreateInstanceGroupCommand() *cobra.Command {
	var o createGroupOptions
	cmd := &cobra.Command{
		Use:     "instancegroup INSTANCE_GROUP",
		Aliases: []string{"instancegroups", "ig"},
		Short:   "Add an InstanceGroup to a cluster",
		Long: `Makes a group from the flags, opens it in an editor, checks it and stores it.
A Karpenter group starts with no machine type, so that Karpenter chooses one, and with a maxSize of 20.`,
		Example:           "  kops-karpenter create instancegroup batch --name shop.example.com --manager Karpenter --edit=false",
		Args:              oneArgument("the name of an instance group"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.Name = args[0]
			return a.createGroup(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Role, "role", kops.InstanceGroupRoleNode.ToLowerString(), "what the machines do: node, control-plane or bastion")
	flags.StringVar(&o.Manager, "manager", string(kops.InstanceManagerCloudGroup), "what launches the machines: CloudGroup or Karpenter")
	flags.AddFlag(&pflag.Flag{Name: "instance-manager", Usage: "another name for --manager", Value: flags.Lookup("manager").Value})
	flags.StringSliceVar(&o.Subnets, "subnet", nil, "subnets, by their names in the Cluster (default all that can hold nodes)")
	flags.StringSliceVar(&o.Zones, "zone", nil, "zones, on GCE (default for Karpenter: those of the other groups)")
	flags.BoolVar(&o.edit, "edit", true, "open the group in an editor first")
	o.dryRun.addFlags(cmd)
	completeFlag(cmd, "role", oneOf("node", "control-plane", "bastion"))
	completeFlag(cmd, "manager", oneOf(string(kops.InstanceManagerCloudGroup), string(kops.InstanceManagerKarpenter)))
	completeFlag(cmd, "subnet", a.completing("subnets", func(ctx context.Context, c *cloudup.Client) ([]string, error) {
		cluster, err := c.Cluster(ctx)
		return lo.Map(lo.FromPtr(cluster).Spec.Networking.Subnets, func(s kops.ClusterSubnetSpec, _ int) string { return s.Name }), err
	}))
	return cmd
}

func (a *app) createGroup(ctx context.Context, o createGroupOptions) error {
	if err := o.dryRun.check(); err != nil {
		return err
	}
	change, err := a.openChange(ctx, nil)
	if err != nil {
		return err
	}
	cluster := change.Stored.Cluster
	add := func(change *store.Change, group *kops.InstanceGroup) error {
		change.Groups = []*kops.InstanceGroup{group}
		return change.CheckNames(cluster.Name, true, false).Err()
	}

	cloud, err := change.Cloud()
	if err != nil {
		return err
	}
	channel, err := stock.ChannelForCluster(a.factory().VFSContext(), cluster)
	if err != nil {
		a.warn("reading the channel for the default image: %v", err)
	}
	o.NeedsZones = drivers.All().Profile(cluster).RegionalSubnets
	group, err := store.NewGroup(cluster, change.Stored.Groups, cloud, channel, o.GroupOptions)
	if err != nil {
		return err
	}
	if err := add(change, group); err != nil {
		return err
	}
	if o.dryRun.enabled {
		return o.dryRun.print(a.out, group)
	}

	text, err := kopscodecs.ToVersionedYaml(group)
	if err != nil {
		return err
	}
	session := editSession{text: text, isNew: true, save: func(specs *input.Specs) error {
		if !isOneGroup(specs, cluster.Name) {
			return notTheObject("InstanceGroup", group.Name)
		}
		err := a.storeChange(ctx, cluster.Name, specs.Findings, func(change *store.Change) error { return add(change, specs.Groups[0]) })
		if err == nil {
			fmt.Fprintf(a.out, "Created instancegroup/%s\n", specs.Groups[0].Name)
			a.suggestUpdate(cluster.Name)
		}
		return err
	}}
	if o.edit {
		return a.edit(session)
	}
	return session.saveUnseen()
}
