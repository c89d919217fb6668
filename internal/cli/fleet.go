package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// openFleet opens the cluster's nodes, and reaches its API server as kOps does.
func (a *app) openFleet(ctx context.Context, cluster *kops.Cluster, access kubeconfig.CreateKubecfgOptions) (*live.Fleet, error) {
	config, err := a.factory().RESTConfig(ctx, cluster, access)
	if err != nil {
		return nil, fmt.Errorf("finding the way to the API server: %w", err)
	}
	return a.openFleetAt(ctx, cluster, config)
}

// openFleetAt leaves the API server alone if config is nil.
func (a *app) openFleetAt(ctx context.Context, cluster *kops.Cluster, config *rest.Config) (*live.Fleet, error) {
	clientset, err := a.clientset()
	if err != nil {
		return nil, err
	}
	return live.Open(ctx, live.Options{Drivers: drivers.All(), Clientset: clientset, Cluster: cluster, REST: config, Progress: a.errOut})
}

// fleetFlags choose between the API server and the cloud alone.
type fleetFlags struct {
	access    kubeconfig.CreateKubecfgOptions
	cloudOnly bool
}

func (o *fleetFlags) open(ctx context.Context, a *app, args []string) (*live.Fleet, error) {
	cluster, err := a.cluster(ctx, args)
	if err != nil {
		return nil, err
	}
	if o.cloudOnly {
		return a.openFleetAt(ctx, cluster, nil)
	}
	return a.openFleet(ctx, cluster, o.access)
}

// reachFleet returns f with the API server, if that answers.
func (a *app) reachFleet(ctx context.Context, f *live.Fleet, cluster *kops.Cluster, access kubeconfig.CreateKubecfgOptions) (*live.Fleet, error) {
	config, err := a.factory().RESTConfig(ctx, cluster, access)
	if err != nil {
		return nil, fmt.Errorf("finding the way to the API server: %w", err)
	}
	return f.Reach(ctx, config)
}

// kubeconfigContext loads the context named after the cluster, from that file or else from kubectl's.
func kubeconfigContext(path string, cluster *kops.Cluster, server string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	overrides := &clientcmd.ConfigOverrides{CurrentContext: cluster.Name}
	overrides.ClusterInfo.Server = server
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	config.QPS, config.Burst = 20, 50 // as kOps's own client
	return config, nil
}

// reportFormat is the -o of the commands that print a table, JSON or YAML.
type reportFormat string

var reportFormats = []string{"table", "json", "yaml"}

func (f *reportFormat) addFlag(cmd *cobra.Command) {
	*f = "table"
	cmd.Flags().VarP(f, "output", "o", "the format: "+strings.Join(reportFormats, ", "))
	completeFlag(cmd, "output", oneOf(reportFormats...))
}

func (f *reportFormat) String() string { return string(*f) }
func (*reportFormat) Type() string     { return "string" }

func (f *reportFormat) Set(value string) error {
	if !slices.Contains(reportFormats, value) {
		return fmt.Errorf("choose one of %s", strings.Join(reportFormats, ", "))
	}
	*f = reportFormat(value)
	return nil
}

func (f *reportFormat) print(out io.Writer, value any, table func() error) error {
	switch *f {
	case "json":
		return json.NewEncoder(out).Encode(value)
	case "yaml":
		data, err := yaml.Marshal(value)
		if err == nil {
			_, err = out.Write(data)
		}
		return err
	}
	return table()
}

// ask puts a question and returns the answer in lower case. It reads no further than the line, as kOps may ask next.
func (a *app) ask(ctx context.Context, question string) (string, error) {
	fmt.Fprint(a.errOut, question+" ")
	var line []byte
	done := make(chan error, 1)
	go func() {
		for next := make([]byte, 1); ; line = append(line, next[0]) {
			if _, err := io.ReadFull(a.in, next); err != nil || next[0] == '\n' {
				done <- err
				return
			}
		}
	}()
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case err := <-done:
		if err != nil && len(line) == 0 {
			fmt.Fprintln(a.errOut)
			return "", fmt.Errorf("reading the answer: %w", err)
		}
		return strings.ToLower(strings.TrimSpace(string(line))), nil
	}
}
