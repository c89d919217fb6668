package published

import (
	"regexp"

	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/yaml"
)

var plainBootConfig = regexp.MustCompile(`(?ms)^cat > conf/kube_env\.yaml << '__EOF_KUBE_ENV'\n(.*?)^__EOF_KUBE_ENV$`)

// BootConfig returns the YAML that a script hands to nodeup, and whether compressUserData has packed it.
// It returns "" if the script holds none.
func BootConfig(script string) (config string, packed bool) {
	if match := packedBootConfig.FindStringSubmatch("\n" + script); match != nil {
		config, _ = unpack(match[1])
		return config, true
	}
	if match := plainBootConfig.FindStringSubmatch(script); match != nil {
		return match[1], false
	}
	return "", false
}

// ParseBootConfig returns what a script hands to nodeup. It is empty if that cannot be read.
func ParseBootConfig(script string) (boot nodeup.BootConfig) {
	text, _ := BootConfig(script)
	if yaml.Unmarshal([]byte(text), &boot) != nil {
		return nodeup.BootConfig{}
	}
	return boot
}
