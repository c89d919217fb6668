package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kops/pkg/client/simple"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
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

// openCluster starts a change to a cluster that need not exist.
func (a *app) openCluster(ctx context.Context, name string) (*store.Change, error) {
	clientset, err := a.clientset()
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, store.Env{Clusters: store.Clusters{Clientset: clientset, Drivers: drivers.All()}, Validate: func(ctx context.Context, stored store.Stored) finding.List {
		return validateOffline(ctx, clientset, stored)
	}}, name)
}

// validateOffline renders a spec on the simulated cloud, and refuses a pool that could not take the place of the published one.
func validateOffline(ctx context.Context, clientset simple.Clientset, stored store.Stored) finding.List {
	spec := ops.Spec{Cluster: stored.Cluster, InstanceGroups: stored.Groups}
	for _, object := range stored.Additional {
		spec.AdditionalObjects = append(spec.AdditionalObjects, object.ToUnstructured())
	}
	if !stored.Cluster.Spec.Karpenter.IsEnabled() {
		return cloudup.Validate(ctx, spec)
	}
	result, err := cloudup.Render(ctx, spec)
	if findings, refused := errors.AsType[finding.List](err); refused {
		return findings
	} else if err != nil {
		return finding.List{{Severity: finding.Error, Cause: err.Error()}}
	}
	// An addon that cannot be read stops an update, and must not stop the edit that would correct its address.
	if base, err := clientset.ConfigBaseFor(stored.Cluster); err == nil {
		if manifest, err := published.ReadManifest(ctx, base); err == nil {
			return append(result.Findings, update.CheckPoolKinds(manifest, result.Objects)...)
		}
	}
	return result.Findings
}

// openChange starts a change to the cluster that clusterName finds, which must exist.
func (a *app) openChange(ctx context.Context, args []string) (*store.Change, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	change, err := a.openCluster(ctx, name)
	if err == nil && change.Stored.Cluster == nil {
		return nil, fmt.Errorf("cluster %q not found", name)
	}
	return change, err
}

// storeChange reads the cluster afresh, since an editor may have been open for long, and checks and stores a change to it.
func (a *app) storeChange(ctx context.Context, clusterName string, findings finding.List, set func(*store.Change) error) error {
	change, err := a.openChange(ctx, []string{clusterName})
	if err != nil {
		return err
	}
	if err := set(change); err != nil {
		return err
	}
	if err := a.checkChange(ctx, change, withoutLines(findings)); err != nil {
		return err
	}
	return store.Write(ctx, change)
}

// checkChange returns the change's findings and the given ones if any is an error, and else prints them.
func (a *app) checkChange(ctx context.Context, change *store.Change, findings finding.List) error {
	own, err := change.Check(ctx, store.Populated)
	if err != nil {
		return err
	}
	findings = append(own, findings...)
	if !findings.HasErrors() {
		a.Findings(findings)
	}
	return findings.Err()
}
