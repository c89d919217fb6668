package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/commands/commandutils"

	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
)

func (a *app) newDeleteInstanceCommand() *cobra.Command {
	o := nodes.DefaultRollOptions()
	var reach fleetFlags
	var surge, accept bool
	cmd := &cobra.Command{
		Use:   "instance INSTANCE|NODE|NODECLAIM",
		Short: "Drain one instance and delete it",
		Long: `Brings up a replacement where the group has room for one, drains the node and deletes its instance.
For one of Karpenter's, the command ends when the cloud no longer has it.`,
		Example:           "  " + programName + " delete instance i-0123456789abcdef0 --yes",
		Args:              oneArgument("an instance ID, or the name of a node or NodeClaim"),
		ValidArgsFunction: a.completeInstance,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			f, err := reach.open(ctx, a, nil)
			if err != nil {
				return err
			}
			instance, err := f.FindInstance(ctx, args[0])
			if err != nil {
				return err
			}
			fmt.Fprintf(a.out, "Instance %s found for deletion\n", instance)
			if err := f.NotePauses(ctx); err != nil {
				return err
			}
			if err := (podCheck{a, a.out, o.Yes, accept}).instance(ctx, f, instance); err != nil {
				return err
			}
			if !o.Yes {
				fmt.Fprintln(a.out, "\nMust specify --yes to delete instance")
				return nil
			}
			if err := nodes.DeleteInstance(ctx, f, instance, surge, o); err != nil {
				return fmt.Errorf("deleting instance %s: %w", instance, err)
			}
			_, err = fmt.Fprintf(a.out, "\nDeleted instance %s\n", instance)
			return err
		},
	}
	cmd.Flags().BoolVarP(&o.Yes, "yes", "y", false, "delete the instance, instead of only finding it")
	cmd.Flags().BoolVar(&surge, "surge", true, "bring up the replacement first")
	addReplacementFlags(cmd.Flags(), &o, &reach)
	addAcceptUnschedulable(cmd.Flags(), &accept)
	return cmd
}

func oneArgument(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return errors.New("expected one argument: " + what)
		}
		return nil
	}
}

// completeInstance asks the cloud alone, which is quick even when the API server is out of reach.
func (a *app) completeInstance(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	commandutils.ConfigureKlogForCompletion()
	f, err := (&fleetFlags{cloudOnly: true}).open(cmd.Context(), a, nil)
	if err != nil {
		return commandutils.CompletionError("opening the cluster", err)
	}
	instances, err := f.Instances(cmd.Context())
	if err != nil {
		return commandutils.CompletionError("listing instances", err)
	}
	choices := make([]string, len(instances))
	for i, instance := range instances {
		choices[i] = cobra.CompletionWithDesc(instance.ID, instance.InstanceGroup)
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}
