//go:build e2e

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z-]+) +([A-Z].*)$`)
	helpAliases = regexp.MustCompile(`(?m)^Aliases:\n  (.*)$`)
	helpFlag    = regexp.MustCompile(`(?m)^ +(?:-(\w), )?--([\w-]+)( \w+)?(\[=.*?\])?  .*?(?:\(default ("\S*"|true|\d\S*|\[\S+\])\))?$`)

	// hiddenLogFlags work, but only stock's help lists them.
	hiddenLogFlags = []string{"alsologtostderrthreshold", "legacy_stderr_threshold_behavior"}
)

// helpFlags returns each flag of a help page by its name.
func helpFlags(help string) map[string]flagShape {
	flags := map[string]flagShape{}
	for _, m := range helpFlag.FindAllStringSubmatch(help, -1) {
		flags[m[2]] = flagShape{short: m[1], needsValue: m[3] != "" && m[4] == "", isList: m[3] == " strings", bareValue: m[4], defaultValue: m[5]}
	}
	return flags
}

// flagShape is what a script relies on.
type flagShape struct {
	short                   string
	needsValue, isList      bool
	bareValue, defaultValue string
}

// TestFlagsMatchStock walks stock's help, and wants each command that we own to take the same aliases and flags.
func TestFlagsMatchStock(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("KOPS_FEATURE_FLAGS", "APIServerNodes,ExperimentalRoles,EnableSeparateConfigBase,DiscoveryService,ClusterAddons,Azure,Spotinst")
	l.Setenv("KOPS_CLUSTER_NAME", "")

	compared := 0
	var compare func(path ...string)
	compare = func(path ...string) {
		args := append(slices.Clone(path), "--help")
		stock, ours := l.Kops(args...).OK().Stdout, l.Run(args...).OK().Stdout
		compared++

		if want := helpAliases.FindString(stock); !strings.Contains(ours, want) {
			t.Errorf("%s lacks stock's %q", path, want)
		}
		ourFlags := helpFlags(ours)
		for name, want := range helpFlags(stock) {
			got, listed := ourFlags[name]
			if !listed && !slices.Contains(hiddenLogFlags, name) {
				t.Errorf("%s lacks --%s", path, name)
			} else if listed && got != want {
				t.Errorf("%s --%s is %+v, and in stock %+v", path, name, got, want)
			}
		}

		_, ourCommands, _ := strings.Cut(ours, "Usage:")
		_, stockCommands, _ := strings.Cut(stock, "Available Commands:")
		for _, command := range helpCommand.FindAllStringSubmatch(stockCommands, -1) {
			switch line := regexp.MustCompile(`(?m)^  ` + command[1] + ` .*`).FindString(ourCommands); {
			case line == "":
				t.Errorf("%s does not list %s", path, command[1])
			case !strings.Contains(line, "(passed to kops)") && command[1] != "help":
				compare(append(slices.Clone(path), command[1])...)
			}
		}
	}
	compare()
	if compared < 25 {
		t.Errorf("compared only %d commands", compared)
	}

	// Help lists neither deprecated flags, other spellings, nor the flags of the log.
	for _, unlisted := range []string{
		`create cluster --master-count=1 --master-image=x --master-public-name=x --master-security-groups=x --master-size=x
			--master-tenancy=x --master-volume-size=1 --master-zones=x --override=x --vpc=x --container-runtime=containerd`,
		`rolling-update cluster --master-interval=1s --ig=x --instance-groups=x --role=node --roles=node --instance-group-role=node`,
		`version --alsologtostderrthreshold=INFO --legacy_stderr_threshold_behavior --logtostderr --stderrthreshold=INFO --vmodule=x=1`,
	} {
		l.Kops(strings.Fields(unlisted + " --help")...).OK()
		l.Run(strings.Fields(unlisted + " --help")...).OK()
	}
}
