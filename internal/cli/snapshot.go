package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

func (a *app) newSnapshotCommand() *cobra.Command {
	var access kubeconfig.CreateKubecfgOptions
	cmd := &cobra.Command{
		Use:   "snapshot [CLUSTER]",
		Short: "Print what a forecast needs to know of the cluster",
		Long: `Prints the nodes, pods, budgets, volumes, instance types and prices as JSON, for "diff --snapshot" and "explain --snapshot",
which then need no credentials. It holds what scheduling reads, such as names, labels, requests and tolerations,
and no environment, command, image, Secret or free-form annotation.`,
		Example:           "  " + programName + " snapshot > snapshot.json",
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.survey(cmd.Context(), args, access)
			if err != nil {
				return err
			}
			for _, part := range slices.Sorted(maps.Keys(s.Unread)) {
				fmt.Fprintf(a.errOut, "warning: the snapshot lacks %s: %s\n", part, s.Unread[part])
			}
			return s.Write(a.out)
		},
	}
	access.AddCommonFlags(cmd.Flags())
	return cmd
}

// survey is a snapshot, with what the cloud says of the groups.
type survey struct {
	*forecast.Snapshot
	fleet     *live.Fleet
	karpenter map[string]*live.Group
	ordinary  map[string]*cloudinstances.CloudInstanceGroup
}

func (a *app) survey(ctx context.Context, args []string, access kubeconfig.CreateKubecfgOptions) (*survey, error) {
	cluster, err := a.cluster(ctx, args)
	if err != nil {
		return nil, err
	}
	if _, err := drivers.All().For(cluster); err != nil {
		return nil, err
	}
	f, err := a.openFleet(ctx, cluster, access)
	if err != nil {
		return nil, err
	}
	status, err := f.Status(ctx)
	if err != nil {
		return nil, err
	}
	s := &survey{fleet: f, karpenter: status.Groups}
	if s.ordinary, err = f.OrdinaryGroups(f.Groups(), status, false); err != nil {
		return nil, err
	}
	if s.Snapshot, err = sourceOf(f).Gather(ctx); err != nil {
		return nil, fmt.Errorf("reading from the API server: %w", err)
	}
	s.OrdinaryNodes = map[string]string{}
	for _, group := range s.ordinary {
		for _, instance := range slices.Concat(group.Ready, group.NeedUpdate) {
			if instance.Node != nil {
				s.OrdinaryNodes[instance.Node.Name] = group.InstanceGroup.Name
			}
		}
	}
	return s, nil
}

func addSnapshotFlag(cmd *cobra.Command, file *string, usage string) {
	cmd.Flags().StringVar(file, "snapshot", "", `a file that "snapshot" wrote, `+usage)
}

// readInput reads a file, or stdin for "-".
func readInput[T any](a *app, flag, file string, read func(io.Reader) (T, error)) (value T, err error) {
	in := a.in
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return value, fmt.Errorf("%s: %w", flag, err)
		}
		defer opened.Close()
		in = opened
	}
	if value, err = read(in); err != nil {
		err = fmt.Errorf("%s %s: %w", flag, file, err)
	}
	return value, err
}

// readSnapshot also says how old the snapshot is.
func (a *app) readSnapshot(file string) (*forecast.Snapshot, error) {
	s, err := readInput(a, "--snapshot", file, forecast.ReadSnapshot)
	if err == nil {
		fmt.Fprintf(a.errOut, "The snapshot of %s is %s old (taken at %s).\n", s.Cluster, duration.HumanDuration(max(0, time.Since(s.Time))), s.Time.Format(time.RFC3339))
	}
	return s, err
}
