package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/architectures"

	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

func (a *app) newUpgradeClusterCommand() *cobra.Command {
	var (
		options store.UpgradeOptions
		yes     bool
	)
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Move the stored spec to the channel's Kubernetes version and images",
		Long: `Lists the Kubernetes version and the images that the release channel recommends, and stores them with --yes.
The cloud is unchanged until "reconcile cluster".`,
		Example:           "  kops-karpenter upgrade cluster shop.example.com --yes",
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.upgradeCluster(cmd.Context(), args, options, yes)
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "store the changes, rather than only list them")
	optionFlags{cmd}.text(&options.ChannelLocation, "channel", "the release channel to move to (default the cluster's)", "stable", "alpha")
	optionFlags{cmd}.text(&options.KubernetesVersion, "kubernetes-version", "the version of Kubernetes to move to (default the channel's)")
	return cmd
}

func (a *app) upgradeCluster(ctx context.Context, args []string, options store.UpgradeOptions, yes bool) error {
	change, err := a.openChange(ctx, args)
	if err != nil {
		return err
	}
	cluster := change.Stored.Cluster
	if cluster.Annotations[kops.AnnotationNameManagement] == kops.AnnotationValueManagementImported {
		return errors.New("an imported cluster cannot be upgraded")
	}

	options.ChannelLocation = cmp.Or(options.ChannelLocation, cluster.Spec.Channel, kops.DefaultChannel)
	if options.Channel, err = kops.LoadChannel(a.factory().VFSContext(), options.ChannelLocation); err != nil {
		return err
	}
	cloud, err := change.Cloud()
	if err != nil {
		return err
	}
	options.Architecture = func(machineType string) (architectures.Architecture, error) {
		return cloudup.MachineArchitecture(cloud, machineType)
	}
	plan, err := store.PlanUpgrade(cluster, change.Stored.Groups, options)
	if err != nil {
		return err
	}
	if len(plan.Changes) == 0 {
		a.Findings(plan.Findings)
		fmt.Fprintln(a.errOut, "No upgrade required")
		return nil
	}

	rows := [][]string{{"ITEM", "PROPERTY", "OLD", "NEW"}}
	for _, change := range plan.Changes {
		rows = append(rows, []string{change.Item, change.Property, change.Old, change.New})
	}
	fmt.Fprint(a.out, words.KopsTable(rows))
	change.Cluster, change.Groups = plan.Cluster, plan.Groups
	if err := a.checkChange(ctx, change, plan.Findings); err != nil {
		return err
	}
	if !yes {
		fmt.Fprintln(a.errOut, "\nAdd --yes to store these changes.")
		return nil
	}
	if err := store.Write(ctx, change); err != nil {
		return err
	}
	fmt.Fprintf(a.errOut, "\nThe changes are stored. Apply them with: %s reconcile cluster --name %s --yes\n", programName, cluster.Name)
	return nil
}
