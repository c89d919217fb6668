package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// storeMode says which objects of a file a command may store.
type storeMode struct{ create, replace, showSecrets bool }

func (a *app) newCreateCommand() *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use:     "create -f FILE...",
		Short:   "Create resources from files or flags",
		Long:    "Stores the objects in the files. All are checked before any is written, and none may exist yet.",
		Example: "  kops-karpenter create -f cluster.yaml -f groups/",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := a.storeFiles(cmd.Context(), files, storeMode{create: true})
			for _, specs := range all {
				a.printCreated(specs)
			}
			return err
		},
	}
	addRequiredFiles(cmd, &files)
	return cmd
}

func (a *app) newReplaceCommand() *cobra.Command {
	var (
		files []string
		mode  = storeMode{replace: true}
	)
	cmd := &cobra.Command{
		Use:   "replace -f FILE...",
		Short: "Replace stored resources with those in files",
		Long: `Stores the objects in the files in place of those of the same names. All are checked before any is written.
A warning names each kops-karpenter annotation that this erases.`,
		Example:           "  kops-karpenter replace -f cluster.yaml --force",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := a.storeFiles(cmd.Context(), files, mode)
			return err
		},
	}
	addRequiredFiles(cmd, &files)
	cmd.Flags().BoolVar(&mode.create, "force", false, "also create the objects that are not stored yet")
	addShowSecrets(cmd, &mode.showSecrets)
	return cmd
}

func addRequiredFiles(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringSliceVarP(files, "filename", "f", nil, `spec files, folders or URLs, or "-" for stdin`)
	utilruntime.Must(cmd.MarkFlagRequired("filename"))
	utilruntime.Must(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
}

// storeFiles checks the objects of all clusters in the files, and only then writes them. It returns what it stored.
func (a *app) storeFiles(ctx context.Context, files []string, mode storeMode) ([]*input.Specs, error) {
	all, err := input.LoadAll(ctx, files, a.in)
	if err != nil {
		return nil, err
	}

	var (
		changes  []*store.Change
		findings finding.List
	)
	for _, specs := range all {
		change, err := a.openCluster(ctx, specs.ClusterName)
		if err != nil {
			return nil, err
		}
		change.Objects = specs.Objects
		changes = append(changes, change)

		own := change.CheckNames(specs.ClusterName, mode.create, mode.replace)
		if !own.HasErrors() {
			if own, err = change.Check(ctx, store.AsWritten); err != nil {
				return nil, err
			}
		}
		if !own.HasErrors() {
			own = append(own, change.ErasedAnnotations(mode.showSecrets)...)
		}
		findings = append(append(findings, specs.Findings...), specs.Locate(own)...)
	}
	if err := findings.Err(); err != nil {
		return nil, err
	}
	a.Findings(findings)
	if err := store.Write(ctx, changes...); err != nil {
		return nil, err
	}
	return all, nil
}

func (a *app) printCreated(specs *input.Specs) {
	if specs.Cluster != nil {
		fmt.Fprintf(a.out, "Created cluster/%s\n", specs.ClusterName)
	}
	for _, group := range specs.Groups {
		fmt.Fprintf(a.out, "Created instancegroup/%s\n", group.Name)
	}
	for range specs.SSHCredentials {
		fmt.Fprintln(a.out, "Added ssh credential")
	}
	for _, object := range specs.Additional {
		fmt.Fprintf(a.out, "Added additional object %s/%s\n", object.GetKind(), object.GetName())
	}
	a.suggestUpdate(specs.ClusterName)
}

func (a *app) suggestUpdate(clusterName string) {
	fmt.Fprintf(a.errOut, "\nThe cloud is unchanged until you run: %s update cluster --name %s --yes\n", programName, clusterName)
}
