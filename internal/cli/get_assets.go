package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/assets/assetcopy"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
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
	cmd := &cobra.Command{
		Use:     "assets [CLUSTER]",
		Short:   "List the images and files that a cluster downloads",
		Long:    "Lists where each image and file comes from, and where the cluster gets it under spec.assets.",
		Example: "  kops-karpenter get assets shop.example.com --copy",
	}
	output := addFormat(cmd)
	copyAssets := cmd.Flags().Bool("copy", false, "also copy each to the mirrors of spec.assets")
	return a.onCluster(cmd, func(ctx context.Context, c *cloudup.Client) error {
		cluster, err := c.Cluster(ctx)
		if err != nil {
			return err
		}
		images, files, err := c.Assets(ctx)
		if err == nil && *copyAssets {
			if err := assetcopy.Copy(images, files, c.Clientset.VFSContext(), cluster); err != nil {
				return fmt.Errorf("copying assets: %w", err)
			}
		}
		return a.showing(output)(newAssetList(images, files), err)
	})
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

func (l assetList) String() string {
	images, files := [][]string{{"CANONICAL", "DOWNLOAD"}}, [][]string{{"CANONICAL", "DOWNLOAD", "SHA"}}
	for _, image := range l.Images {
		images = append(images, []string{image.Canonical, image.Download})
	}
	for _, file := range l.Files {
		files = append(files, []string{file.Canonical, file.Download, file.SHA})
	}
	return "\n" + words.KopsTable(images) + "\n" + words.KopsTable(files)
}
