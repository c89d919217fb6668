package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	kopsversion "k8s.io/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

const (
	// stockAnnotation marks a command that only stands in for stock kOps's, in help and in completion.
	stockAnnotation = "stock"
	// versionTimeout bounds the wait for "kops version".
	versionTimeout = 20 * time.Second
)

// addStockCommands lists the commands that stock kOps runs for us.
func addStockCommands(root *cobra.Command) {
	for verb, commands := range map[string]map[string]string{
		"": {
			"distrust": "Stop trusting a keypair", "export": "Write a kubeconfig", "promote": "Make a keypair the one that signs",
			"toolbox": "Dump a cluster, fill in templates, and more", "trust": "Trust a keypair again",
		},
		"create": {"keypair": "Add a CA's keypair", "secret": "Store a secret", "sshpublickey": "Store an SSH public key"},
		"delete": {"secret": "Delete a secret", "sshpublickey": "Delete the SSH public key"},
		"get": {
			"all": "Show the Cluster and its groups", "clusters": "List the clusters", "instancegroups": "List the groups",
			"keypairs": "List the keypairs", "secrets": "List the secrets", "sshpublickeys": "List the SSH public keys",
		},
	} {
		parent, _, _ := root.Find(strings.Fields(verb))
		for name, short := range commands {
			parent.AddCommand(&cobra.Command{
				Use:         name,
				Short:       short + " (passed to kops)",
				Annotations: map[string]string{stockAnnotation: "true"},
				// Cobra lists only commands that can run. Main hands these over before it would.
				Run: func(*cobra.Command, []string) {},
			})
		}
	}
}

// IsStock reports whether the command only stands in for one of stock kOps.
func IsStock(cmd *cobra.Command) bool {
	return cmd.Annotations[stockAnnotation] != ""
}

// checkSpelling refuses a command that neither program has: one that is spelt much like one of ours, or that follows a verb whose commands are all ours.
func checkSpelling(root *cobra.Command, args []string) error {
	root.InitDefaultHelpCmd()
	cmd, rest, _ := root.Find(args)
	words, _ := operands(cmd, rest)
	if len(words) == 0 || strings.HasPrefix(words[0], cobra.ShellCompRequestCmd) || !cmd.HasSubCommands() || cmd != root && (cmd.Runnable() || slices.ContainsFunc(cmd.Commands(), IsStock)) {
		return nil
	}
	names := lo.Map(cmd.Commands(), func(c *cobra.Command, _ int) string { return c.Name() })
	remedy := "It has these: " + strings.Join(names, ", ")
	if closest := input.ClosestWord(words[0], names); closest != "" {
		remedy = fmt.Sprintf("Did you mean %q?", closest)
	} else if cmd == root {
		// kOps has hidden commands.
		return nil
	}
	return fmt.Errorf("%s has no command %q. %s", cmd.CommandPath(), words[0], remedy)
}

// belongsToStock reports whether the command line runs, completes or asks for help on a command that is not ours.
func belongsToStock(root *cobra.Command, args []string) bool {
	root.InitDefaultHelpCmd()

	running := true
	if len(args) > 1 && (args[0] == cobra.ShellCompRequestCmd || args[0] == cobra.ShellCompNoDescRequestCmd) {
		args, running = args[1:len(args)-1], false
	} else if len(args) > 0 && args[0] == "help" {
		args, running = args[1:], false
	}

	cmd, rest, err := root.Find(args)
	if err != nil || IsStock(cmd) {
		return true
	}
	if !cmd.HasSubCommands() {
		return false
	}
	words, help := operands(cmd, rest)
	// A bare "get" is the old spelling of "get all".
	return len(words) > 0 || (running && !help && cmd.Name() == "get")
}

// operands returns the arguments that are neither flags nor their values, and whether help is asked for. It sets no flag.
func operands(cmd *cobra.Command, args []string) (words []string, help bool) {
	cmd.InitDefaultHelpFlag()
	flags := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.AddFlagSet(cmd.Flags())
	flags.AddFlagSet(cmd.InheritedFlags())
	// Whichever program runs the command reports its bad flags.
	_ = flags.ParseAll(args, func(f *pflag.Flag, _ string) error {
		help = help || f.Name == "help"
		return nil
	})
	return flags.Args(), help
}

// runStock hands the command line to stock kOps.
func (a *app) runStock(args []string) error {
	path, version, err := findStock()
	if err != nil {
		return fmt.Errorf("%s passes this command to kops, but %w. Install kOps %s, or see '%[1]s --help' for the commands that need none",
			programName, err, kopsversion.Version)
	}
	if want := minorVersion(kopsversion.Version); version == "" {
		fmt.Fprintf(a.errOut, "warning: cannot tell the version of %s; %s is built on kOps %s\n", path, programName, kopsversion.Version)
	} else if minorVersion(version) != want {
		fmt.Fprintf(a.errOut, "warning: %s is kOps %s, but %s is built on kOps %s. Install a kops of version %s\n",
			path, version, programName, kopsversion.Version, want)
	}
	return execProgram(path, args)
}

// findStock returns the first kops on the PATH that is not this program, and its version if it tells one.
// Our own "version" names us, which gives away a copy or a wrapper script as well as a link.
func findStock() (path, version string, err error) {
	var ourselves []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if !filepath.IsAbs(dir) {
			continue
		}
		candidate, err := exec.LookPath(filepath.Join(dir, "kops"))
		if err != nil || slices.Contains(ourselves, candidate) {
			continue
		}
		if !isThisProgram(candidate) {
			if output := versionOutput(candidate); !strings.Contains(output, programName+" version") {
				return candidate, versionPattern.FindString(output), nil
			}
		}
		ourselves = append(ourselves, candidate)
	}
	if len(ourselves) > 0 {
		return "", "", fmt.Errorf("the only kops on the PATH is %s itself (%s)", programName, strings.Join(ourselves, ", "))
	}
	return "", "", errors.New("there is no kops on the PATH")
}

func isThisProgram(path string) bool {
	self, err := os.Executable()
	if err != nil {
		return false
	}
	a, errA := os.Stat(self)
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

// versionOutput returns what "version" prints, or nothing if it fails.
func versionOutput(program string) string {
	ctx, cancel := context.WithTimeout(context.Background(), versionTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "version")
	cmd.WaitDelay = time.Second
	output, err := cmd.Output()
	if err != nil {
		return ""
	}
	return string(output)
}

var versionPattern = regexp.MustCompile(`(\d+\.\d+)\.\d+\S*`)

func minorVersion(version string) string {
	return versionPattern.ReplaceAllString(version, "$1")
}
