package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
)

type deleteGroupOptions struct {
	fleetFlags
	drain                 nodes.DrainOptions
	yes, failOnDrainError bool
	acceptUnschedulable   bool
}

func (a *app) newDeleteInstanceGroupCommand() *cobra.Command {
	o := deleteGroupOptions{drain: nodes.DefaultDrainOptions()}
	cmd := &cobra.Command{
		Use:     "instancegroup INSTANCE_GROUP",
		Aliases: []string{"instancegroups", "ig"},
		Short:   "Delete a group and its instances",
		Long: `Deletes a group from the cloud and the state store, with no need for an update.

A Karpenter group is stopped from growing, drained in steps and taken out of the published addon. The command ends when
its instances are gone; if it fails, run it again. Any other group is deleted as kOps does it, without a drain.`,
		Example:           "  " + programName + " delete instancegroup batch --yes",
		Args:              oneArgument("the name of an instance group"),
		ValidArgsFunction: a.completeGroupName,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.deleteGroup(cmd.Context(), args[0], o) },
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.yes, "yes", "y", false, "delete the group without asking")
	flags.BoolVar(&o.cloudOnly, "cloudonly", false, "leave the API server alone, and delete a Karpenter group's instances without a drain")
	flags.DurationVar(&o.drain.Timeout, "drain-timeout", o.drain.Timeout, "how long to wait for a node to drain; 0 is no limit")
	flags.BoolVar(&o.failOnDrainError, "fail-on-drain-error", true, "keep a node that cannot be drained; if false, remove it with its pods")
	addAcceptUnschedulable(flags, &o.acceptUnschedulable)
	o.access.AddCommonFlags(flags)
	return cmd
}

func (a *app) deleteGroup(ctx context.Context, name string, o deleteGroupOptions) error {
	cluster, err := a.cluster(ctx, nil)
	if err != nil {
		return err
	}
	f, err := a.openFleetAt(ctx, cluster, nil)
	if err != nil {
		return err
	}
	group, err := nodes.GroupToDelete(ctx, f, name)
	if err != nil {
		return err
	}
	fmt.Fprintf(a.out, "InstanceGroup %q found for deletion\n", name)
	karpenter := group.Spec.Manager == kops.InstanceManagerKarpenter
	var machines []*live.Machine
	if karpenter {
		if machines, err = nodes.GroupMachines(ctx, f, group); err != nil {
			return err
		}
		fmt.Fprintf(a.out, "Instances that go with it: %d\n", len(machines))
		if err := f.NotePauses(ctx); err != nil {
			return err
		}
	}
	if karpenter && !o.cloudOnly {
		switch connected, err := a.reachForDeletion(ctx, f, cluster, o.fleetFlags); {
		case err == nil:
			f = connected
		case len(machines) > 0 || ctx.Err() != nil:
			return fmt.Errorf("%w. With --cloudonly, the group is deleted without a drain", err)
		default:
			fmt.Fprintf(a.errOut, "warning: the group has no instances, so its NodePool is left for kops-channels to prune: %v\n", err)
		}
	}
	if !karpenter || len(machines) > 0 {
		if err := (podCheck{a, a.out, true, o.acceptUnschedulable}).groupDeletion(ctx, f, group, o.fleetFlags); err != nil {
			return err
		}
	}
	if !o.yes {
		if answer, _ := a.ask(ctx, fmt.Sprintf("Delete instance group %q for good? [y/N]", name)); answer != "y" && answer != "yes" {
			return errors.New("nothing was deleted: answer yes, or give --yes")
		}
	}

	o.drain.Overrule = !o.failOnDrainError
	if err := nodes.DeleteGroup(ctx, f, name, o.drain); err != nil {
		return fmt.Errorf("deleting InstanceGroup %q: %w", name, err)
	}
	if karpenter && o.cloudOnly {
		fmt.Fprintln(a.errOut, "warning: the NodePool is left for kops-channels to prune. Until then, a Karpenter that is running can launch more instances, which go with the pool.")
	}
	_, err = fmt.Fprintf(a.out, "\nDeleted InstanceGroup: %q\n", name)
	return err
}

// reachForDeletion also tries the kubeconfig, since kOps's command needs no API server and so scripts pass no flag for one.
func (a *app) reachForDeletion(ctx context.Context, f *live.Fleet, cluster *kops.Cluster, o fleetFlags) (*live.Fleet, error) {
	connected, err := a.reachFleet(ctx, f, cluster, o.access)
	if err == nil || o.access.UseKubeconfig || o.access.OverrideAPIServer != "" {
		return connected, err
	}
	if config, loadErr := kubeconfigContext("", cluster, ""); loadErr == nil {
		if connected, reachErr := f.Reach(ctx, config); reachErr == nil {
			fmt.Fprintf(a.errOut, "Reaching the API server by the kubeconfig's context %s.\n", cluster.Name)
			return connected, nil
		}
	}
	return nil, err
}
