package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/pkg/validation"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
)

// exitInvalid is the exit code of a validation that was made, and failed.
const exitInvalid = 2

type validateClusterOptions struct {
	nodes.ValidateOptions
	wait       nodes.Wait
	format     reportFormat
	kubeconfig string
	access     kubeconfig.CreateKubecfgOptions
}

func (a *app) newValidateClusterCommand() *cobra.Command {
	var o validateClusterOptions
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Check that the cluster's nodes, critical pods and Karpenter are healthy",
		Long: `Makes kOps's checks of nodes and critical pods. It also fails, naming the cause, if Karpenter is not running,
a NodeClass or NodePool is not Ready or not as published, a static pool is short, a NodeClaim has not joined, or a
published script could not start a node.

The exit code is 0 for a healthy cluster, 2 for a failed validation, and 1 if the checks could not be made.`,
		Example:           "  " + programName + " validate cluster --wait 10m --count 3",
		ValidArgsFunction: a.completeClusterName,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.validateCluster(cmd.Context(), args, o) },
	}
	flags := cmd.Flags()
	flags.DurationVar(&o.wait.Timeout, "wait", 0, "how long to keep trying")
	flags.IntVar(&o.wait.Count, "count", 0, "how many validations in a row must pass")
	flags.DurationVar(&o.wait.Interval, "interval", 10*time.Second, "the pause between validations")
	flags.IntVar(&o.MaxUnreadyNodes, "max-unready-nodes", 0, "how many workers may be joining or not ready")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "reach the cluster by the context of its name in this file")
	o.format.addFlag(cmd)
	o.access.AddCommonFlags(flags)
	return cmd
}

func (a *app) validateCluster(ctx context.Context, args []string, o validateClusterOptions) error {
	cluster, err := a.cluster(ctx, args)
	if err != nil {
		return err
	}
	f, err := o.open(ctx, a, cluster)
	if err != nil {
		return err
	}
	if o.format == "table" {
		fmt.Fprintf(a.out, "Validating cluster %s\n\n", cluster.Name)
	}
	result, err := nodes.Validate(ctx, f, o.ValidateOptions, o.wait)
	if err != nil {
		return fmt.Errorf("validating %s: %w", cluster.Name, err)
	}
	if err := f.NotePauses(ctx); err != nil {
		return err
	}
	if err := o.format.print(a.out, result, func() error { return printValidation(a.out, cluster.Name, f.Groups(), result) }); err != nil {
		return err
	}
	a.warnOfPendingPods(ctx, f)
	if len(result.Failures) > 0 {
		return exitError{exitInvalid}
	}
	return nil
}

func (o *validateClusterOptions) open(ctx context.Context, a *app, cluster *kops.Cluster) (*live.Fleet, error) {
	if o.kubeconfig == "" {
		return a.openFleet(ctx, cluster, o.access)
	}
	config, err := kubeconfigContext(o.kubeconfig, cluster, o.access.OverrideAPIServer)
	if err != nil {
		return nil, err
	}
	return a.openFleetAt(ctx, cluster, config)
}

// printValidation prints kOps's tables, under kOps's headings, since scripts look for them.
func printValidation(out io.Writer, clusterName string, groups []*kops.InstanceGroup, result *validation.ValidationCluster) error {
	size := func(n *int32) string {
		if n == nil {
			return ""
		}
		return strconv.Itoa(int(*n))
	}
	section := func(title string, rows [][]string) error {
		slices.SortFunc(rows[1:], slices.Compare)
		fmt.Fprintln(out, title)
		return live.PrintTable(out, rows)
	}

	rows := [][]string{{"NAME", "ROLE", "MACHINETYPE", "MIN", "MAX", "SUBNETS"}}
	for _, g := range groups {
		rows = append(rows, []string{g.Name, string(g.Spec.Role), g.Spec.MachineType, size(g.Spec.MinSize), size(g.Spec.MaxSize), strings.Join(g.Spec.Subnets, ",")})
	}
	if err := section("INSTANCE GROUPS", rows); err != nil {
		return err
	}
	rows = [][]string{{"NAME", "ROLE", "READY"}}
	for _, node := range result.Nodes {
		rows = append(rows, []string{node.Name, node.Role, string(node.Status)})
	}
	if err := section("\nNODE STATUS", rows); err != nil {
		return err
	}
	verdict := "Your cluster " + clusterName + " is ready"
	if len(result.Failures) > 0 {
		verdict = "Validation Failed"
		rows = [][]string{{"KIND", "NAME", "MESSAGE"}}
		for _, failure := range result.Failures {
			rows = append(rows, []string{failure.Kind, failure.Name, failure.Message})
		}
		if err := section("\nVALIDATION ERRORS", rows); err != nil {
			return err
		}
	}
	_, err := fmt.Fprintf(out, "\n%s\n", verdict)
	return err
}
