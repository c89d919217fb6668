package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	kopsversion "k8s.io/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
)

const karpenterModule = "sigs.k8s.io/karpenter"

// releaseVersion is set by "make dist". Other builds have the version that Go records.
var releaseVersion string

func (a *app) newVersionCommand() *cobra.Command {
	var short, server bool
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Print the versions of kops-karpenter, kOps and Karpenter",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			serverLabel := ""
			if short {
				fmt.Fprintln(a.out, kopsversion.Version)
			} else {
				// The first line is kOps's, for scripts that read it. findStock looks for the second.
				own, karpenter := buildVersions()
				fmt.Fprintf(a.out, "Client version: %s (kOps)\n%s version: %s\nKarpenter version: %s\n", kopsversion.Version, programName, own, karpenter)
				serverLabel = "Last applied server version: "
			}
			if !server {
				return nil
			}
			applied, err := a.appliedVersion(cmd.Context())
			if err == nil {
				fmt.Fprintln(a.out, serverLabel+applied)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&short, "short", false, "print only the version of kOps, as kops does")
	cmd.Flags().BoolVar(&server, "server", false, "also print the version of kOps that last updated the cluster")
	return cmd
}

func buildVersions() (own, karpenter string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		own = info.Main.Version
		for _, module := range info.Deps {
			if module.Path == karpenterModule {
				karpenter = strings.TrimPrefix(module.Version, "v")
			}
		}
	}
	return cmp.Or(releaseVersion, own, "unknown"), cmp.Or(karpenter, "unknown")
}

func (a *app) appliedVersion(ctx context.Context) (string, error) {
	cluster, err := a.cluster(ctx, nil)
	if err != nil {
		return "", err
	}
	base, err := registry.ConfigBase(a.factory().VFSContext(), cluster)
	if err != nil {
		return "", err
	}
	version, err := base.Join(registry.PathKopsVersionUpdated).ReadFile(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return "none", nil
	}
	return strings.TrimSpace(string(version)), err
}
