package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
)

func (a *app) newGetInstancesCommand() *cobra.Command {
	var access kubeconfig.CreateKubecfgOptions
	var format reportFormat
	cmd := &cobra.Command{
		Use:   "instances [CLUSTER]",
		Short: "List the cluster's instances, and say which need updating",
		Long: `Lists the instances of every group. For Karpenter's it also shows the NodeClaim, and why the node needs updating.
If the API server cannot be reached, the list comes from the cloud alone and their status is Unknown.`,
		Example:           "  " + programName + " get instances -o json",
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			instances, err := a.listInstances(cmd.Context(), args, access)
			if err != nil {
				return err
			}
			return format.print(a.out, instances, func() error { return printInstances(a.out, instances, time.Now()) })
		},
	}
	format.addFlag(cmd)
	access.AddCommonFlags(cmd.Flags())
	return cmd
}

func (a *app) listInstances(ctx context.Context, args []string, access kubeconfig.CreateKubecfgOptions) ([]fleet.Instance, error) {
	cluster, err := a.cluster(ctx, args)
	if err != nil {
		return nil, err
	}
	f, err := a.openFleetAt(ctx, cluster, nil)
	if err != nil {
		return nil, err
	}
	if connected, err := a.reachFleet(ctx, f, cluster, access); err != nil {
		fmt.Fprintf(a.errOut, "warning: nodes, NodeClaims and drift are not shown: %v\n", err)
	} else {
		f = connected
	}
	return f.Instances(ctx)
}

// printInstances keeps kOps's columns in their places, and adds ours after them.
func printInstances(out io.Writer, instances []fleet.Instance, now time.Time) error {
	rows := [][]string{{
		"ID", "NODE-NAME", "STATUS", "ROLES", "STATE", "INTERNAL-IP", "EXTERNAL-IP", "INSTANCE-GROUP", "MACHINE-TYPE",
		"NODECLAIM", "CAPACITY-TYPE", "ZONE", "AGE", "REASON",
	}}
	for _, i := range instances {
		age := ""
		if !i.Created.IsZero() {
			age = duration.HumanDuration(now.Sub(i.Created))
		}
		rows = append(rows, []string{
			i.ID, i.NodeName, i.Status, strings.Join(i.Roles, ","), i.State, i.InternalIP, i.ExternalIP, i.InstanceGroup, i.MachineType,
			i.NodeClaim, i.CapacityType, i.Zone, age, i.Reason,
		})
	}
	return fleet.PrintTable(out, rows)
}
