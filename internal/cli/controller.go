package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kops-karpenter/kops-karpenter/internal/controller"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
)

func (a *app) newControllerCommand() *cobra.Command {
	options := controller.Options{Drivers: drivers.All()}
	var configBase string
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	cmd := &cobra.Command{
		Use:   "controller [CLUSTER]",
		Short: "Keep the NodePools and NodeClasses as they were published",
		Long: `Runs until it is stopped. It restores each NodePool and NodeClass to what the last "update cluster --yes"
published. On GCE it also keeps the role and group labels on Karpenter's nodes, and deletes their stopped VMs.

Outside a cluster it uses the kubeconfig's context that is named after the cluster, or else the current one.`,
		Example:           "  kops-karpenter controller --name k8s.example.com --state s3://my-state-store",
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Interval < time.Second {
				return fmt.Errorf("--interval must be at least 1s, not %s", options.Interval)
			}
			if options.ClusterName, err = a.clusterName(args); err != nil {
				return err
			}
			if configBase != "" {
				options.ConfigBase, err = vfs.Context.BuildVfsPath(configBase)
			} else {
				options.Clientset, err = a.clientset()
			}
			if err != nil {
				return err
			}
			if options.REST, err = operatorConfig(rules, options.ClusterName); err != nil {
				return fmt.Errorf("finding the API server (set KUBECONFIG or --kubeconfig): %w", err)
			}
			// The controller idles on a control-plane node, where memory is scarcer than the CPU that this costs.
			setGCPercent(25)
			log.SetLogger(klog.Background())
			return controller.Run(cmd.Context(), options)
		},
	}
	// Karpenter's own controller takes the usual ports, and a second replica on one machine needs its own.
	const freePort = "127.0.0.1:0"
	flags := cmd.Flags()
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "the kubeconfig file (default $KUBECONFIG, ~/.kube/config, then the pod's service account)")
	flags.StringVar(&configBase, "config-base", "", "the Cluster's configBase, to read in place of --state")
	flags.DurationVar(&options.Interval, "interval", 10*time.Second, "how often to look for a new update in the state store")
	flags.BoolVar(&options.LeaderElection, "leader-elect", true, "act only while holding the Lease kube-system/kops-karpenter")
	flags.StringVar(&options.MetricsAddress, "metrics-bind-address", freePort, `where to serve /metrics; "0" turns it off`)
	flags.StringVar(&options.ProbeAddress, "health-probe-bind-address", freePort, `where to serve /healthz and /readyz; "0" turns them off`)
	return cmd
}

func operatorConfig(rules clientcmd.ClientConfigLoader, cluster string) (*rest.Config, error) {
	kubeconfig, err := rules.Load()
	if err != nil {
		return nil, err
	}
	overrides := &clientcmd.ConfigOverrides{}
	if kubeconfig.Contexts[cluster] != nil {
		overrides.CurrentContext = cluster
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
}
