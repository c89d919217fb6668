package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func (a *app) newSimulateCommand() *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use:   "simulate -f FILE...",
		Short: "Apply a cluster to a simulated cloud, and show what was made",
		Long: `Run "update cluster --yes" against a simulated cloud and state store, list what it made, and check that
a second update has nothing to change. No credentials and no network are needed.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			specs, spec, err := a.loadCluster(cmd.Context(), files, args)
			if err != nil {
				return err
			}
			result, err := cloudup.Simulate(cmd.Context(), spec)
			if err != nil {
				return located(specs, err)
			}
			a.report(append(specs.Locate(result.Findings), specs.Findings...))
			fmt.Fprintf(a.out, "Applied %s to a simulated %s.\n", spec.Cluster.Name, strings.ToUpper(string(spec.Cluster.GetCloudProvider())))
			var objects []string
			for _, object := range result.Objects {
				objects = append(objects, object.GetKind()+"/"+object.GetName())
			}
			a.printSection("In the cloud", result.Resources)
			a.printSection("In the state store", slices.Sorted(maps.Keys(result.Files)))
			a.printSection("In the karpenter.sh addon, beside the controller", objects)
			if !result.Settled {
				return fmt.Errorf("a second update would change the simulated cloud again:\n%s", result.Remaining)
			}
			fmt.Fprintln(a.out, "\nA second update has nothing to change.")
			return nil
		},
	}
	addFilesFlag(cmd, &files)
	_ = cmd.MarkFlagRequired("filename") // The flag was just added.
	return cmd
}

func (a *app) printSection(title string, lines []string) {
	fmt.Fprintf(a.out, "\n%s:\n  %s\n", title, strings.Join(lines, "\n  "))
}
