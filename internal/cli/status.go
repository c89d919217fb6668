package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

func (a *app) newStatusCommand() *cobra.Command {
	var access kubeconfig.CreateKubecfgOptions
	var format reportFormat
	cmd := &cobra.Command{
		Use:   "status [GROUP...]",
		Short: "Show the cluster on one screen",
		Long: `Prints a row for each group: nodes ready and wanted, stale nodes, whether it is paused, the CPU and memory that pods request,
and the cost an hour. What needs attention comes last, such as Pending pods that no group can hold.`,
		Example:           "  " + programName + " status\n  " + programName + " status ingress -o json",
		ValidArgsFunction: a.completeGroupName,
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx := cmd.Context()
			s, err := a.survey(ctx, nil, access)
			if err != nil {
				return err
			}
			inventory, err := s.inventory(names)
			if err != nil {
				return err
			}
			status, err := forecast.StatusOf(ctx, s.Snapshot, s.fleet.Driver, inventory, len(names) == 0)
			if err != nil {
				return err
			}
			return format.print(a.out, status, func() error {
				_, err := fmt.Fprint(a.out, status)
				return err
			})
		},
	}
	format.addFlag(cmd)
	access.AddCommonFlags(cmd.Flags())
	return cmd
}

// inventory returns the named groups, or all that have nodes, which bastions do not.
func (s *survey) inventory(names []string) ([]forecast.Inventory, error) {
	for _, name := range names {
		if _, err := s.fleet.Group(name); err != nil {
			return nil, err
		}
	}
	var inventory []forecast.Inventory
	for _, spec := range s.fleet.Groups() {
		if !slices.Contains(names, spec.Name) && (len(names) > 0 || spec.IsBastion()) {
			continue
		}
		entry := forecast.Inventory{Name: spec.Name}
		if group := s.karpenter[spec.Name]; group != nil {
			_, entry.Desired, _ = group.Sizes()
			entry.Stale = len(predicates.Filter(group.Machines, (*live.Machine).Outdated))
			if pause := group.Pause(); pause != nil {
				entry.Paused = pause.String()
			}
		}
		// The cloud may have a group in each zone for it.
		for _, group := range s.ordinary {
			if group.InstanceGroup.Name == spec.Name {
				entry.Desired, entry.Stale = entry.Desired+group.TargetSize, entry.Stale+len(group.NeedUpdate)
			}
		}
		inventory = append(inventory, entry)
	}
	return inventory, nil
}
