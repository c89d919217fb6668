package cloudup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kops/channels/pkg/channels"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// reach is the one way to the API server. It takes RESTConfig if there is one. Otherwise it tries the kubeconfig's context of
// the cluster's name, and then a short-lived certificate as kOps does, and takes the first that answers and may do everything.
// Failing that it takes a context that may do less. cluster is nil if it has not been stored yet.
func (c *Client) reach(ctx context.Context, cluster *kops.Cluster, connect func() (fi.Cloud, error)) (*live.API, error) {
	if c.RESTConfig != nil {
		return live.Connect(c.RESTConfig)
	}
	byContext, admin, contextErr := try(ctx, c.contextConfig)
	if contextErr == nil && cluster != nil {
		if contextErr = c.confirm(ctx, byContext, cluster); contextErr != nil {
			byContext, admin = nil, false
		}
	}
	if contextErr != nil {
		contextErr = fmt.Errorf("by the kubeconfig's context %s: %w", c.ClusterName, contextErr)
	}
	if admin || c.Kubeconfig != "" || c.Access.UseKubeconfig || cluster == nil {
		return byContext, unreachable(contextErr)
	}
	switch byCertificate, err := c.reachByCertificate(ctx, cluster, connect); {
	case err == nil:
		return byCertificate, nil
	case contextErr != nil:
		return nil, unreachable(fmt.Errorf("%w, or %w", contextErr, err))
	}
	return byContext, nil
}

// confirm fails if a context leads to another cluster of the same name: one with another state store and another CA.
func (c *Client) confirm(ctx context.Context, server *live.API, cluster *kops.Cluster) error {
	// A user who may not read this can do no harm.
	system := &corev1.Namespace{}
	if err := server.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, system); err != nil {
		return lo.Ternary(apierrors.IsForbidden(err) || apierrors.IsNotFound(err), nil, err)
	}
	sources := lo.Compact(lo.MapToSlice(channels.FindChannelVersions(system), func(_ string, v *channels.ChannelVersion) string { return fi.ValueOf(v.Channel) }))
	if len(sources) == 0 || slices.ContainsFunc(sources, func(source string) bool {
		return strings.HasPrefix(source, strings.TrimSuffix(cluster.Spec.ConfigStore.Base, "/")+"/")
	}) {
		return nil
	}
	// The state store may have moved.
	keys, err := c.Clientset.KeyStore(cluster)
	if err != nil {
		return err
	}
	ca, err := keys.FindKeyset(ctx, fi.CertificateIDCA)
	if err != nil {
		return err
	}
	config := rest.CopyConfig(server.Config)
	if ca != nil && rest.LoadTLSFiles(config) == nil {
		if text, err := ca.Primary.Certificate.AsString(); err == nil && strings.Contains(string(config.CAData), strings.TrimSpace(text)) {
			return nil
		}
	}
	return fmt.Errorf("it leads to another cluster, whose addons come from %s", slices.Min(sources))
}

func unreachable(err error) error {
	if err == nil {
		return nil
	}
	// The cause is only text, since a wait would take a refusal in it for one that does not pass.
	return errors.New("the API server could not be reached " + err.Error())
}

// try returns nil unless the API server answers.
func try(ctx context.Context, load func() (*rest.Config, error)) (server *live.API, admin bool, err error) {
	config, err := load()
	if err != nil {
		return nil, false, err
	}
	// These are the rate limit and the encoding of kOps's own client.
	config.QPS, config.Burst = 20, 50
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	if server, err = live.Connect(config); err == nil {
		admin, err = server.Ping(ctx)
	}
	return lo.Ternary(err == nil, server, nil), admin, err
}

func (c *Client) contextConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.ClusterName}
	overrides.ClusterInfo.Server = c.Access.OverrideAPIServer
	files, err := rules.Load()
	if err != nil {
		return nil, err
	}
	if files.Contexts[c.ClusterName] == nil {
		return nil, errors.New("there is none")
	}
	return clientcmd.NewNonInteractiveClientConfig(*files, c.ClusterName, overrides, rules).ClientConfig()
}

func (c *Client) reachByCertificate(ctx context.Context, cluster *kops.Cluster, connect func() (fi.Cloud, error)) (*live.API, error) {
	server, _, err := try(ctx, func() (*rest.Config, error) {
		keys, keysErr := c.Clientset.KeyStore(cluster)
		secrets, secretsErr := c.Clientset.SecretStore(cluster)
		if err := cmp.Or(keysErr, secretsErr); err != nil {
			return nil, err
		}
		if ca, err := keys.FindKeyset(ctx, fi.CertificateIDCA); err != nil || ca == nil {
			return nil, cmp.Or(err, errors.New("the cluster has no CA yet"))
		}
		client, err := connect()
		if err != nil {
			return nil, err
		}
		access := kubeconfig.CreateKubecfgOptions{
			Admin: cmp.Or(c.Access.Admin, kubeconfig.DefaultKubecfgAdminLifetime), Internal: c.Access.Internal, OverrideAPIServer: c.Access.OverrideAPIServer,
		}
		built, err := kubeconfig.BuildKubecfg(ctx, cluster, keys, secrets, client, access, "")
		if err != nil {
			return nil, err
		}
		return built.ToRESTConfig()
	})
	if err != nil {
		return nil, fmt.Errorf("with a short-lived certificate: %w", err)
	}
	return server, nil
}

// connect gives the fleet the API server, or else the reason why it has none.
func (c *Client) connect(ctx context.Context, f *live.Fleet) error {
	f.API, f.Unreachable = c.reach(ctx, f.Cluster, func() (fi.Cloud, error) { return cloud.Connect(cmp.Or(f.KopsCloud, c.Cloud), f.Cluster) })
	return f.Unreachable
}

// connector returns a function that connects to the cloud once.
func (c *Client) connector(cluster *kops.Cluster) func() (fi.Cloud, error) {
	return sync.OnceValues(func() (fi.Cloud, error) { return cloud.Connect(c.Cloud, cluster) })
}

// awaitAPI is connect for an API server that may take so long to come up, and returns what is left of that time.
func (c *Client) awaitAPI(ctx context.Context, f *live.Fleet, timeout time.Duration) (time.Duration, error) {
	start := time.Now()
	err := f.Reporter().Until(ctx, timeout, func() (string, error) {
		if f.API == nil && c.connect(ctx, f) != nil {
			return "the API server to answer", nil
		}
		return "", nil
	})
	return max(timeout-time.Since(start), 0), cmp.Or(context.Cause(ctx), f.Unreachable, err)
}
