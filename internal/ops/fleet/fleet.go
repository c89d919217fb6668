// Package fleet looks after the nodes of a running cluster: their status, validation, rolling updates and deletion.
// Ordinary groups go through kOps's own libraries, in the same run as the Karpenter groups.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/api/compute/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/state/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// Options says how to reach a cluster.
type Options struct {
	Drivers   cloud.Registry
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud
	// REST reaches the API server. Without it the Fleet sees the cloud alone, as under --cloudonly.
	REST *rest.Config
	// Progress receives lines for people. It may be nil.
	Progress io.Writer
}

// Fleet is the nodes of one cluster, in the groups that the state store held when it was opened.
type Fleet struct {
	clientset simple.Clientset
	cluster   *kops.Cluster
	base      vfs.Path
	// list owns the groups. kOps tells groups apart by address, so groups points into it.
	list   *kops.InstanceGroupList
	groups []*kops.InstanceGroup

	cloud     fi.Cloud
	instances provider.Instances

	// rest, api and kube are nil when the Fleet sees the cloud alone.
	rest *rest.Config
	api  client.Client
	kube kubernetes.Interface

	log io.Writer
}

var errCloudOnly = errors.New("this needs the cluster's API server")

// Open reads the cluster's groups and makes the clients. It does not call the API server.
func Open(ctx context.Context, o Options) (*Fleet, error) {
	f := &Fleet{clientset: o.Clientset, cluster: o.Cluster, cloud: o.Cloud, log: o.Progress}
	if f.log == nil {
		f.log = io.Discard
	}
	groups, err := store.Groups(ctx, o.Clientset, o.Cluster)
	if err != nil {
		return nil, err
	}
	f.setGroups(groups)
	if f.base, err = o.Clientset.ConfigBaseFor(o.Cluster); err != nil {
		return nil, fmt.Errorf("finding the config base of %s: %w", o.Cluster.Name, err)
	}
	if f.cloud == nil {
		if f.cloud, err = cloudup.BuildCloud(o.Cluster); err != nil {
			return nil, fmt.Errorf("connecting to the cloud: %w", err)
		}
	}
	if f.instances, err = InstancesOf(ctx, f.cloud, o.Cluster.Name); err != nil {
		return nil, err
	}
	if o.REST != nil {
		if err := f.connect(o.REST); err != nil {
			return nil, fmt.Errorf("making a client for the API server: %w", err)
		}
	}
	return f, nil
}

func (f *Fleet) setGroups(groups []*kops.InstanceGroup) {
	f.list = &kops.InstanceGroupList{Items: make([]kops.InstanceGroup, len(groups))}
	f.groups = make([]*kops.InstanceGroup, len(groups))
	for i, group := range groups {
		f.list.Items[i] = *group
		f.groups[i] = &f.list.Items[i]
	}
}

// InstancesOf returns the Karpenter instances of a cluster on that cloud. Clouds without Karpenter have none.
func InstancesOf(ctx context.Context, cloud fi.Cloud, clusterName string) (provider.Instances, error) {
	switch cloud := cloud.(type) {
	case awsup.AWSCloud:
		return aws.NewInstances(cloud.EC2(), clusterName), nil
	case kopsgce.GCECloud:
		// kOps's own client can neither filter VMs nor list them across zones.
		service, err := compute.NewService(ctx)
		if err != nil {
			return nil, fmt.Errorf("making a Compute client: %w", err)
		}
		return gce.NewInstances(service, cloud.Project(), cloud.Region(), clusterName), nil
	}
	return noInstances{}, nil
}

type noInstances struct{}

func (noInstances) List(context.Context) ([]provider.Instance, error) { return nil, nil }
func (noInstances) Delete(context.Context, []provider.Instance) error { return nil }
func (noInstances) BootScript(context.Context, provider.Instance) (string, error) {
	return "", errors.ErrUnsupported
}
func (noInstances) DeleteLaunchTemplates(context.Context, string) ([]string, error) { return nil, nil }

// Groups returns the cluster's InstanceGroups by name.
func (f *Fleet) Groups() []*kops.InstanceGroup { return f.groups }

// Reach returns a Fleet that uses the API server, or an error if that does not answer in time.
func (f *Fleet) Reach(ctx context.Context, config *rest.Config) (*Fleet, error) {
	connected := *f
	if err := connected.connect(config); err != nil {
		return nil, fmt.Errorf("making a client for the API server: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if _, err := connected.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return nil, apiError{err}
	}
	return &connected, nil
}

func (f *Fleet) group(name string) (*kops.InstanceGroup, error) {
	i := slices.IndexFunc(f.groups, func(g *kops.InstanceGroup) bool { return g.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("InstanceGroup %q not found", name)
	}
	return f.groups[i], nil
}

func isKarpenter(group *kops.InstanceGroup) bool {
	return group.Spec.Manager == kops.InstanceManagerKarpenter
}

// filter returns the items that keep accepts, in a new slice.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
