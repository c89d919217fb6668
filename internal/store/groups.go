// Package store reads and writes the user's objects in kOps's state store, in the form that stock kOps keeps them.
// It checks all of a change before it writes any, and builds first specs and upgrades from the command's options.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/util/pkg/hashing"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// groupsFolder is where kOps keeps the InstanceGroups, in the cluster's folder.
const groupsFolder = "instancegroup"

// Groups returns the cluster's InstanceGroups, sorted by name.
func Groups(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster) ([]*kops.InstanceGroup, error) {
	read := listGroups
	if _, ok := clientset.(*vfsclientset.VFSClientset); ok {
		read = readGroupFiles
	}
	groups, err := read(ctx, clientset, cluster)
	if err != nil {
		return nil, fmt.Errorf("reading the instance groups of %s: %w", cluster.Name, err)
	}
	slices.SortFunc(groups, func(a, b *kops.InstanceGroup) int { return strings.Compare(a.Name, b.Name) })
	return groups, nil
}

func listGroups(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster) ([]*kops.InstanceGroup, error) {
	list, err := clientset.InstanceGroupsFor(cluster).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	groups := make([]*kops.InstanceGroup, len(list.Items))
	for i := range list.Items {
		groups[i] = &list.Items[i]
	}
	return groups, nil
}

// readGroupFiles does in parallel what kOps's List does one file after another.
func readGroupFiles(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster) ([]*kops.InstanceGroup, error) {
	folder, err := Folder(clientset, cluster.Name)
	if err != nil {
		return nil, err
	}
	files, err := folder.Join(groupsFolder).ReadDir()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}

	client := clientset.InstanceGroupsFor(cluster)
	groups := make([]*kops.InstanceGroup, len(files))
	reads, ctx := errgroup.WithContext(ctx)
	// A goroutine for each file would grow its stack anew through the SDK's many layers, which costs a third of a read.
	for first := range progress.ParallelCalls {
		reads.Go(func() (err error) {
			for i := first; i < len(files) && err == nil; i += progress.ParallelCalls {
				groups[i], err = client.Get(ctx, files[i].Base(), metav1.GetOptions{})
			}
			return err
		})
	}
	return groups, reads.Wait()
}

// Folder returns where the state store keeps the cluster's objects. The Cluster's configBase may point elsewhere.
func Folder(clientset simple.Clientset, clusterName string) (vfs.Path, error) {
	return clientset.ConfigBaseFor(&kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: clusterName}})
}

// CreateGroup stores a new InstanceGroup.
func CreateGroup(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster, group *kops.InstanceGroup) error {
	if _, err := clientset.InstanceGroupsFor(cluster).Create(ctx, group, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating instance group %q: %w", group.Name, err)
	}
	return nil
}

// UpdateGroup replaces a stored InstanceGroup. Like kOps, it refuses a change of manager.
func UpdateGroup(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster, group *kops.InstanceGroup) error {
	if _, err := clientset.InstanceGroupsFor(cluster).Update(ctx, group, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("replacing instance group %q: %w", group.Name, err)
	}
	return nil
}

// ErrChanged reports that a run's plan is about a spec that is no longer the stored one.
var ErrChanged = errors.New("the stored spec has changed since this run read it, so its plan no longer holds. Run the command again")

// Digest returns a value that changes whenever the stored Cluster or any of its groups does. In a bucket it takes two requests.
func Digest(ctx context.Context, clientset simple.Clientset, clusterName string) (string, error) {
	folder, err := Folder(clientset, clusterName)
	var files []vfs.Path
	if err == nil {
		files, err = folder.Join(groupsFolder).ReadTree(ctx)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("listing the instance groups of %s: %w", clusterName, err)
	}
	slices.SortFunc(files, func(a, b vfs.Path) int { return strings.Compare(a.Path(), b.Path()) })
	sum := sha256.New()
	for _, file := range append(files, folder.Join(registry.PathCluster)) {
		// A listing of a bucket comes with a hash of each file.
		if hashed, ok := file.(vfs.HasHash); ok {
			if hash, err := hashed.Hash(hashing.HashAlgorithmMD5); err == nil && hash != nil {
				fmt.Fprintf(sum, "%s %s\n", file.Path(), hash)
				continue
			}
		}
		if data, err := file.ReadFile(ctx); err == nil {
			fmt.Fprintf(sum, "%s %x\n", file.Path(), sha256.Sum256(data))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("reading %s: %w", file, err)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// Unchanged returns ErrChanged unless the stored spec still has the digest.
func Unchanged(ctx context.Context, clientset simple.Clientset, clusterName, digest string) error {
	now, err := Digest(ctx, clientset, clusterName)
	if err == nil && now != digest {
		return ErrChanged
	}
	return err
}
