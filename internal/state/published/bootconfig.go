package published

import "regexp"

var plainBootConfig = regexp.MustCompile(`(?ms)^cat > conf/kube_env\.yaml << '__EOF_KUBE_ENV'\n(.*?)^__EOF_KUBE_ENV$`)

// BootConfig returns the YAML that a script hands to nodeup, and whether compressUserData has packed it.
// It returns "" if the script holds none.
func BootConfig(script string) (config string, packed bool) {
	if match := packedBootConfig.FindStringSubmatch(script); match != nil {
		config, _ = unpack(match[1])
		return config, true
	}
	if match := plainBootConfig.FindStringSubmatch(script); match != nil {
		return match[1], false
	}
	return "", false
}
