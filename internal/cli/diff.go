package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func (a *app) newDiffCommand() *cobra.Command {
	var from, files []string
	var snapshot string
	output := &planOutput{app: a}
	cmd := &cobra.Command{
		Use:   "diff --from OLD -f NEW",
		Short: "Show which Karpenter nodes a change of the spec files would replace",
		Long: `Show the plan that "update cluster" would print for the Karpenter groups if the spec went from OLD to NEW.
The cloud is simulated, so no credentials and no network are needed, and nodes are not counted.
With --snapshot they are, and the plan forecasts what becomes of their pods.`,
		Example: `  kops-karpenter diff --from old.yaml -f new.yaml
  git show main:cluster.yaml | kops-karpenter diff --from - -f cluster.yaml --detailed-exitcode -o json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(from) == 0 || len(files) == 0:
				return errors.New("give the old spec with --from and the new one with -f")
			case len(args) > 0:
				return fmt.Errorf("%q belongs to neither side: repeat --from or -f for each file, or name a folder", args[0])
			case slices.Contains(from, "-") && slices.Contains(files, "-"), snapshot == "-" && slices.Contains(slices.Concat(from, files), "-"):
				return errors.New("only one side can come from stdin")
			}
			result, err := a.diff(cmd, from, files, snapshot, output)
			if err != nil {
				return output.fail(err)
			}
			if err := output.announce(result.Plan); err != nil {
				return err
			}
			end := outcome{changed: result.Plan.HasChanges(), findings: result.Findings, refusals: result.Refusals}
			if !end.changed {
				end.words = []string{"No changes to the Karpenter groups or their controller"}
			}
			return output.finish(end)
		},
	}
	cmd.Flags().StringSliceVar(&from, "from", nil, "a file or folder with the old spec, or - for stdin; may be repeated")
	addFilesFlag(cmd, &files)
	addSnapshotFlag(cmd, &snapshot, "from which to count the nodes and forecast their pods")
	output.addFlags(cmd)
	return cmd
}

func (a *app) diff(cmd *cobra.Command, from, files []string, snapshot string, output *planOutput) (*cloudup.DiffResult, error) {
	oldFiles, oldSpec, err := a.loadCluster(cmd.Context(), from, nil)
	if err != nil {
		return nil, err
	}
	newFiles, newSpec, err := a.loadCluster(cmd.Context(), files, nil)
	if err != nil {
		return nil, err
	}
	output.cluster = newSpec.Cluster.Name
	result, err := cloudup.Diff(cmd.Context(), oldSpec, newSpec)
	if _, old := errors.AsType[*cloudup.OldSpecError](err); old {
		return nil, located(oldFiles, err)
	}
	if err != nil {
		return nil, located(newFiles, err)
	}
	result.Findings = append(newFiles.Locate(result.Findings), newFiles.Findings...)
	if snapshot != "" {
		err = a.forecastDiff(cmd.Context(), snapshot, result, newSpec)
	}
	return result, err
}
