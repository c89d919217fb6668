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
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Client works on one cluster of a state store. Each method reads the cluster afresh, refuses what its command refuses,
// and changes nothing unless its options say so. A refusal is a finding.List.
type Client struct {
	Clientset   simple.Clientset
	ClusterName string
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud

	// RESTConfig reaches the API server. If it is nil, the Client does as kOps does: an update uses the kubeconfig's
	// context of the cluster's name, and other work a short-lived certificate, unless Access asks for the kubeconfig.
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

// needs says which of the cloud and the API server a method works with.
type needs struct{ cloud, api bool }

// open reads the cluster and its groups. It returns the context that carries the Client's Progress.
func (c *Client) open(ctx context.Context, with needs) (context.Context, *live.Fleet, error) {
	ctx = progress.With(ctx, c.Progress)
	cluster, err := c.Cluster(ctx)
	if err != nil {
		return ctx, nil, err
	}
	f, err := live.Open(ctx, live.Options{Drivers: drivers.All(), Clientset: c.Clientset, Cluster: cluster, Cloud: c.Cloud, NoCloud: !with.cloud})
	if err == nil && with.api {
		f.API, err = c.connect(ctx, f.Cluster, f.KopsCloud)
	}
	return ctx, f, err
}

// namesWay reports whether the caller has chosen the way to the API server, so that no certificate is made.
func (c *Client) namesWay() bool {
	return c.RESTConfig != nil || c.Kubeconfig != "" || c.Access.UseKubeconfig
}

// connect makes the connection that kOps's commands would. It sends no request.
func (c *Client) connect(ctx context.Context, cluster *kops.Cluster, client fi.Cloud) (*live.API, error) {
	if c.namesWay() {
		return c.connectByContext(0)
	}
	config, err := c.certificate(ctx, cluster, client)
	if err != nil {
		return nil, fmt.Errorf("finding the way to the API server: %w", err)
	}
	return live.Connect(asKops(config))
}

func (c *Client) certificate(ctx context.Context, cluster *kops.Cluster, client fi.Cloud) (*rest.Config, error) {
	keys, keysErr := c.Clientset.KeyStore(cluster)
	secrets, secretsErr := c.Clientset.SecretStore(cluster)
	client, err := cloud.Connect(client, cluster)
	if err := cmp.Or(keysErr, secretsErr, err); err != nil {
		return nil, err
	}
	access := c.Access
	access.Admin = cmp.Or(access.Admin, kubeconfig.DefaultKubecfgAdminLifetime)
	built, err := kubeconfig.BuildKubecfg(ctx, cluster, keys, secrets, client, access, "")
	if err != nil {
		return nil, err
	}
	return built.ToRESTConfig()
}

// connectByContext uses RESTConfig, or else the kubeconfig's context of the cluster's name. A timeout of zero is the usual one.
func (c *Client) connectByContext(timeout time.Duration) (*live.API, error) {
	if c.RESTConfig != nil {
		return live.Connect(c.RESTConfig)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.ClusterName}
	overrides.ClusterInfo.Server = c.Access.OverrideAPIServer
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	config.Timeout = timeout
	return live.Connect(asKops(config))
}

// asKops gives a config the rate limit and the encoding of kOps's own client.
func asKops(config *rest.Config) *rest.Config {
	config.QPS, config.Burst = 20, 50
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	return config
}

// reach gives the fleet the API server if that answers, by the usual way.
func (c *Client) reach(ctx context.Context, f *live.Fleet) error {
	server, err := c.connect(ctx, f.Cluster, cmp.Or(f.KopsCloud, c.Cloud))
	if err == nil {
		err = server.Ping(ctx)
	}
	if err == nil {
		f.API = server
	}
	return err
}

// reachByContext is reach by the kubeconfig's context.
func (c *Client) reachByContext(ctx context.Context, f *live.Fleet) error {
	other := *c
	other.Access.UseKubeconfig = true
	return other.reach(ctx, f)
}
