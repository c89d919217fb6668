package planner

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// scriptParts are the stretches of a group's user data that have a cause of their own. Each is cut out in turn.
var scriptParts = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile(`(?m)^NODEUP_(URL|HASH)_\w+=.*$`), "nodeup (the kOps version or assets.fileRepository)"},
	{regexp.MustCompile(`(?ms)^\{\n  echo "http_proxy=.*?^systemctl daemon-reexec$`), "egressProxy"},
	{regexp.MustCompile(`(?ms)filename="ssh-keys\.yaml".*?--MIMEBOUNDARY`), "the SSH keys"},
}

var (
	afterBootstrap = regexp.MustCompile(`(?s)echo "== nodeup node config done ==".*`)
	mimeFraming    = regexp.MustCompile(`(?m)^(--MIMEBOUNDARY|Content-Disposition: attachment; *-*\r?$).*\n?|\s+`)
)

// configSources names the kOps fields behind those of nodeup's two configs. The first prefix that matches counts.
// Values are shown only where they cannot be secret.
var configSources = []struct {
	prefix, field string
	show          bool
}{
	{"KubernetesVersion", "kubernetesVersion", true},
	{"KubeletConfig.nodeLabels", "nodeLabels", true},
	{"KubeletConfig.taints", "taints", true},
	{"KubeletConfig", "kubelet", true},
	{"KubeProxy", "kubeProxy", true},
	{"SysctlParameters", "sysctlParameters", true},
	{"UpdatePolicy", "updatePolicy", true},
	{"VolumeMounts", "volumeMounts", true},
	{"packages", "packages", true},
	{"DefaultMachineType", "machineType", true},
	{"NTPUnmanaged", "ntp", true},
	{"NvidiaGPU", "containerd.nvidiaGPU", true},
	{"Networking", "networking", false},
	{"FileAssets", "fileAssets", false},
	{"Hooks", "hooks", false},
	{"containerdConfig", "containerd", false},
	{"CAs", "the cluster's CA", false},
	{"KeypairIDs", "the cluster's CA", false},
	{"ConfigServer.CACertificates", "the cluster's CA", false},
	{"ConfigServer", "the API's addresses", true},
	{"APIServerIPs", "the API's addresses", true},
	{"Assets", assets, false},
	{"images", assets, false},
}

const assets = "the files that nodes download"

func configSource(path string) (field string, show bool) {
	for _, source := range configSources {
		rest, ok := strings.CutPrefix(path, source.prefix)
		if !ok {
			continue
		}
		if detail, nested := strings.CutPrefix(rest, "."); nested && slices.Contains([]string{"kubelet", "kubeProxy", "containerd"}, source.field) {
			return source.field + "." + firstField(detail), source.show
		}
		return source.field, source.show
	}
	return firstField(path), false
}

// compareBoot explains why a script differs: by the nodeup config whose hash it holds, and by its own parts.
func (p *planner) compareBoot(oldScript, newScript string, oldConfig, newConfig []byte) (causes []cause, changes []ops.Change) {
	var fields []string
	configs := differ{show: func(path string) bool { _, show := configSource(path); return show }}
	compareConfigs := func(object string, before, after []byte) {
		var was, is map[string]any
		if yaml.Unmarshal(before, &was) != nil || yaml.Unmarshal(after, &is) != nil || was == nil || is == nil {
			return
		}
		for _, change := range configs.values(object, was, is) {
			if change.Path != "NodeupConfigHash" {
				field, _ := configSource(change.Path)
				fields, changes = append(fields, field), append(changes, change)
			}
		}
	}
	oldHash, _ := published.ConfigHash(oldScript)
	newHash, _ := published.ConfigHash(newScript)
	if oldHash != newHash {
		compareConfigs("nodeup config", oldConfig, newConfig)
		if fields = withoutConsequences(fields); len(fields) == 0 {
			fields = []string{"the nodeup config"}
		}
	}
	oldBoot, wasPacked := published.BootConfig(oldScript)
	newBoot, isPacked := published.BootConfig(newScript)
	compareConfigs("boot config", []byte(oldBoot), []byte(newBoot))
	if wasPacked != isPacked {
		fields = append(fields, "compressUserData")
	}

	for _, part := range scriptParts {
		if !slices.Equal(part.pattern.FindAllString(oldScript, -1), part.pattern.FindAllString(newScript, -1)) {
			fields = append(fields, part.cause)
		}
		oldScript, newScript = part.pattern.ReplaceAllString(oldScript, ""), part.pattern.ReplaceAllString(newScript, "")
	}
	further := func(script string) string { return mimeFraming.ReplaceAllString(afterBootstrap.FindString(script), "") }
	if further(oldScript) != further(newScript) {
		fields = append(fields, "additionalUserData")
	}

	for _, field := range lo.Uniq(fields) {
		causes = append(causes, changeOf(field))
	}
	return causes, changes
}

// withoutConsequences drops what changes by itself with the version of Kubernetes or containerd.
func withoutConsequences(fields []string) []string {
	upgrade := slices.Contains(fields, "kubernetesVersion")
	versioned := upgrade || slices.Contains(fields, "containerd.version")
	return slices.DeleteFunc(fields, func(field string) bool {
		return versioned && field == assets || upgrade && field == "kubeProxy.image"
	})
}
