package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func (a *app) newDeleteCommand() *cobra.Command {
	var (
		files []string
		yes   bool
	)
	cmd := &cobra.Command{
		Use:   "delete -f FILE...",
		Short: "Delete resources, by name or from files",
		Long: `Deletes each Cluster in the files as "delete cluster" does, and each other InstanceGroup as "delete instancegroup" does.
Nothing is deleted unless all files can be read and all their objects are stored.`,
		Example: "  kops-karpenter delete -f groups/batch.yaml --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.deleteFiles(cmd.Context(), files, yes)
		},
	}
	addRequiredFiles(cmd, &files)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "delete, rather than preview or ask")
	a.access.AddCommonFlags(cmd.Flags())
	return cmd
}

func (a *app) deleteFiles(ctx context.Context, files []string, yes bool) error {
	all, err := input.LoadAll(ctx, files, a.in)
	if err == nil {
		err = a.checkStored(ctx, all)
	}
	for i := 0; i < len(all) && err == nil; i++ {
		err = a.deleteObjects(ctx, all[i], yes)
	}
	return err
}

func (a *app) deleteObjects(ctx context.Context, specs *input.Specs, yes bool) error {
	a.name = specs.ClusterName
	c, err := a.client(nil)
	if err != nil {
		return err
	}
	if specs.Cluster != nil {
		return a.deleteCluster(ctx, c, ops.DeleteClusterOptions{Yes: yes})
	}
	for _, group := range specs.Groups {
		if err := a.deleteGroup(ctx, c, ops.DeleteGroupOptions{Name: group.Name, Yes: yes, Drain: ops.DefaultDrainOptions()}); err != nil {
			return err
		}
	}
	if len(specs.SSHCredentials) == 0 {
		return nil
	}
	if !yes {
		_, err := fmt.Fprintf(a.out, "With --yes, the SSH public key of %s is deleted.\n", c.ClusterName)
		return err
	}
	keys, err := sshKeys(ctx, c)
	if err == nil {
		err = keys.DeleteSSHCredential()
	}
	if err != nil {
		return fmt.Errorf("deleting the SSH public key of %s: %w", c.ClusterName, err)
	}
	return nil
}

func (a *app) newDeleteClusterCommand() *cobra.Command {
	o := ops.DeleteClusterOptions{Retry: ops.DefaultRetry()}
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Delete a cluster, its cloud resources and its state",
		Long: `Stops the control plane, deletes every instance that Karpenter launched, running or not, then the other cloud resources,
and last the cluster's folder in the state store. Nothing is drained, and nothing can be undone.

After a failure the state is still there: run the command again to finish.`,
		Example: `  kops-karpenter delete cluster --name shop.example.com        # list what would go
  kops-karpenter delete cluster --name shop.example.com --yes`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			c := &cloudup.Client{Progress: a}
			if c.ClusterName, err = a.explicitClusterName(args); err == nil && !o.External {
				c.Clientset, err = a.clientset()
			}
			if err != nil {
				return err
			}
			return a.deleteCluster(cmd.Context(), c, o)
		},
	}
	flags := cmd.Flags()
	addYes(cmd, &o.Yes, "delete, rather than list what would be deleted")
	flags.BoolVar(&o.Unregister, "unregister", false, "remove the cluster from the state store and leave the cloud as it is")
	flags.BoolVar(&o.External, "external", false, "delete an AWS cluster that is in no state store, by its tags (needs --region)")
	flags.StringVar(&o.Region, "region", "", "the region of an --external cluster")
	flags.DurationVar(&o.Wait, "wait", o.Wait, "how long each of the three stages may take; 0 for no limit")
	flags.IntVar(&o.Count, "count", 0, "give up after this many attempts in a row without progress; 0 for no limit")
	flags.DurationVar(&o.Interval, "interval", o.Interval, "the pause between attempts")
	return cmd
}

func (a *app) deleteCluster(ctx context.Context, c *cloudup.Client, o ops.DeleteClusterOptions) error {
	if _, err := c.DeleteCluster(ctx, o); err != nil || !o.Yes {
		return a.conclude(err, "Must specify --yes to %s the cluster", lo.Ternary(o.Unregister, "unregister", "delete"))
	}
	entry := kubeconfig.NewKubeconfigBuilder()
	entry.Context = c.ClusterName
	if err := entry.DeleteKubeConfig(clientcmd.NewDefaultPathOptions()); err != nil {
		a.Say("The cluster stays in the kubeconfig: " + err.Error())
	}
	return a.conclude(nil, "Deleted cluster: %q", c.ClusterName)
}

func (a *app) newDeleteInstanceGroupCommand() *cobra.Command {
	o := ops.DeleteGroupOptions{Drain: ops.DefaultDrainOptions()}
	var failOnDrainError bool
	cmd := &cobra.Command{
		Use:     "instancegroup INSTANCE_GROUP",
		Aliases: []string{"instancegroups", "ig"},
		Short:   "Delete a group and its instances",
		Long: `Deletes a group from the cloud and the state store, with no need for an update.

A Karpenter group is stopped from growing, drained in steps and taken out of the published addon. The command ends when
its instances are gone; if it fails, run it again. Any other group is deleted as kOps does it, without a drain.`,
		Example:           "  kops-karpenter delete instancegroup batch --yes",
		Args:              oneArgument("the name of an instance group"),
		ValidArgsFunction: a.completeGroupName,
		RunE: a.withClient(func(ctx context.Context, c *cloudup.Client, args []string) error {
			o.Name, o.Drain.Overrule = args[0], !failOnDrainError
			return a.deleteGroup(ctx, c, o)
		}),
	}
	flags := cmd.Flags()
	addYes(cmd, &o.Yes, "delete the group without asking")
	flags.BoolVar(&o.CloudOnly, "cloudonly", false, "leave the API server alone, and delete a Karpenter group's instances without a drain")
	flags.DurationVar(&o.Drain.Timeout, "drain-timeout", o.Drain.Timeout, "how long to wait for a node to drain; 0 is no limit")
	flags.BoolVar(&failOnDrainError, "fail-on-drain-error", true, "keep a node that cannot be drained; if false, remove it with its pods")
	addAcceptUnschedulable(cmd, &o.AcceptUnschedulable)
	a.access.AddCommonFlags(flags)
	return cmd
}

func (a *app) deleteGroup(ctx context.Context, c *cloudup.Client, o ops.DeleteGroupOptions) error {
	o.Confirm = func() error {
		if answer, _ := a.ask(ctx, fmt.Sprintf("Delete instance group %q for good? [y/N]", o.Name)); answer != "y" && answer != "yes" {
			return errors.New("nothing was deleted: answer yes, or give --yes")
		}
		return nil
	}
	_, err := c.DeleteInstanceGroup(ctx, o)
	return a.conclude(err, "Deleted InstanceGroup: %q", o.Name)
}

func (a *app) newDeleteInstanceCommand() *cobra.Command {
	o := ops.DeleteInstanceOptions{StepOptions: ops.DefaultStepOptions()}
	var surge bool
	cmd := &cobra.Command{
		Use:   "instance INSTANCE|NODE|NODECLAIM",
		Short: "Drain one instance and delete it",
		Long: `Brings up a replacement where the group has room for one, drains the node and deletes its instance.
For one of Karpenter's, the command ends when the cloud no longer has it.`,
		Example:           "  kops-karpenter delete instance i-0123456789abcdef0 --yes",
		Args:              oneArgument("an instance ID, or the name of a node or NodeClaim"),
		ValidArgsFunction: a.completeInstance,
		RunE: a.withClient(func(ctx context.Context, c *cloudup.Client, args []string) error {
			o.Name, o.NoSurge = args[0], !surge
			instance, err := c.DeleteInstance(ctx, o)
			if !o.Yes {
				return a.conclude(err, "Must specify --yes to delete instance")
			}
			return a.conclude(err, "Deleted instance %s", instance)
		}),
	}
	addYes(cmd, &o.Yes, "delete the instance, instead of only finding it")
	cmd.Flags().BoolVar(&surge, "surge", true, "bring up the replacement first")
	a.addStepFlags(cmd, o.StepOptions, &o.CloudOnly)
	addAcceptUnschedulable(cmd, &o.AcceptUnschedulable)
	return cmd
}

// checkStored refuses files that name what is not there to delete.
func (a *app) checkStored(ctx context.Context, all []*input.Specs) error {
	var findings finding.List
	for _, specs := range all {
		r, err := a.openCluster(ctx, specs.ClusterName)
		if err != nil {
			return err
		}
		var own finding.List
		if r.Stored.Cluster == nil {
			own.For("Cluster", specs.ClusterName).Error("metadata.name", "not found in the state store", "")
		} else if specs.Cluster == nil {
			for _, group := range specs.Groups {
				if r.Stored.Group(group.Name) == nil {
					own.For("InstanceGroup", group.Name).Error("metadata.name", "not found in the state store", "")
				}
			}
			for _, object := range specs.Additional {
				own.For(object.GetKind(), object.GetName()).Error("", "an additional object is deleted only with its Cluster", "Remove it from the input")
			}
		}
		findings = append(append(findings, specs.Findings...), specs.Locate(own)...)
	}
	if !findings.HasErrors() {
		a.Findings(findings)
	}
	return findings.Err()
}
