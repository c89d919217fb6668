package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

const pauseLimits = "Pending pods still get new nodes. A pause cannot stop expiry, interruptions, or a drain that has begun."

type pauseOptions struct {
	resume, yes bool
	groups      []string
	access      kubeconfig.CreateKubecfgOptions
}

func (a *app) newPauseCommand() *cobra.Command {
	cmd := parent("pause", "Stop Karpenter from replacing and removing nodes")
	cmd.AddCommand(a.withPauseFlags(pauseOptions{}, &cobra.Command{
		Short: "Stop drift, consolidation and rolling updates of Karpenter groups",
		Long: `Stops Karpenter's drift and consolidation within seconds, and a rolling update after its current step.
The pause lasts through updates, until "resume cluster". It needs the state store and the API server, but not the cloud.

` + pauseLimits,
		Example: "  " + programName + " pause cluster --instance-group general --yes",
	}))
	return cmd
}

func (a *app) newResumeCommand() *cobra.Command {
	cmd := parent("resume", "End a pause")
	cmd.AddCommand(a.withPauseFlags(pauseOptions{resume: true}, &cobra.Command{
		Short: "Let drift, consolidation and rolling updates of Karpenter groups go on",
		Long: `Ends what "pause cluster" began. Karpenter then replaces the nodes that have drifted, unless their group has "rollout: manual".
It first waits until the cluster holds what an update or a rollback has published.`,
		Example: "  " + programName + " resume cluster --yes",
	}))
	return cmd
}

func (a *app) withPauseFlags(o pauseOptions, cmd *cobra.Command) *cobra.Command {
	cmd.Use, cmd.ValidArgsFunction = "cluster [CLUSTER]", a.completeClusterName
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.pauseCluster(cmd.Context(), args, o) }
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "change the groups, instead of listing them")
	cmd.Flags().StringSliceVar(&o.groups, "instance-group", nil, "only these groups")
	completeFlag(cmd, "instance-group", a.completeGroupName)
	o.access.AddCommonFlags(cmd.Flags())
	return cmd
}

func (a *app) pauseCluster(ctx context.Context, args []string, o pauseOptions) error {
	cluster, err := a.cluster(ctx, args)
	if err != nil {
		return err
	}
	clientset, err := a.clientset()
	if err != nil {
		return err
	}
	f, err := live.Open(ctx, live.Options{Drivers: drivers.All(), Clientset: clientset, Cluster: cluster, NoCloud: true, Progress: a.errOut})
	if err != nil {
		return err
	}
	groups, err := nodes.PauseGroups(ctx, f, o.groups)
	if err != nil {
		return err
	}
	verb, wanted := "pause", &published.Pause{By: live.User(), At: time.Now().UTC().Truncate(time.Second)}
	if o.resume {
		verb, wanted = "resume", nil
	}
	if !o.yes {
		if err := a.printPauses(groups, o); err != nil {
			return err
		}
		_, err := fmt.Fprintf(a.out, "\nMust specify --yes to %s.\n", verb)
		return err
	}

	connected, unreachable := a.reachWithoutCloud(ctx, f, o.access)
	if unreachable == nil {
		f = connected
	}
	if err := nodes.SetPause(ctx, f, groups, wanted); err != nil {
		return err
	}
	if unreachable != nil {
		return fmt.Errorf("the change is published, and takes effect when kops-channels next looks, within a minute if it runs. The API server could not be reached to make it at once: %w", unreachable)
	}
	if groups, err = nodes.PauseGroups(ctx, f, o.groups); err != nil {
		return err
	}
	if err := a.printPauses(groups, o); err != nil || o.resume {
		return err
	}
	leaving, err := nodes.Leaving(ctx, f, groups)
	if len(leaving) > 0 {
		fmt.Fprintf(a.errOut, "These nodes were already being removed, and still go: %s.\n", strings.Join(leaving, ", "))
	}
	return err
}

func (a *app) printPauses(groups []nodes.PauseGroup, o pauseOptions) error {
	rows := [][]string{{"GROUP", "PAUSED", "BY", "SINCE"}}
	for _, g := range groups {
		row := []string{g.Name, "no", "", ""}
		if g.Pause != nil {
			row = []string{g.Name, "yes", g.Pause.By, g.Pause.At.Format(time.RFC3339)}
		}
		rows = append(rows, row)
	}
	err := live.PrintTable(a.out, rows)
	if !o.resume {
		fmt.Fprintln(a.errOut, pauseLimits)
	}
	return err
}

// reachWithoutCloud tries the kubeconfig first, since kOps's own way asks the cloud for the API server's address.
func (a *app) reachWithoutCloud(ctx context.Context, f *live.Fleet, access kubeconfig.CreateKubecfgOptions) (*live.Fleet, error) {
	if config, err := kubeconfigContext("", f.Cluster, access.OverrideAPIServer); err == nil {
		if connected, err := f.Reach(ctx, config); err == nil || access.UseKubeconfig {
			return connected, err
		}
	}
	return a.reachFleet(ctx, f, f.Cluster, access)
}
