package aws

import (
	"cmp"
	_ "embed"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

//go:embed instance-store.sh
var instanceStoreStep string

// waitForMounts keeps the kubelet and containerd from starting on the root volume after a reboot.
const waitForMounts = `  for unit in kubelet containerd; do
    mkdir -p /etc/systemd/system/$unit.service.d
    printf '[Unit]\nRequiresMountsFor=%s\n' "@FOLDERS@" >/etc/systemd/system/$unit.service.d/instance-store.conf
  done
  systemctl daemon-reload
`

// plainPath is a path that a shell, fstab and systemd all read as it is.
var plainPath = regexp.MustCompile(`^(/[\w.+-]+)+/?$`)

func defaultFolders() []string {
	return []string{"/var/lib/kubelet", "/var/lib/containerd", "/var/log/pods"}
}

// familiesWithoutNVMe have instance-store disks that the script does not find, and that Karpenter counts all the same. All later ones use NVMe.
func familiesWithoutNVMe() []string { return strings.Fields("c1 c3 d2 h1 i2 m1 m2 m3 r3 x1 x1e") }

// useInstanceStore returns the script with a step before nodeup that builds the array, so that a node without it never joins.
// Under amiFamily Custom, Karpenter counts on the array and leaves building it to the user data.
func useInstanceStore(g *provider.Group, class *provider.NodeClass) string {
	const field = patchedSpec + ".instanceStorePolicy"
	for name := range g.MachineTypes {
		if family, _, _ := strings.Cut(name, "."); slices.Contains(familiesWithoutNVMe(), family) {
			g.Report.Error(field, "the disks of "+name+" are not NVMe, so they would stay unused while Karpenter counts them", "Use a newer type, or remove the policy")
		}
	}
	if g.Compatible {
		return withInstanceStore(g.Script, defaultFolders(), "")
	}
	if len(g.MachineTypes) == 0 {
		class.Requirements = append(class.Requirements, corev1.NodeSelectorRequirement{
			Key: awsv1.LabelInstanceFamily, Operator: corev1.NodeSelectorOpNotIn, Values: familiesWithoutNVMe(),
		})
	}
	folders, spec := defaultFolders(), &g.InstanceGroup.Spec
	for i, own := range []struct{ field, folder string }{
		{"spec.kubelet.rootDir", fi.ValueOf(spec.Kubelet).RootDir},
		{"spec.containerd.root", fi.ValueOf(cmp.Or(fi.ValueOf(spec.Containerd).Root, fi.ValueOf(g.Cluster.Spec.Containerd).Root))},
	} {
		switch {
		case plainPath.MatchString(own.folder):
			folders[i] = path.Clean(own.folder)
		case own.folder != "":
			g.Report.Error(own.field, fmt.Sprintf("%q cannot be mounted from the instance store", own.folder), "Use an absolute path of letters, digits, dots and dashes")
		}
	}
	// A folder is mounted after any that holds it.
	slices.Sort(folders)
	return withInstanceStore(g.Script, slices.Compact(folders), waitForMounts)
}

func withInstanceStore(script string, folders []string, afterMounts string) string {
	_, afterShebang, _ := strings.Cut(script, "\n")
	step := strings.Replace(instanceStoreStep, "#@AFTER_MOUNTS@\n", afterMounts, 1)
	return strings.ReplaceAll(step, "@FOLDERS@", strings.Join(folders, " ")) + afterShebang
}
