package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/assets/assetcopy"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// assetList is the output of "get assets", with kOps's field names.
//
//promise:json get assets
type assetList struct {
	Images []asset `json:"images,omitempty"`
	Files  []asset `json:"files,omitempty"`
}

type asset struct {
	Canonical string `json:"canonical"`
	Download  string `json:"download"`
	SHA       string `json:"sha,omitempty"`
}

func (a *app) newGetAssetsCommand() *cobra.Command {
	var (
		format     reportFormat
		copyAssets bool
	)
	cmd := &cobra.Command{
		Use:               "assets [CLUSTER]",
		Short:             "List the images and files that a cluster downloads",
		Long:              "Lists where each image and file comes from, and where the cluster gets it under spec.assets.",
		Example:           "  kops-karpenter get assets shop.example.com --copy",
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := a.getAssets(cmd.Context(), args, copyAssets)
			if err != nil {
				return err
			}
			return format.print(a.out, list, func() error { return list.printTables(a.out) })
		},
	}
	format.addFlag(cmd)
	cmd.Flags().BoolVar(&copyAssets, "copy", false, "also copy each to the mirrors of spec.assets")
	return cmd
}

func (a *app) getAssets(ctx context.Context, args []string, copyAssets bool) (assetList, error) {
	cluster, err := a.cluster(ctx, args)
	if err != nil {
		return assetList{}, err
	}
	clientset, err := a.clientset()
	if err != nil {
		return assetList{}, err
	}
	images, files, err := cloudup.Assets(ctx, cloudup.ApplyOptions{Clientset: clientset, Cluster: cluster, IgnoreKubeletVersionSkew: true})
	if err != nil {
		return assetList{}, err
	}
	if copyAssets {
		if err := assetcopy.Copy(images, files, clientset.VFSContext(), cluster); err != nil {
			return assetList{}, fmt.Errorf("copying assets: %w", err)
		}
	}
	return newAssetList(images, files), nil
}

func newAssetList(images []*assets.ImageAsset, files []*assets.FileAsset) assetList {
	var list assetList
	for _, image := range images {
		list.Images = append(list.Images, asset{Canonical: image.CanonicalLocation, Download: image.DownloadLocation})
	}
	for _, file := range files {
		list.Files = append(list.Files, asset{Canonical: file.CanonicalURL.String(), Download: file.DownloadURL.String(), SHA: file.SHAValue.Hex()})
	}
	distinct := func(all []asset) []asset {
		slices.SortStableFunc(all, func(a, b asset) int { return cmp.Compare(a.Canonical, b.Canonical) })
		return slices.CompactFunc(all, func(a, b asset) bool { return a.Canonical == b.Canonical })
	}
	return assetList{Images: distinct(list.Images), Files: distinct(list.Files)}
}

func (l assetList) printTables(out io.Writer) error {
	images, files := [][]string{{"CANONICAL", "DOWNLOAD"}}, [][]string{{"CANONICAL", "DOWNLOAD", "SHA"}}
	for _, image := range l.Images {
		images = append(images, []string{image.Canonical, image.Download})
	}
	for _, file := range l.Files {
		files = append(files, []string{file.Canonical, file.Download, file.SHA})
	}
	for _, table := range [][][]string{images, files} {
		fmt.Fprintln(out)
		if err := live.PrintTable(out, table); err != nil {
			return err
		}
	}
	return nil
}
