package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// addFilesFlag adds -f to a command that reads a whole cluster from files.
func addFilesFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringSliceVarP(files, "filename", "f", nil, "a file or folder with the Cluster and its InstanceGroups, or - for stdin; may be repeated")
}

// loadCluster reads a whole cluster from files. Further arguments count as files, as the shell makes them from -f *.yaml.
func (a *app) loadCluster(ctx context.Context, files, args []string) (*input.Specs, ops.Spec, error) {
	specs, err := input.Load(ctx, append(files, args...), a.in)
	if err != nil {
		return nil, ops.Spec{}, err
	}
	if specs.Cluster == nil {
		return nil, ops.Spec{}, finding.List{{
			Severity: finding.Error, File: files[0], Cause: "the files hold no Cluster", Remedy: fmt.Sprintf("Add it with another -f; `%s get cluster -o yaml` prints it", programName),
		}}
	}
	spec := ops.Spec{Cluster: specs.Cluster, InstanceGroups: specs.Groups, AdditionalObjects: specs.Additional}
	for _, credential := range specs.SSHCredentials {
		spec.SSHPublicKeys = append(spec.SSHPublicKeys, []byte(credential.Spec.PublicKey))
	}
	return specs, spec, nil
}

// located gives the findings in an error their file and line, and adds those about the files themselves.
func located(specs *input.Specs, err error) error {
	var findings finding.List
	if errors.As(err, &findings) {
		return append(specs.Locate(findings), specs.Findings...)
	}
	return err
}

func (a *app) newDiffCommand() *cobra.Command {
	var from, files []string
	var snapshot *string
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
			case slices.Contains(from, "-") && slices.Contains(files, "-"), *snapshot == "-" && slices.Contains(slices.Concat(from, files), "-"):
				return errors.New("only one side can come from stdin")
			}
			result, err := a.diff(cmd.Context(), from, files, *snapshot, output)
			if err != nil {
				return output.fail(err)
			}
			if err := output.Announce(result.Plan); err != nil {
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
	snapshot = addSnapshotFlag(cmd, "from which to count the nodes and forecast their pods")
	output.addFlags(cmd)
	return cmd
}

func (a *app) diff(ctx context.Context, from, files []string, snapshot string, output *planOutput) (*ops.DiffResult, error) {
	oldFiles, oldSpec, err := a.loadCluster(ctx, from, nil)
	if err != nil {
		return nil, err
	}
	newFiles, newSpec, err := a.loadCluster(ctx, files, nil)
	if err != nil {
		return nil, err
	}
	output.cluster = newSpec.Cluster.Name
	compare := cloudup.Diff
	if snapshot != "" {
		s, err := a.readSnapshot(snapshot)
		if err != nil {
			return nil, err
		}
		compare = s.Diff
	}
	result, err := compare(ctx, oldSpec, newSpec)
	if _, old := errors.AsType[*cloudup.OldSpecError](err); err != nil {
		return nil, located(lo.Ternary(old, oldFiles, newFiles), err)
	}
	result.Findings = append(newFiles.Locate(result.Findings), newFiles.Findings...)
	return result, nil
}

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
			a.Findings(append(specs.Locate(result.Findings), specs.Findings...))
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
