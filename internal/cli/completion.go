package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kops/pkg/commands/commandutils"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func (a *app) newCompletionCommand() *cobra.Command {
	var noDescriptions bool
	cmd := parent("completion", "Print a shell's completion script")
	cmd.Long = `Prints a script that completes both "kops-karpenter" and "kops", so that it also serves "alias kops=kops-karpenter".`
	cmd.Example = "  source <(kops-karpenter completion bash)"
	cmd.PersistentFlags().BoolVar(&noDescriptions, "no-descriptions", false, "offer the words alone, without their help")

	for _, shell := range []string{"bash", "fish", "powershell", "zsh"} {
		cmd.AddCommand(&cobra.Command{
			Use:               shell,
			Short:             "Print the script for " + shell,
			Args:              cobra.NoArgs,
			ValidArgsFunction: cobra.NoFileCompletions,
			RunE: func(*cobra.Command, []string) error {
				return writeCompletion(a.out, shell, !noDescriptions)
			},
		})
	}
	return cmd
}

// writeCompletion writes the script once for each name. A script knows only the name: it asks the program for the rest.
func writeCompletion(out io.Writer, shell string, descriptions bool) (err error) {
	if shell == "zsh" {
		fmt.Fprintf(out, "#compdef %s kops\n", programName)
	}
	for _, name := range []string{programName, "kops"} {
		switch program := (&cobra.Command{Use: name}); {
		case shell == "bash":
			err = program.GenBashCompletionV2(out, descriptions)
		case shell == "fish":
			err = program.GenFishCompletion(out, descriptions)
		case shell == "zsh" && descriptions:
			err = program.GenZshCompletion(out)
		case shell == "zsh":
			err = program.GenZshCompletionNoDesc(out)
		case descriptions:
			err = program.GenPowerShellCompletionWithDesc(out)
		default:
			err = program.GenPowerShellCompletion(out)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// completeFlag sets how the shell completes the flag's value.
func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	utilruntime.Must(cmd.RegisterFlagCompletionFunc(name, complete))
}

// oneOf completes from a fixed list.
func oneOf(values ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
}

// completeClusterName offers the clusters in the state store, unless an argument names one already.
func (a *app) completeClusterName(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return commandutils.CompleteClusterName(a.factory(), true, false)(cmd, args, prefix)
}

// completeGroupName offers the InstanceGroups of the cluster that --name or kubectl's context names.
func (a *app) completeGroupName(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.completing("instance groups", func(ctx context.Context, c *cloudup.Client) ([]string, error) {
		cluster, err := c.Cluster(ctx)
		if err != nil {
			return nil, err
		}
		groups, err := store.Groups(ctx, c.Clientset, cluster)
		return api.NamesOf(groups), err
	})(cmd, args, prefix)
}

// completeInstance asks the cloud alone, which is quick even when the API server is out of reach.
func (a *app) completeInstance(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completing("instances", func(ctx context.Context, c *cloudup.Client) ([]string, error) {
		instances, err := c.Instances(ctx, ops.ListOptions{CloudOnly: true})
		return lo.Map(instances, func(i ops.Instance, _ int) string { return cobra.CompletionWithDesc(i.ID, i.InstanceGroup) }), err
	})(cmd, args, prefix)
}

// completing offers what list finds in the cluster that --name or kubectl's context names.
func (a *app) completing(what string, list func(context.Context, *cloudup.Client) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (choices []string, _ cobra.ShellCompDirective) {
		commandutils.ConfigureKlogForCompletion()
		c, err := a.client(nil)
		if err == nil {
			choices, err = list(cmd.Context(), c)
		}
		if err != nil {
			return commandutils.CompletionError("listing "+what, err)
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}
