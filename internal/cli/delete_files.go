package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

func (a *app) newDeleteCommand() *cobra.Command {
	var (
		files []string
		yes   bool
	)
	cmd := &cobra.Command{
		Use:   "delete -f FILE...",
		Short: "Delete resources, by name or from files",
		Long: `Deletes each Cluster in the files as "delete cluster" does, and each other InstanceGroup as "delete instancegroup" does.
Nothing is deleted unless all files can be read and all their objects are stored.`,
		Example: "  kops-karpenter delete -f groups/batch.yaml --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.deleteFiles(cmd.Context(), files, yes)
		},
	}
	addRequiredFiles(cmd, &files)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "delete, rather than preview or ask")
	return cmd
}

func (a *app) deleteFiles(ctx context.Context, files []string, yes bool) error {
	all, err := input.LoadAll(ctx, files, a.in)
	if err != nil {
		return err
	}
	if err := a.checkStored(ctx, all); err != nil {
		return err
	}

	yesFlag := "--yes=" + strconv.FormatBool(yes)
	for _, specs := range all {
		if specs.Cluster != nil {
			if err := a.runCommand(ctx, specs.ClusterName, "delete", "cluster", yesFlag); err != nil {
				return err
			}
			continue
		}
		for _, group := range specs.Groups {
			if err := a.runCommand(ctx, specs.ClusterName, "delete", "instancegroup", yesFlag, "--", group.Name); err != nil {
				return err
			}
		}
		if len(specs.SSHCredentials) > 0 {
			if err := a.deleteSSHKey(ctx, specs.ClusterName, yes); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkStored refuses files that name what is not there to delete.
func (a *app) checkStored(ctx context.Context, all []*input.Specs) error {
	var findings finding.List
	for _, specs := range all {
		r, err := a.openCluster(ctx, specs.ClusterName)
		if err != nil {
			return err
		}
		var own finding.List
		if r.Stored.Cluster == nil {
			own.For("Cluster", specs.ClusterName).Error("metadata.name", "not found in the state store", "")
		} else if specs.Cluster == nil {
			for _, group := range specs.Groups {
				if r.Stored.Group(group.Name) == nil {
					own.For("InstanceGroup", group.Name).Error("metadata.name", "not found in the state store", "")
				}
			}
			for _, object := range specs.Others {
				own.For(object.GetKind(), object.GetName()).Error("", "an additional object is deleted only with its Cluster", "Remove it from the input")
			}
		}
		findings = append(append(findings, specs.Findings...), specs.Locate(own)...)
	}
	if !findings.HasErrors() {
		a.report(findings)
	}
	return findings.Err()
}

func (a *app) deleteSSHKey(ctx context.Context, clusterName string, yes bool) error {
	if !yes {
		fmt.Fprintf(a.out, "With --yes, the SSH public key of %s is deleted.\n", clusterName)
		return nil
	}
	clientset, err := a.clientset()
	if err != nil {
		return err
	}
	cluster, err := clientset.GetCluster(ctx, clusterName)
	if err != nil {
		return err
	}
	keys, err := clientset.SSHCredentialStore(cluster)
	if err != nil {
		return err
	}
	if err := keys.DeleteSSHCredential(); err != nil {
		return fmt.Errorf("deleting the SSH public key of %s: %w", clusterName, err)
	}
	return nil
}
