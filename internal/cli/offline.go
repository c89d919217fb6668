package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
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

type renderOptions struct {
	files          []string
	output, outDir string
}

func (a *app) newRenderCommand() *cobra.Command {
	var o renderOptions
	cmd := &cobra.Command{
		Use:   "render [CLUSTER]",
		Short: "Print the NodeClasses and NodePools of a cluster",
		Long: `Print the NodeClasses and NodePools that an update would publish. Nothing is changed.

With -f, the spec comes from files and the cloud is simulated, so no credentials and no network are needed.
Otherwise the spec comes from the state store, and the facts from the real cloud.`,
		Example: `  kops-karpenter render -f cluster.yaml
  kops-karpenter render -f specs/ --out state/
  kops-karpenter render --name shop.example.com -o json`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.output != "yaml" && o.output != "json" {
				return fmt.Errorf("--output is yaml or json, not %q", o.output)
			}
			setGCPercent(shortRunGC)
			result, err := a.render(cmd, args, o)
			var findings finding.List
			if errors.As(err, &findings) && o.output == "json" {
				return errors.Join(findings, printObjectList(a.out, nil, findings))
			}
			if err != nil {
				return err
			}
			return a.printRender(result, o)
		},
	}
	a.access.AddCommonFlags(cmd.Flags())
	addFilesFlag(cmd, &o.files)
	cmd.Flags().StringVarP(&o.output, "output", "o", "yaml", "yaml, or json for one List that also holds the findings")
	cmd.Flags().StringVar(&o.outDir, "out", "", "also write the files that an update would publish to this folder, laid out as the state store")
	completeFlag(cmd, "output", oneOf("yaml", "json"))
	return cmd
}

func (a *app) render(cmd *cobra.Command, args []string, o renderOptions) (*ops.RenderResult, error) {
	ctx := cmd.Context()
	if len(o.files) == 0 {
		c, err := a.client(args)
		if err == nil {
			_, err = c.Cluster(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("%w (or give spec files with -f)", err)
		}
		result, err := c.Render(ctx)
		if err == nil && o.outDir != "" {
			a.withholdSecrets(result.Files)
			err = writeFiles(filepath.Join(o.outDir, c.ClusterName), result.Files)
		}
		return result, err
	}

	specs, spec, err := a.loadCluster(ctx, o.files, args)
	if err != nil {
		return nil, err
	}
	render := cloudup.Render
	if o.outDir != "" {
		render = cloudup.RenderFiles
	}
	result, err := render(ctx, spec)
	if err != nil {
		return nil, located(specs, err)
	}
	result.Findings = append(specs.Locate(result.Findings), specs.Findings...)
	return result, writeFiles(filepath.Join(o.outDir, spec.Cluster.Name), result.Files)
}

func (a *app) printRender(result *ops.RenderResult, o renderOptions) error {
	a.Findings(result.Findings)
	a.reportStandIns(result.StandIns)
	if o.output == "json" {
		return printObjectList(a.out, result.Objects, result.Findings)
	}
	if len(result.Objects) == 0 {
		fmt.Fprintln(a.errOut, "No InstanceGroup has spec.manager: Karpenter.")
	}
	manifest, err := addon.MarshalObjects(result.Objects)
	if err == nil {
		_, err = a.out.Write(manifest)
	}
	return err
}

func (a *app) reportStandIns(standIns []string) {
	if len(standIns) > 0 {
		fmt.Fprintf(a.errOut, "The cloud is simulated, so do not apply this output. These are stand-ins:\n  %s\n", strings.Join(standIns, "\n  "))
	}
}

// printObjectList prints a v1 List. It has the key findings only when there are some.
func printObjectList(out io.Writer, objects []*unstructured.Unstructured, findings finding.List) error {
	items := make([]map[string]any, len(objects))
	for i, object := range objects {
		items[i] = object.Object
	}
	return printIndented(out, objectList{APIVersion: "v1", Kind: "List", Items: items, Findings: findings.Sorted()})
}

//promise:json render
type objectList struct {
	APIVersion string           `json:"apiVersion"`
	Kind       string           `json:"kind"`
	Items      []map[string]any `json:"items"`
	Findings   finding.List     `json:"findings,omitempty"`
}

// withholdSecrets leaves out the files into which kOps copies a secret or the keys of an S3-compatible store.
func (a *app) withholdSecrets(files map[string][]byte) {
	for location, data := range files {
		if bytes.Contains(data, []byte("\nkind: Secret\n")) || bytes.Contains(data, []byte("S3_SECRET_ACCESS_KEY")) {
			fmt.Fprintf(a.errOut, "Not written, because it holds a secret: %s\n", location)
			delete(files, location)
		}
	}
}

func writeFiles(folder string, files map[string][]byte) error {
	for location, data := range files {
		path := filepath.Join(folder, filepath.FromSlash(location))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}
