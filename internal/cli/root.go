// Package cli is the command line: kOps's own verbs and flags, and a few more.
package cli

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/assets"

	"github.com/kops-karpenter/kops-karpenter/internal/cli/earlylog"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

const programName = "kops-karpenter"

// Main runs one command line as the whole process, and returns its exit code.
func Main(args []string) int {
	a := &app{console: newConsole(os.Stderr), in: os.Stdin, out: os.Stdout, errOut: os.Stderr}
	root := a.newRootCommand()
	if err := checkSpelling(root, args); err != nil {
		return a.exitCode(err)
	}
	if belongsToStock(root, args) {
		return a.exitCode(a.runStock(args))
	}

	// This waits until the flags are parsed, since cobra would warn of deprecated ones on the output that it is given.
	flush := func() {}
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		root.SetOut(a.out)
		flush = a.quieten(cmd)
	}
	assets.SetImageDigestResolver(func(image string) (string, error) {
		return crane.Digest(image, crane.WithAuthFromKeychain(authn.DefaultKeychain))
	})
	kopsgraph.CacheFileHashes()
	defer klog.Flush()

	root.SetArgs(args)
	err := root.ExecuteContext(progress.With(a.interruptible(), a))
	flush()
	return a.exitCode(err)
}

// quieten keeps what kOps's libraries print off stdout, and unless -v is given, makes plain lines of it.
func (a *app) quieten(cmd *cobra.Command) (flush func()) {
	os.Stdout, flush = os.Stderr, func() {}
	early := earlylog.End()
	// The controller's log is its output.
	if a.verbose() || cmd.Name() == "controller" {
		fmt.Fprint(a.errOut, early)
		return flush
	}
	a.TakeLog()
	// kOps's prompt does not end its line.
	if cmd.Flags().Changed("interactive") {
		return flush
	}
	if file, wait, err := a.TakeStdout(); err == nil {
		os.Stdout, flush = file, wait
	}
	return flush
}

// Commands returns the tree of commands, for documentation.
func Commands() *cobra.Command {
	return (&app{}).newRootCommand()
}

// interruptible returns a context that the first SIGINT or SIGTERM ends. The second ends the process.
func (a *app) interruptible() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		stop()
		fmt.Fprintln(a.errOut, "Stopping. Interrupt again to quit at once.")
	})
	return ctx
}

func (a *app) newRootCommand() *cobra.Command {
	a.root = &cobra.Command{
		Use:   programName,
		Short: "kOps with full support for Karpenter, on AWS and GCE",
		Long: `kops-karpenter takes the commands, flags and environment of kOps, and handles InstanceGroups with
"manager: Karpenter" on AWS and GCE. Commands that Karpenter does not touch are run by the kops on your PATH.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	a.root.SetIn(a.in)
	a.root.SetErr(a.errOut)
	a.root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	})
	a.addGlobalFlags()

	create, remove := a.newCreateCommand(), a.newDeleteCommand()
	create.AddCommand(a.newCreateClusterCommand(), a.newCreateInstanceGroupCommand())
	remove.AddCommand(a.newDeleteClusterCommand(), a.newDeleteInstanceCommand(), a.newDeleteInstanceGroupCommand())
	get := parent("get", "Show resources", a.newGetAssetsCommand(), a.newGetHistoryCommand(), a.newGetInstancesCommand())
	addFormat(get)
	a.root.AddCommand(
		create, remove, get,
		parent("edit", "Change a stored resource", a.newEditClusterCommand(), a.newEditInstanceGroupCommand()),
		parent("upgrade", "Move a stored spec to the recommended versions", a.newUpgradeClusterCommand()),
		parent("update", "Bring the cloud in line with the stored spec", a.newUpdateClusterCommand()),
		parent("reconcile", "Update and roll a cluster in the order that an upgrade needs", a.newReconcileClusterCommand()),
		parent("rollback", "Go back to what ran before a change", a.newRollbackClusterCommand()),
		parent("rolling-update", "Replace the nodes that are out of date", a.newRollingUpdateClusterCommand()),
		parent("pause", "Stop Karpenter from replacing and removing nodes", a.newPauseClusterCommand()),
		parent("resume", "End a pause", a.newResumeClusterCommand()),
		parent("hibernate", "Take Karpenter groups to no nodes, as for the night", a.newHibernateClusterCommand()),
		parent("wake", "End a hibernation", a.newWakeClusterCommand()),
		parent("validate", "Check that a cluster is healthy", a.newValidateClusterCommand()),
		parent("explain", "Say why a pod or a node is where it is", a.newExplainPodCommand(), a.newExplainNodeCommand()),
		a.newReplaceCommand(), a.newRenderCommand(), a.newSimulateCommand(), a.newDiffCommand(), a.newStatusCommand(), a.newSnapshotCommand(),
		a.newMigrateCommand(), a.newControllerCommand(), a.newVersionCommand(), a.newCompletionCommand(),
	)
	addStockCommands(a.root)
	groupByTask(a.root)
	return a.root
}

// groupByTask sorts the commands in the help. Those that it does not name come last.
func groupByTask(root *cobra.Command) {
	for _, task := range [][2]string{
		{"Look at a cluster:", "explain get snapshot status validate"},
		{"Write and check specs:", "create diff edit render replace simulate upgrade"},
		{"Apply a change, or take it back:", "pause reconcile resume rollback rolling-update update"},
		{"Move or remove nodes:", "delete hibernate migrate wake"},
		{"Credentials and tools:", "distrust export promote toolbox trust"},
	} {
		root.AddGroup(&cobra.Group{ID: task[0], Title: task[0]})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(task[1]), cmd.Name()) {
				cmd.GroupID = task[0]
			}
		}
	}
}

// parent returns a verb that only groups commands.
func parent(verb, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: verb, Short: short}
	cmd.AddCommand(commands...)
	return cmd
}

func (a *app) addGlobalFlags() {
	flags := a.root.PersistentFlags()
	flags.StringVar(&a.configFile, "config", "", "kOps's config file (default ~/.kops.yaml, then ~/.kops/config)")
	flags.StringVar(&a.state, "state", "", "the state store, such as s3://bucket (default $KOPS_STATE_STORE)")
	flags.StringVar(&a.name, "name", "", "the cluster (default $KOPS_CLUSTER_NAME)")
	a.name = os.Getenv("KOPS_CLUSTER_NAME")
	utilruntime.Must(a.root.MarkPersistentFlagFilename("config", "yaml", "json"))
	completeFlag(a.root, "name", a.completeClusterName)

	logFlags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logFlags)
	// As in kOps, --stderrthreshold also applies when logs go to stderr alone.
	utilruntime.Must(logFlags.Set("legacy_stderr_threshold_behavior", "false"))
	utilruntime.Must(logFlags.Set("stderrthreshold", "INFO"))
	logFlags.VisitAll(func(f *flag.Flag) {
		flags.AddGoFlag(f)
		flags.Lookup(f.Name).Hidden = f.Name != "v"
	})
}
