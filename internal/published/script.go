package published

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"

	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/yaml"
)

// These start with a line break, which is far quicker to search for than ^.
var (
	configHashLine = regexp.MustCompile(`\nNodeupConfigHash: ["']?([A-Za-z0-9+/=]+)`)
	// With compressUserData, kOps packs the boot config into this line.
	packedBootConfig = regexp.MustCompile(`\necho "([A-Za-z0-9+/=]+)" \| base64 -d \| gzip -d > conf/kube_env\.yaml`)
)

// maxBootConfig bounds what a packed boot config may unpack to. A real one is a few KiB.
const maxBootConfig = 1 << 20

// ConfigHash returns the hash of the nodeup config that a node started with this script will accept.
// The script may be wrapped in further user data.
func ConfigHash(script string) (string, error) {
	if packed := packedBootConfig.FindStringSubmatch("\n" + script); packed != nil {
		var err error
		if script, err = unpack(packed[1]); err != nil {
			return "", fmt.Errorf("unpacking the script's boot config: %w", err)
		}
	}
	match := configHashLine.FindStringSubmatch("\n" + script)
	if match == nil {
		return "", errors.New("the script holds no NodeupConfigHash")
	}
	return match[1], nil
}

func unpack(encoded string) (string, error) {
	packed, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return "", err
	}
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(reader, maxBootConfig))
	return string(data), err
}

// HashOfConfig hashes a nodeup config as nodeup does before it accepts one.
func HashOfConfig(config []byte) string {
	sum := sha256.Sum256(config)
	return base64.StdEncoding.EncodeToString(sum[:])
}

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
