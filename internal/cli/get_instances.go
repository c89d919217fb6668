package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// instancesFormat adds a table of few columns to the usual formats.
type instancesFormat struct{ reportFormat }

const shortFormat = "short"

func (*instancesFormat) choices() []string { return append(slices.Clone(reportFormats), shortFormat) }

func (f *instancesFormat) Set(value string) error {
	if !slices.Contains(f.choices(), value) {
		return fmt.Errorf("choose one of %s", strings.Join(f.choices(), ", "))
	}
	f.reportFormat = reportFormat(value)
	return nil
}

func (a *app) newGetInstancesCommand() *cobra.Command {
	var access kubeconfig.CreateKubecfgOptions
	var groups []string
	format := instancesFormat{"table"}
	cmd := &cobra.Command{
		Use:   "instances [CLUSTER]",
		Short: "List the cluster's instances, and say which need updating",
		Long: `Lists the instances of every group. For Karpenter's it also shows the NodeClaim, and why the node needs updating.
If the API server cannot be reached, the list comes from the cloud alone and their status is Unknown.`,
		Example:           "  " + programName + " get instances --instance-group general -o short",
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			instances, err := a.listInstances(cmd.Context(), args, groups, access)
			if err != nil {
				return err
			}
			return format.print(a.out, instances, func() error { return printInstances(a.out, instances, format.reportFormat == shortFormat, time.Now()) })
		},
	}
	cmd.Flags().VarP(&format, "output", "o", "the format: "+strings.Join(format.choices(), ", "))
	completeFlag(cmd, "output", oneOf(format.choices()...))
	cmd.Flags().StringSliceVar(&groups, "instance-group", nil, "list only these groups")
	completeFlag(cmd, "instance-group", a.completeGroupName)
	access.AddCommonFlags(cmd.Flags())
	return cmd
}

func (a *app) listInstances(ctx context.Context, args, groups []string, access kubeconfig.CreateKubecfgOptions) ([]live.Instance, error) {
	cluster, err := a.cluster(ctx, args)
	if err != nil {
		return nil, err
	}
	f, err := a.openFleetAt(ctx, cluster, nil)
	if err != nil {
		return nil, err
	}
	for _, name := range groups {
		if _, err := f.Group(name); err != nil {
			return nil, err
		}
	}
	if connected, err := a.reachFleet(ctx, f, cluster, access); err != nil {
		fmt.Fprintf(a.errOut, "warning: nodes, NodeClaims and drift are not shown: %v\n", err)
	} else {
		f = connected
	}
	instances, err := f.Instances(ctx)
	return lo.Filter(instances, func(i live.Instance, _ int) bool { return len(groups) == 0 || slices.Contains(groups, i.GroupName()) }), err
}

// printInstances keeps kOps's columns in their places, and adds ours after them.
func printInstances(out io.Writer, instances []live.Instance, short bool, now time.Time) error {
	rows := [][]string{{
		"ID", "NODE-NAME", "STATUS", "ROLES", "STATE", "INTERNAL-IP", "EXTERNAL-IP", "INSTANCE-GROUP", "MACHINE-TYPE",
		"NODECLAIM", "CAPACITY-TYPE", "ZONE", "AGE", "REASON",
	}}
	if short {
		rows[0] = []string{"ID", "INSTANCE-GROUP", "STATUS", "STATE", "MACHINE-TYPE", "AGE"}
	}
	for _, i := range instances {
		age := ""
		if !i.Created.IsZero() {
			age = duration.HumanDuration(now.Sub(i.Created))
		}
		if short {
			rows = append(rows, []string{cmp.Or(i.ID, i.NodeClaim), i.GroupName(), i.Status, i.State, i.MachineType, age})
			continue
		}
		rows = append(rows, []string{
			i.ID, i.NodeName, i.Status, strings.Join(i.Roles, ","), i.State, i.InternalIP, i.ExternalIP, i.InstanceGroup, i.MachineType,
			i.NodeClaim, i.CapacityType, i.Zone, age, i.Reason,
		})
	}
	return live.PrintTable(out, rows)
}
