package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
)

func (a *app) newRollbackClusterCommand() *cobra.Command {
	var (
		yes     bool
		groups  []string
		server  string
		options update.Options
	)
	output := &planOutput{app: a}
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Publish again what Karpenter groups had before their last replacing change",
		Long: `Publish again the nodeup config, script, NodeClass and NodePools that each Karpenter group had before the last update
that replaced its nodes, with the image that was pinned then, and put its stored spec back. Nodes that have not been replaced
yet are then up to date, and stay. The Cluster and the cloud resources are not changed. Without --yes this is a preview.`,
		Example:           `  kops-karpenter rollback cluster shop.example.com --instance-group ingress --yes`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Cluster, err = a.cluster(cmd.Context(), args); err != nil {
				return err
			}
			if options.Clientset, err = a.clientset(); err != nil {
				return err
			}
			if yes {
				options.Target = stock.TargetDirect
			}
			options.RESTConfig = contextAccess(options.Cluster, server)
			result, err := update.Rollback(cmd.Context(), output.request(options), groups)
			if err != nil {
				return output.fail(err)
			}
			end := outcome{changed: true, applied: yes, findings: result.Findings, refusals: result.Refusals, words: previewWords(cmd, args, true)}
			if yes {
				end.words = afterRollback(options.Cluster.Name, result)
			}
			return output.finish(end)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&yes, "yes", "y", false, "roll back, rather than preview it")
	flags.StringSliceVar(&groups, "instance-group", nil, "roll back only these groups (default: all that have an earlier version)")
	flags.StringVar(&server, "api-server", "", "the address of the API server, in place of the kubeconfig's")
	flags.BoolVar(&options.AcceptPoolDeletion, planner.PoolDeletionFlag, false, acceptPoolDeletionUsage)
	addAcceptUnschedulable(flags, &options.AcceptUnschedulable)
	output.addFlags(cmd)
	completeFlag(cmd, "instance-group", a.completeGroupName)
	return cmd
}

// afterRollback says how to be rid of the nodes that had changed. Its last line is the verdict.
func afterRollback(cluster string, result *update.Result) []string {
	var groups []string
	for _, group := range result.Plan.Groups {
		if group.ReplacesNodes {
			groups = append(groups, group.Name)
		}
	}
	if len(groups) == 0 {
		return []string{fmt.Sprintf("Rolled back. See which nodes are out of date with `%s rolling-update cluster --name %s`.", programName, cluster)}
	}
	command := func(verb string) string {
		return fmt.Sprintf("  %s %s cluster --name %s --instance-group %s --yes", programName, verb, cluster, strings.Join(groups, ","))
	}
	lines := []string{"To replace the nodes that had changed:"}
	if published.PauseOf(predicates.Filter(result.Objects, func(o *unstructured.Unstructured) bool { return slices.Contains(groups, published.OwnerOf(o)) })...) != nil {
		lines = append(lines, command("resume"))
	}
	return append(lines, command("rolling-update"),
		"With rollout: drift Karpenter replaces them too, but not while their failing pods use up a PodDisruptionBudget.", "Rolled back.")
}
