package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func (a *app) newRollbackClusterCommand() *cobra.Command {
	o, output := ops.RollbackOptions{}, &planOutput{app: a}
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Publish again what Karpenter groups had before their last replacing change",
		Long: `Takes back the last update that replaced nodes. Its groups get the nodeup config, script, NodeClass and node template that they had
before, with the image that was pinned then, and so do their stored specs. Sizes, budgets and settings stay as they are, and so do the
Cluster and the cloud resources. Nodes that have not been replaced yet are then up to date, and stay.
An update refuses the version that was rolled back. Without --yes this is a preview.`,
		Example: `  kops-karpenter rollback cluster shop.example.com --instance-group ingress --yes`,
	}
	addYes(cmd, &o.Yes, "roll back, rather than preview it")
	a.addGroups(cmd, &o.Groups, "roll back these groups, each by its own last replacing change")
	a.access.AddCommonFlags(cmd.Flags())
	addConsent(cmd, &o.Consent, false)
	output.addFlags(cmd)
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error {
		result, err := output.watch(c).Rollback(ctx, o)
		if err != nil {
			return output.fail(err)
		}
		end := outcome{changed: true, applied: o.Yes, findings: result.Findings, refusals: result.Refusals, next: withYes(cmd)}
		if o.Yes {
			end.words = afterRollback(c.ClusterName, result)
		}
		return output.finish(end)
	})
}

// afterRollback says how to be rid of the nodes that had changed. Its last line is the verdict.
func afterRollback(cluster string, result *ops.UpdateResult) []string {
	groups := lo.FilterMap(result.Plan.Groups, func(g ops.GroupPlan, _ int) (string, bool) { return g.Name, g.ReplacesNodes })
	if len(groups) == 0 {
		return []string{fmt.Sprintf("Rolled back. See which nodes are out of date with `%s rolling-update cluster --name %s`.", programName, cluster)}
	}
	command := func(verb string) string {
		return fmt.Sprintf("  %s %s cluster --name %s --instance-group %s --yes", programName, verb, cluster, words.Shell(strings.Join(groups, ",")))
	}
	lines := []string{"To replace the nodes that had changed:"}
	if published.PauseOf(predicates.Filter(result.Objects, func(o *unstructured.Unstructured) bool { return slices.Contains(groups, published.OwnerOf(o)) })...) != nil {
		lines = append(lines, command("resume"))
	}
	return append(lines, command("rolling-update"),
		"Karpenter replaces them too, unless the group has rollout: manual, but not while their failing pods use up a PodDisruptionBudget.", "Rolled back.")
}

func (a *app) newGetHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [CLUSTER]",
		Short: "List the last changes to the Karpenter groups, and how each ended",
		Long: `Lists the last 50 updates, rollbacks, pauses and hibernations of Karpenter groups, the oldest first:
when and by whom, the groups and the causes, and how each rollout ended. It needs only the state store.`,
		Example: "  kops-karpenter get history -o json",
	}
	show := a.showing(addFormat(cmd))
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error { return show(c.History(ctx)) })
}
