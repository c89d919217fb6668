package cli

import (
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kops/pkg/commands/commandutils"

	"github.com/kops-karpenter/kops-karpenter/internal/store"
)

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
func (a *app) completeGroupName(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	commandutils.ConfigureKlogForCompletion()
	cluster, err := a.cluster(cmd.Context(), nil)
	if err != nil {
		return commandutils.CompletionError("reading the cluster", err)
	}
	clientset, err := a.clientset()
	if err != nil {
		return commandutils.CompletionError("opening the state store", err)
	}
	groups, err := store.Groups(cmd.Context(), clientset, cluster)
	if err != nil {
		return commandutils.CompletionError("listing instance groups", err)
	}
	names := make([]string, len(groups))
	for i, group := range groups {
		names[i] = group.Name
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
