package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/viper"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/homedir"
	"k8s.io/kops/cmd/kops/util"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubeconfig"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// stateStoreKey names the state store both in the environment and in kOps's config file.
const stateStoreKey = "KOPS_STATE_STORE"

// app is what all commands share: the standard streams and the global flags.
type app struct {
	*console
	in          io.Reader
	out, errOut io.Writer

	root *cobra.Command
	// configFile, state and name are the values of --config, --state and --name.
	configFile, state, name string

	// access holds the flags that say how the API server is reached.
	access      kubeconfig.CreateKubecfgOptions
	kopsFactory *util.Factory
}

// exitError ends the process with a code of its own. The command has already said why.
type exitError struct{ code int }

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", e.code) }

// factory returns kOps's source of clients for the state store and the cluster. Flags must have been parsed.
func (a *app) factory() *util.Factory {
	if a.kopsFactory == nil {
		a.kopsFactory = util.NewFactory(&util.FactoryOptions{RegistryPath: a.stateStore()})
	}
	return a.kopsFactory
}

// clientset opens the state store.
func (a *app) clientset() (simple.Clientset, error) {
	return a.factory().KopsClient()
}

// stateStore finds the state store as kOps does: by the flag, then the environment, then the config file.
func (a *app) stateStore() string {
	config := viper.New()
	config.MustBindEnv(stateStoreKey)
	if a.root.PersistentFlags().Changed("state") {
		config.Set(stateStoreKey, a.state)
	}
	if path := a.configPath(); path != "" {
		config.SetConfigFile(path)
		config.SetConfigType("yaml")
		if err := config.ReadInConfig(); err != nil {
			a.warn("ignoring the config file %s: %v", path, err)
		}
	}
	return strings.TrimSuffix(config.GetString(stateStoreKey), "/")
}

func (a *app) configPath() string {
	if a.configFile != "" {
		return a.configFile
	}
	for _, name := range []string{".kops.yaml", ".kops/config"} {
		path := filepath.Join(homedir.HomeDir(), name)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// clusterName takes the cluster from the only argument, --name, KOPS_CLUSTER_NAME or kubectl's current context.
func (a *app) clusterName(args []string) (string, error) {
	if len(args) == 0 && a.name == "" {
		if a.name = a.currentKubectlCluster(); a.name != "" {
			fmt.Fprintf(a.errOut, "Using cluster from kubectl context: %s\n\n", a.name)
		}
	}
	return a.explicitClusterName(args)
}

// explicitClusterName is clusterName for commands that must not guess from kubectl's context.
func (a *app) explicitClusterName(args []string) (string, error) {
	const hint = "a flag that is true or false takes its value after an equals sign, as in --yes=true"
	switch {
	case len(args) > 1:
		return "", fmt.Errorf("expected one cluster name, got %q (%s)", args, hint)
	case len(args) == 1 && a.name != "" && a.name != args[0]:
		return "", fmt.Errorf("the argument names cluster %q, but --name or KOPS_CLUSTER_NAME names %q (%s)", args[0], a.name, hint)
	case len(args) == 1 && args[0] != "":
		return args[0], nil
	case a.name == "":
		return "", errors.New("--name is required")
	}
	return a.name, nil
}

func (a *app) currentKubectlCluster() string {
	config, err := clientcmd.NewDefaultPathOptions().GetStartingConfig()
	if err != nil {
		a.warn("reading the kubeconfig: %v", err)
		return ""
	}
	if current := config.Contexts[config.CurrentContext]; current != nil {
		return current.Cluster
	}
	return ""
}

// verbose reports whether the user asked for the log.
func (a *app) verbose() bool { return a.root.PersistentFlags().Changed("v") }

// exitCode prints the error that ended a command, and returns the code to exit with.
func (a *app) exitCode(err error) int {
	var (
		exit     exitError
		findings finding.List
	)
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return exit.code
	case errors.As(err, &findings):
		a.Findings(findings)
	default:
		fmt.Fprintf(a.errOut, "Error: %v\n", err)
	}
	return 1
}

// shortRunGC is for a command that mostly parses and prints, and then ends: it saves a sixth of the CPU time.
const shortRunGC = 300

// setGCPercent trades memory against CPU time, unless the user has done so with GOGC.
func setGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

// client returns the Client for the cluster that clusterName finds.
func (a *app) client(args []string) (*cloudup.Client, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	clientset, err := a.clientset()
	return &cloudup.Client{Clientset: clientset, ClusterName: name, Access: a.access, Progress: a}, err
}

// cluster reads the Cluster that clusterName finds.
func (a *app) cluster(ctx context.Context, args []string) (*kops.Cluster, error) {
	c, err := a.client(args)
	if err != nil {
		return nil, err
	}
	return c.Cluster(ctx)
}

// onCluster makes a command run with the Client for the cluster that its argument names.
func (a *app) onCluster(cmd *cobra.Command, run func(context.Context, *cloudup.Client) error) *cobra.Command {
	cmd.ValidArgsFunction = a.completeClusterName
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.client(args)
		if err != nil {
			return err
		}
		return run(cmd.Context(), c)
	}
	return cmd
}

// withClient is onCluster for a command whose arguments name other things.
func (a *app) withClient(run func(context.Context, *cloudup.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.client(nil)
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}
