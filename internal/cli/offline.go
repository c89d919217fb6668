package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// addFilesFlag adds -f to a command that reads a whole cluster from files.
func addFilesFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringSliceVarP(files, "filename", "f", nil, "a file or folder with the Cluster and its InstanceGroups, or - for stdin; may be repeated")
}

// loadCluster reads a whole cluster from files. Further arguments count as files, as the shell makes them from -f *.yaml.
func (a *app) loadCluster(ctx context.Context, files, args []string) (*input.Specs, cloudup.Spec, error) {
	specs, err := input.Load(ctx, append(files, args...), a.in)
	if err != nil {
		return nil, cloudup.Spec{}, err
	}
	if specs.Cluster == nil {
		return nil, cloudup.Spec{}, finding.List{{
			Severity: finding.Error, File: files[0], Cause: "the files hold no Cluster", Remedy: fmt.Sprintf("Add it with another -f; `%s get cluster -o yaml` prints it", programName),
		}}
	}
	spec := cloudup.Spec{Cluster: specs.Cluster, InstanceGroups: specs.Groups, AdditionalObjects: specs.Others}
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
