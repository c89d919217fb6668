// Package cloudup updates and operates a kOps cluster whose InstanceGroups may be managed by Karpenter, on AWS and GCE.
//
// A Client has a method for each of the command's verbs. Render, Validate, Diff and Simulate work on a spec alone, with no cloud at hand.
// A program that builds a task graph of its own can use AWSModelBuilder and GCEModelBuilder.
package cloudup

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Client works on one cluster of a state store. Each method reads the cluster afresh, refuses what its command refuses,
// and changes nothing unless its options say so. A refusal is a finding.List.
type Client struct {
	Clientset   simple.Clientset
	ClusterName string
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud

	// RESTConfig reaches the API server. If it is nil, every method tries the kubeconfig's context of the cluster's name,
	// and then a short-lived certificate as kOps does, unless Access or Kubeconfig asks for the context alone.
	RESTConfig *rest.Config
	Access     kubeconfig.CreateKubecfgOptions
	// Kubeconfig, if set, is the file whose context is used.
	Kubeconfig string

	// Progress is told what a method is doing. If it is nil, that goes to klog, and plans are only returned.
	Progress ops.Progress
}

// Cluster reads the Cluster from the state store.
func (c *Client) Cluster(ctx context.Context) (*kops.Cluster, error) {
	if c.Clientset == nil || c.ClusterName == "" {
		return nil, errors.New("the Client needs a Clientset and a ClusterName")
	}
	cluster, err := c.Clientset.GetCluster(ctx, c.ClusterName)
	if err != nil {
		return nil, fmt.Errorf("reading cluster %q: %w", c.ClusterName, err)
	}
	if cluster.Name != c.ClusterName {
		return nil, fmt.Errorf("the state store holds a Cluster named %q in the folder of %q", cluster.Name, c.ClusterName)
	}
	return cluster, nil
}

// needs says which of the cloud and the API server a method works with. With tryAPI it sees for itself whether that was reached.
type needs struct{ cloud, api, tryAPI bool }

// open reads the cluster and its groups. It returns the context that carries the Client's Progress.
func (c *Client) open(ctx context.Context, with needs) (context.Context, *live.Fleet, error) {
	ctx = progress.With(ctx, c.Progress)
	cluster, err := c.Cluster(ctx)
	if err != nil {
		return ctx, nil, err
	}
	connect, reach := c.connector(cluster), func() (*live.API, error) { return nil, nil }
	if with.api || with.tryAPI {
		reach = progress.Start(func() (*live.API, error) { return c.reach(ctx, cluster, connect) })
	}
	groups := progress.Start(func() ([]*kops.InstanceGroup, error) { return store.Groups(ctx, c.Clientset, cluster) })
	o := live.Options{Drivers: drivers.All(), Clientset: c.Clientset, Cluster: cluster, Cloud: c.Cloud, NoCloud: !with.cloud}
	if with.cloud {
		o.Cloud, err = connect()
	}
	var groupsErr error
	if o.Groups, groupsErr = groups(); groupsErr != nil || err != nil {
		return ctx, nil, cmp.Or(groupsErr, err)
	}
	f, err := live.Open(ctx, o)
	if err != nil {
		return ctx, nil, err
	}
	f.API, f.Unreachable = reach()
	return ctx, f, lo.Ternary(with.api, f.Unreachable, nil)
}
