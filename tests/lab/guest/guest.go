package guest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// rootDevice is that of the lab's images.
const rootDevice = "/dev/sda1"

// Guest is a running machine. Its Process prints its console, which shows the journal.
type Guest struct {
	*lab.Process

	host       *Host
	instance   ec2types.Instance
	sshAddress string
}

// Boot starts a guest with the CPUs, memory, volumes and user data of an instance that Karpenter launched.
// As on a Nitro instance, the root volume is /dev/nvme0n1, and the others follow it.
func (h *Host) Boot(instance ec2types.Instance) *Guest {
	h.t.Helper()
	id := *instance.InstanceId
	template := h.lab.AWS.LaunchTemplate(id)
	if template == nil {
		h.t.Fatalf("Karpenter did not launch %s", id)
	}
	types, err := h.lab.AWS.EC2.DescribeInstanceTypes(h.t.Context(), &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{instance.InstanceType}})
	h.must(err)
	info := types.InstanceTypes[0]

	g := &Guest{host: h, instance: instance, sshAddress: "127.0.0.1:" + lab.FreePort()}
	// By this mark cloud-init knows that it is on EC2.
	const uuid = "ec200000-0000-4000-8000-000000000000"
	args := []string{
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-machine", "q35", "-accel", "tcg", "-cpu", "Nehalem",
		"-smp", strconv.Itoa(int(*info.VCpuInfo.DefaultVCpus)), "-m", strconv.FormatInt(*info.MemoryInfo.SizeInMiB, 10),
		"-smbios", "type=1,uuid=" + uuid + ",serial=" + uuid,
		"-netdev", "user,id=net,ipv6=off,hostfwd=tcp:" + g.sshAddress + "-10.0.2.15:22", "-device", "virtio-net-pci,netdev=net,romfile=",
		"-kernel", filepath.Join(h.folder, "vmlinuz"), "-append", kernelArguments(h.serve(h.metadataOf(instance, template))),
	}
	for i, file := range h.createVolumes(id, template.BlockDeviceMappings) {
		args = append(args, "-drive", fmt.Sprintf("id=volume%d,if=none,format=raw,cache=unsafe,file=%s", i, file),
			"-device", fmt.Sprintf("nvme,drive=volume%[1]d,serial=volume%[1]d", i))
	}
	g.Process = h.lab.Exec(lab.Command{Program: "sh", Args: append([]string{filepath.Join(h.folder, "qemu")}, args...)})
	return g
}

// kernelArguments leads cloud-init and the AWS SDK to the metadata service, which is not at its usual address.
func kernelArguments(metadataURL string) string {
	return strings.Join([]string{
		"root=/dev/nvme0n1 rootwait rw rootflags=noinit_itable console=ttyS0 quiet",
		"mitigations=off apparmor=0 cryptomgr.notests no_timer_check",
		"systemd.journald.forward_to_console=1 systemd.default_timeout_start_sec=15min",
		"systemd.setenv=AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadataURL,
		"cc:" + url.PathEscape(fmt.Sprintf("{datasource: {Ec2: {metadata_urls: [%q]}}}", metadataURL)) + "end_cc",
	}, " ")
}

// createVolumes returns a sparse file for each volume, the root volume first.
func (h *Host) createVolumes(id string, mappings []ec2types.LaunchTemplateBlockDeviceMapping) []string {
	h.t.Helper()
	var files []string
	for _, mapping := range mappings {
		file := h.lab.WriteFile(filepath.Join("guest", id, *mapping.DeviceName), "")
		if *mapping.DeviceName == rootDevice {
			h.run("cp", "--sparse=always", filepath.Join(h.folder, "root.img"), file)
			files = slices.Insert(files, 0, file)
		} else {
			files = append(files, file)
		}
		h.must(os.Truncate(file, int64(*mapping.Ebs.VolumeSize)<<30))
	}
	return files
}

// Name returns the instance's ID, which is also its Node's name.
func (g *Guest) Name() string { return *g.instance.InstanceId }

// AwaitNode waits until the kubelet has registered.
// It then does what the cloud controller manager would: it adds the cloud's labels, and lifts its own taint.
func (g *Guest) AwaitNode() {
	h := g.host
	h.t.Helper()
	ctx, kube := h.t.Context(), h.lab.Kube.Client
	h.lab.Wait("the Node "+g.Name(), func() error {
		if g.Ended() {
			h.t.Fatalf("the guest %s has ended", g.Name())
		}
		node := &corev1.Node{}
		if err := kube.Get(ctx, client.ObjectKey{Name: g.Name()}, node); err != nil {
			return err
		}
		maps.Copy(node.Labels, map[string]string{
			corev1.LabelInstanceTypeStable: string(g.instance.InstanceType),
			corev1.LabelTopologyRegion:     h.lab.AWS.Config.Region, corev1.LabelTopologyZone: *g.instance.Placement.AvailabilityZone,
		})
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "node.cloudprovider.kubernetes.io/uninitialized" })
		return kube.Update(ctx, node)
	})
}

// Run runs a shell command over SSH, as the image's default user with the host's key, and returns its output.
func (g *Guest) Run(command string) (string, error) {
	// The guest made its host key at boot, and its port is reachable from this namespace alone.
	config := &ssh.ClientConfig{User: "debian", Auth: []ssh.AuthMethod{ssh.PublicKeys(g.host.key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	connection, err := ssh.Dial("tcp", g.sshAddress, config)
	if err != nil {
		return "", err
	}
	defer connection.Close()
	session, err := connection.NewSession()
	if err != nil {
		return "", err
	}
	output, err := session.CombinedOutput(command)
	if err != nil {
		err = errors.Join(err, errors.New(string(output)))
	}
	return string(bytes.TrimSpace(output)), err
}
