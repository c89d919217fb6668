package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/viper"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/homedir"
	"k8s.io/klog/v2"
	"k8s.io/kops/cmd/kops/util"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// stateStoreKey names the state store both in the environment and in kOps's config file.
const stateStoreKey = "KOPS_STATE_STORE"

// app is what all commands share: the standard streams and the global flags.
type app struct {
	in          io.Reader
	out, errOut io.Writer

	root *cobra.Command
	// configFile, state and name are the values of --config, --state and --name.
	configFile, state, name string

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
			klog.Warningf("ignoring the config file %s: %v", path, err)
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
		if a.name = currentKubectlCluster(); a.name != "" {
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

func currentKubectlCluster() string {
	config, err := clientcmd.NewDefaultPathOptions().GetStartingConfig()
	if err != nil {
		klog.Warningf("reading the kubeconfig: %v", err)
		return ""
	}
	if current := config.Contexts[config.CurrentContext]; current != nil {
		return current.Cluster
	}
	return ""
}

// cluster reads the Cluster that clusterName names.
func (a *app) cluster(ctx context.Context, args []string) (*kops.Cluster, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	clientset, err := a.clientset()
	if err != nil {
		return nil, err
	}
	cluster, err := clientset.GetCluster(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("reading cluster %q: %w", name, err)
	}
	if cluster.Name != name {
		return nil, fmt.Errorf("the state store holds a Cluster named %q in the folder of %q", cluster.Name, name)
	}
	return cluster, nil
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
		a.report(findings)
	default:
		fmt.Fprintf(a.errOut, "Error: %v\n", err)
	}
	return 1
}

// runCommand runs another of our commands on the named cluster, as if the user had typed it next.
func (a *app) runCommand(ctx context.Context, clusterName string, commandLine ...string) error {
	cmd, args, err := a.root.Find(commandLine)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	a.name = clusterName
	cmd.SetContext(ctx)
	return cmd.RunE(cmd, cmd.Flags().Args())
}
