// Package store reads and writes the user's objects in kOps's state store, in the form that stock kOps keeps them.
package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/util/pkg/vfs"
)

// groupsFolder is where kOps keeps the InstanceGroups, in the cluster's folder.
const groupsFolder = "instancegroup"

// parallelReads bounds the requests in flight.
const parallelReads = 16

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
	for first := range parallelReads {
		reads.Go(func() (err error) {
			for i := first; i < len(files) && err == nil; i += parallelReads {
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
