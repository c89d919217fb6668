package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func (a *app) newHibernateClusterCommand() *cobra.Command {
	return a.hibernating((*cloudup.Client).Hibernate, "hibernate", "The nodes have gone", &cobra.Command{
		Short: "Take Karpenter groups to no nodes",
		Long: `Removes the nodes of Karpenter groups, and keeps them from launching any until "wake cluster". The specs do not change, and an update
wakes nothing. Pods get their grace period, but no PodDisruptionBudget is waited for. The control plane and Karpenter keep running.
It returns once the nodes have gone. If it is interrupted, run it again. Without --yes this is a preview.`,
		Example: "  kops-karpenter hibernate cluster --instance-group general --yes",
	})
}

func (a *app) newWakeClusterCommand() *cobra.Command {
	return a.hibernating((*cloudup.Client).Wake, "wake", "The groups are awake", &cobra.Command{
		Short: "Give hibernated groups their nodes back",
		Long: `Ends what "hibernate cluster" began, and returns once the static nodes are ready. The other nodes come as pods need them.
If a group has changed meanwhile, it watches the workloads that ran before, and goes back if one fails on the new nodes.
If it is interrupted, run it again. Without --yes this is a preview.`,
		Example: "  kops-karpenter wake cluster --yes",
	})
}

func (a *app) hibernating(run func(*cloudup.Client, context.Context, ops.HibernateOptions) (*ops.Hibernations, error), verb, done string, cmd *cobra.Command) *cobra.Command {
	var o ops.HibernateOptions
	cmd.Use = "cluster [CLUSTER]"
	addYes(cmd, &o.Yes, verb+" the groups, rather than preview it")
	a.addGroups(cmd, &o.Groups, "only these groups")
	a.access.AddCommonFlags(cmd.Flags())
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error {
		_, err := run(c, ctx, o)
		if o.Yes {
			return a.conclude(err, "%s.", done)
		}
		return a.conclude(err, "Must specify --yes to %s: %s", verb, withYes(cmd))
	})
}
