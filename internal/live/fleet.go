// Package fleet is the inventory of a running cluster: its groups, and their NodeClaims, instances and Nodes.
// It holds the clients with which the other operations reach the cloud, the state store and the API server.
package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Options says how to reach a cluster.
type Options struct {
	Drivers   cloud.Registry
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud
	// NoCloud leaves the cloud alone. Such a Fleet knows no instances.
	NoCloud bool
	// REST reaches the API server. Without it the Fleet sees the cloud alone, as under --cloudonly.
	REST *rest.Config
	// Progress receives lines for people. It may be nil.
	Progress io.Writer
}

// Fleet is the nodes of one cluster, in the groups that the state store held when it was opened.
type Fleet struct {
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	// Base is the cluster's folder in the state store.
	Base vfs.Path
	// List owns the groups. kOps tells groups apart by address, so groups points into it.
	List   *kops.InstanceGroupList
	groups []*kops.InstanceGroup

	KopsCloud fi.Cloud
	// Driver and Launched, the instances that Karpenter launched, are nil for a cluster without Karpenter on a cloud that has no driver.
	Driver   cloud.Driver
	Launched provider.Instances

	// REST, API and Kube are nil when the Fleet sees the cloud alone.
	REST *rest.Config
	API  client.Client
	Kube kubernetes.Interface

	Log io.Writer
}

// ErrCloudOnly is the error for work that a Fleet cannot do with the cloud alone.
var ErrCloudOnly = errors.New("this needs the cluster's API server")

// Open reads the cluster's groups and makes the clients. It does not call the API server.
func Open(ctx context.Context, o Options) (*Fleet, error) {
	f := &Fleet{Clientset: o.Clientset, Cluster: o.Cluster, KopsCloud: o.Cloud, Log: o.Progress}
	if f.Log == nil {
		f.Log = io.Discard
	}
	groups, err := store.Groups(ctx, o.Clientset, o.Cluster)
	if err != nil {
		return nil, err
	}
	f.setGroups(groups)
	if f.Driver, err = o.Drivers.For(o.Cluster); err != nil && f.usesKarpenter(groups) {
		return nil, err
	}
	if f.Base, err = o.Clientset.ConfigBaseFor(o.Cluster); err != nil {
		return nil, fmt.Errorf("finding the config base of %s: %w", o.Cluster.Name, err)
	}
	if !o.NoCloud {
		if err := f.openCloud(ctx); err != nil {
			return nil, err
		}
	}
	if o.REST != nil {
		if err := f.connect(o.REST); err != nil {
			return nil, fmt.Errorf("making a client for the API server: %w", err)
		}
	}
	return f, nil
}

func (f *Fleet) openCloud(ctx context.Context) (err error) {
	if f.KopsCloud == nil {
		if f.KopsCloud, err = cloudup.BuildCloud(f.Cluster); err != nil {
			return fmt.Errorf("connecting to the cloud: %w", err)
		}
	}
	if f.Driver != nil {
		f.Launched, err = f.Driver.Instances(ctx, f.KopsCloud, f.Cluster.Name)
	}
	return err
}

func (f *Fleet) setGroups(groups []*kops.InstanceGroup) {
	f.List = &kops.InstanceGroupList{Items: make([]kops.InstanceGroup, len(groups))}
	f.groups = make([]*kops.InstanceGroup, len(groups))
	for i, group := range groups {
		f.List.Items[i] = *group
		f.groups[i] = &f.List.Items[i]
	}
}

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
	if _, err := connected.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return nil, APIError{Err: err}
	}
	return &connected, nil
}

// Group returns the InstanceGroup of that name.
func (f *Fleet) Group(name string) (*kops.InstanceGroup, error) {
	i := slices.IndexFunc(f.groups, func(g *kops.InstanceGroup) bool { return g.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("InstanceGroup %q not found", name)
	}
	return f.groups[i], nil
}

// KarpenterGroup returns an InstanceGroup for nodes that have none in the state store.
func KarpenterGroup(name string) *kops.InstanceGroup {
	return &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       kops.InstanceGroupSpec{Manager: kops.InstanceManagerKarpenter, Role: kops.InstanceGroupRoleNode},
	}
}

// Progress returns a reporter for work on the whole cluster.
func (f *Fleet) Progress() *progress.Reporter { return progress.New(f.Log, f.Cluster.Name) }

func (f *Fleet) usesKarpenter(groups []*kops.InstanceGroup) bool {
	spec := f.Cluster.Spec.Karpenter
	return spec != nil && spec.Enabled || slices.ContainsFunc(groups, api.IsKarpenter)
}

// NotePauses says in the log which groups are paused.
func (f *Fleet) NotePauses(ctx context.Context) error {
	if !slices.ContainsFunc(f.groups, api.IsKarpenter) {
		return nil
	}
	manifest, err := published.ReadPools(ctx, f.Base)
	if err != nil {
		return err
	}
	for _, note := range manifest.PauseNotes() {
		fmt.Fprintln(f.Log, note)
	}
	return nil
}

// User names who runs this process, for others to read.
func User() string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // a name without its host still helps
	return name + "@" + host
}
