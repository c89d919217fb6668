package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

// explanation is one run of "explain".
type explanation struct {
	*app
	snapshot string
	format   reportFormat
	access   kubeconfig.CreateKubecfgOptions
}

func (a *app) newExplainCommand() *cobra.Command {
	cmd := parent("explain", "Say why a pod or a node is where it is")
	cmd.AddCommand(a.newExplainPodCommand(), a.newExplainNodeCommand())
	return cmd
}

func (e *explanation) addFlags(cmd *cobra.Command) {
	addSnapshotFlag(cmd, &e.snapshot, "to read in place of the cluster")
	e.format.addFlag(cmd)
	e.access.AddCommonFlags(cmd.Flags())
}

func (e *explanation) load(ctx context.Context) (s *forecast.Snapshot, driver cloud.Driver, err error) {
	if e.snapshot == "" {
		var live *survey
		if live, err = e.survey(ctx, nil, e.access); err == nil {
			s = live.Snapshot
		}
	} else if s, err = e.readSnapshot(e.snapshot); err == nil && e.root.PersistentFlags().Changed("name") && e.name != s.Cluster {
		err = fmt.Errorf("--snapshot: %s is of %s, and --name is %s", e.snapshot, s.Cluster, e.name)
	}
	if err == nil {
		driver, err = s.Driver(drivers.All())
	}
	return s, driver, err
}

func (e *explanation) print(value fmt.Stringer, err error) error {
	if err != nil {
		return err
	}
	return e.format.print(e.out, value, func() error {
		_, err := fmt.Fprint(e.out, value)
		return err
	})
}

func (a *app) newExplainPodCommand() *cobra.Command {
	e := &explanation{app: a}
	var file string
	cmd := &cobra.Command{
		Use:   "pod NAMESPACE/NAME | -f FILE",
		Short: "Say where a pod or a workload would run, or why no group takes it",
		Long: `Asks Karpenter's scheduler where a pod would run. For each group that does not take it, the answer has the reason
and the field to change. With -f it does so for the workloads of a manifest, with all their replicas, and creates nothing.`,
		Example: `  ` + programName + ` explain pod shop/web-7d4b9c-x2x8k
  ` + programName + ` explain pod -f deployment.yaml --snapshot snapshot.json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case file != "" && len(args) == 0:
				return e.workloads(cmd.Context(), file)
			case file != "" || len(args) != 1:
				return errors.New("name one pod as NAMESPACE/NAME, or give a manifest with -f")
			}
			name := types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: args[0]}
			if namespace, rest, found := strings.Cut(args[0], "/"); found {
				name = types.NamespacedName{Namespace: namespace, Name: rest}
			}
			s, driver, err := e.load(cmd.Context())
			if err != nil {
				return err
			}
			return e.print(forecast.ExplainPod(cmd.Context(), s, driver, name))
		},
	}
	cmd.Flags().StringVarP(&file, "filename", "f", "", "a manifest with pods or workloads, or - for stdin")
	e.addFlags(cmd)
	return cmd
}

func (e *explanation) workloads(ctx context.Context, file string) error {
	if file == "-" && e.snapshot == "-" {
		return errors.New("only one of -f and --snapshot can come from stdin")
	}
	workloads, err := readInput(e.app, "-f", file, forecast.ReadWorkloads)
	if err != nil {
		return err
	}
	s, driver, err := e.load(ctx)
	if err != nil {
		return err
	}
	for i, workload := range workloads {
		if i > 0 {
			fmt.Fprint(e.out, map[reportFormat]string{"table": "\n", "yaml": "---\n"}[e.format])
		}
		if err := e.print(forecast.ExplainWorkload(ctx, s, driver, workload)); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) newExplainNodeCommand() *cobra.Command {
	e := &explanation{app: a}
	cmd := &cobra.Command{
		Use:   "node NODE|NODECLAIM|INSTANCE",
		Short: "Say why a node is there, and what keeps it from going",
		Long: `Says why a node was launched, and lists all that now keeps Karpenter from consolidating or replacing it:
pods, PodDisruptionBudgets, the pool's budgets and their schedules, and the lack of a cheaper node.`,
		Example:           "  " + programName + " explain node i-0123456789abcdef0",
		Args:              oneArgument("the name of a node or NodeClaim, or an instance ID"),
		ValidArgsFunction: a.completeInstance,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, driver, err := e.load(cmd.Context())
			if err != nil {
				return err
			}
			return e.print(forecast.ExplainNode(cmd.Context(), s, driver, args[0]))
		},
	}
	e.addFlags(cmd)
	return cmd
}
