package aws

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// The commands that touch disks and mounts are shell functions here, which print their arguments.
func TestInstanceStoreIsBuiltBeforeNodeup(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil || runtime.GOOS != "linux" {
		t.Skip("this test needs Linux's bash")
	}
	const ebs, nvme = "/dev/nvme0n1 Amazon Elastic Block Store\n", " Amazon EC2 NVMe Instance Storage\n"
	for name, c := range map[string]struct {
		disks, broken string
		want, not     []string
	}{
		"no disk":  {disks: ebs, want: []string{"nodeup"}, not: []string{"mkfs"}},
		"one disk": {disks: ebs + "/dev/nvme1n1" + nvme, want: []string{"instance-store /dev/nvme1n1\n", "--bind /mnt/instance-store/var/lib/kubelet", "RequiresMountsFor=/var/lib/kubelet /var/lib/containerd", "nodeup"}, not: []string{"mdadm", "nvme0n1"}},
		"two disks": {
			disks: "/dev/nvme1n1" + nvme + "/dev/nvme2n1" + nvme,
			want:  []string{"--level=0 --raid-devices=2 /dev/nvme1n1 /dev/nvme2n1", "mount /dev/md/instance-store /mnt/instance-store", "nodeup"},
		},
		"a failure keeps the node out": {disks: "/dev/nvme1n1" + nvme, broken: "mount() { false; }\n", want: []string{"mkfs"}, not: []string{"nodeup"}},
	} {
		t.Run(name, func(t *testing.T) {
			commands := "lsblk() { printf '" + c.disks + "'; }\nmountpoint() { false; }\n"
			for _, command := range []string{"mdadm", "mkfs.ext4", "mkdir", "mount", "cp", "systemctl"} {
				commands += command + `() { echo ` + command + ` "$@"; }` + "\n"
			}
			script := strings.ReplaceAll(withInstanceStore("#!/bin/bash\necho nodeup\n", defaultFolders(), waitForMounts), "/etc/fstab", filepath.Join(t.TempDir(), "fstab"))
			script = strings.Replace(script, ">/etc/systemd/system/$unit.service.d/instance-store.conf", "", 1)
			run := exec.Command("bash", "-c", commands+c.broken+script)
			run.Stderr = os.Stderr
			output, _ := run.Output()
			for _, text := range c.want {
				if !strings.Contains(string(output), text) {
					t.Errorf("%q is missing from:\n%s", text, output)
				}
			}
			for _, text := range c.not {
				if strings.Contains(string(output), text) {
					t.Errorf("%q is in:\n%s", text, output)
				}
			}
		})
	}
}
