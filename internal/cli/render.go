package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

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
