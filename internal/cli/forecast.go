package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func (a *app) newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [GROUP...]",
		Short: "Show the cluster on one screen",
		Long: `Prints a row for each group: nodes ready and wanted, stale nodes, whether it is paused, the CPU and memory that pods request,
and the cost an hour. Then come the rollouts that are under way. What needs attention comes last: all that "validate cluster" finds,
and such things as Pending pods that no group can hold.`,
		Example:           "  kops-karpenter status\n  kops-karpenter status ingress -o json",
		ValidArgsFunction: a.completeGroupName,
	}
	show := a.showing(addFormat(cmd))
	a.access.AddCommonFlags(cmd.Flags())
	cmd.RunE = a.withClient(func(ctx context.Context, c *cloudup.Client, groups []string) error {
		return show(c.Status(ctx, groups...))
	})
	return cmd
}

// showing returns a function that prints a method's result, unless the method has failed.
func (a *app) showing(output *format) func(fmt.Stringer, error) error {
	return func(value fmt.Stringer, err error) error {
		if err != nil {
			return err
		}
		return output.print(a.out, value, value.String())
	}
}

func (a *app) newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot [CLUSTER]",
		Short: "Print what a forecast needs to know of the cluster",
		Long: `Prints the nodes, pods, budgets, volumes, instance types and prices as JSON, for "diff --snapshot" and "explain --snapshot",
which then need no credentials. It holds what scheduling reads, such as names, labels, requests and tolerations,
and no environment, command, image, Secret or free-form annotation.`,
		Example: "  kops-karpenter snapshot > snapshot.json",
	}
	a.access.AddCommonFlags(cmd.Flags())
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error {
		s, err := c.Snapshot(ctx)
		if err != nil {
			return err
		}
		for _, part := range slices.Sorted(maps.Keys(s.Missing())) {
			a.warn("the snapshot lacks %s: %s", part, s.Missing()[part])
		}
		return s.Write(a.out)
	})
}

func addSnapshotFlag(cmd *cobra.Command, usage string) *string {
	return cmd.Flags().String("snapshot", "", `a file that "snapshot" wrote, `+usage)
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
func (a *app) readSnapshot(file string) (*cloudup.Snapshot, error) {
	s, err := readInput(a, "--snapshot", file, cloudup.ReadSnapshot)
	if err == nil {
		a.Say(fmt.Sprintf("The snapshot of %s is %s old (taken at %s).", s.ClusterName(), duration.HumanDuration(max(0, time.Since(s.Time()))), s.Time().Format(time.RFC3339)))
	}
	return s, err
}

// addExplainFlags returns the value of -o, and a function that reads the file of --snapshot or else the cluster.
func (a *app) addExplainFlags(cmd *cobra.Command) (*format, func() (*cloudup.Snapshot, error)) {
	file := addSnapshotFlag(cmd, "to read in place of the cluster")
	a.access.AddCommonFlags(cmd.Flags())
	return addFormat(cmd), func() (*cloudup.Snapshot, error) {
		if *file == "" {
			c, err := a.client(nil)
			if err != nil {
				return nil, err
			}
			return c.Snapshot(cmd.Context())
		}
		s, err := a.readSnapshot(*file)
		if err == nil && a.root.PersistentFlags().Changed("name") && a.name != s.ClusterName() {
			err = fmt.Errorf("--snapshot: %s is of %s, and --name is %s", *file, s.ClusterName(), a.name)
		}
		return s, err
	}
}

func (a *app) newExplainPodCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pod NAMESPACE/NAME | -f FILE",
		Short: "Say where a pod or a workload would run, or why no group takes it",
		Long: `Says where a pod would run, or what Karpenter would launch for it. For each group that does not take it, the answer has the reason
and the field to change. With -f it places the workloads of a manifest together, with all their replicas, and creates nothing.`,
		Example: `  kops-karpenter explain pod shop/web-7d4b9c-x2x8k
  kops-karpenter explain pod -f deployment.yaml --snapshot snapshot.json`,
	}
	file := cmd.Flags().StringP("filename", "f", "", "a manifest with pods or workloads, or - for stdin")
	output, load := a.addExplainFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) != lo.Ternary(*file == "", 1, 0):
			return errors.New("name one pod as NAMESPACE/NAME, or give a manifest with -f")
		case *file == "-" && cmd.Flag("snapshot").Value.String() == "-":
			return errors.New("only one of -f and --snapshot can come from stdin")
		}
		open := func() (podExplainer, error) {
			if cmd.Flag("snapshot").Value.String() == "" {
				return a.client(nil)
			}
			return load()
		}
		if *file == "" {
			return a.explainPod(cmd.Context(), args[0], output, open)
		}
		return a.explainManifest(cmd.Context(), *file, output, open)
	}
	return cmd
}

// podExplainer is a running cluster, or a snapshot of one.
type podExplainer interface {
	ExplainPod(ctx context.Context, namespace, name string) (*ops.PodExplanation, error)
	ExplainManifest(context.Context, *cloudup.Manifest) ([]*ops.PodExplanation, error)
}

func (a *app) explainPod(ctx context.Context, key string, output *format, open func() (podExplainer, error)) error {
	namespace, name, found := strings.Cut(key, "/")
	if !found {
		namespace, name = metav1.NamespaceDefault, key
	}
	cluster, err := open()
	if err != nil {
		return err
	}
	return a.showing(output)(cluster.ExplainPod(ctx, namespace, name))
}

func (a *app) explainManifest(ctx context.Context, file string, output *format, open func() (podExplainer, error)) error {
	manifest, err := readInput(a, "-f", file, cloudup.ReadManifest)
	if err != nil {
		return err
	}
	cluster, err := open()
	if err != nil {
		return err
	}
	explanations, err := cluster.ExplainManifest(ctx, manifest)
	for i := 0; i < len(explanations) && err == nil; i++ {
		if i > 0 {
			fmt.Fprint(a.out, map[string]string{"table": "\n", "yaml": "---\n"}[output.name])
		}
		err = a.showing(output)(explanations[i], nil)
	}
	if skipped := manifest.Skipped(); err == nil && len(skipped) > 0 {
		a.Say("Skipped, with any pods that they make: " + words.Printable(strings.Join(skipped, ", ")) + ".")
	}
	return err
}

func (a *app) newExplainNodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node NODE|NODECLAIM|INSTANCE",
		Short: "Say why a node is there, and what keeps it from going",
		Long: `Says why a node was launched, and lists all that now keeps Karpenter from consolidating or replacing it:
pods, PodDisruptionBudgets, the pool's budgets and their schedules, and the lack of a cheaper node.`,
		Example:           "  kops-karpenter explain node i-0123456789abcdef0",
		Args:              oneArgument("the name of a node or NodeClaim, or an instance ID"),
		ValidArgsFunction: a.completeInstance,
	}
	output, load := a.addExplainFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := load()
		if err != nil {
			return err
		}
		return a.showing(output)(s.ExplainNode(cmd.Context(), args[0]))
	}
	return cmd
}
