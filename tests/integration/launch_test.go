package integration

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"
	"testing"
	"unicode"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func classPatch(text string) string {
	return fmt.Sprintf("metadata: {annotations: {kops-karpenter/nodeclass: %q}}", text)
}

func TestWhatWouldNotLaunchOrJoinOnAWS(t *testing.T) {
	const patched, class = "metadata.annotations[kops-karpenter/nodeclass].spec.", "NodeClass/general "
	raid, interfaces := classPatch("spec: {instanceStorePolicy: RAID0}"), classPatch(`spec: {networkInterfaces: [
  {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}, {networkCardIndex: 0, deviceIndex: 1, interfaceType: interface}]}`)
	runCases(t, "aws", []renderCase{
		row("patched profile", `general: {`+classPatch("spec: {instanceProfile: own}")+`}`, fails(patched+"instanceProfile", "spec.iam.profile")),
		row("two interfaces", `general: {`+interfaces+`}`, fails("spec.associatePublicIp", "associatePublicIp: false")),
		row("two private interfaces", `general: {`+interfaces+`, spec: {associatePublicIp: false}}`, quiet),
		row("instance store under other folders", `{cluster: {spec: {containerd: {root: /data/containerd}}}, general: {`+raid+`, spec: {kubelet: {rootDir: /data/kubelet/}}}}`,
			mentions(class+"userData", "for dir in /data/containerd /data/kubelet /var/log/pods;", "RequiresMountsFor"), mentions("NodePool/general template.spec.requirements", "d2 h1 i2")),
		row("instance store that cannot be used", `general: {`+raid+`, spec: {machineType: d2.xlarge, kubelet: {rootDir: "/a b"}}}`,
			fails(patched+"instanceStorePolicy", "not NVMe"), fails("spec.kubelet.rootDir", "cannot be mounted")),
	})
}

func TestUserTextSurvivesTheMIMEArchive(t *testing.T) {
	const key = sshPublicKey + " José"
	texts := map[string]string{"plain.sh": "#!/bin/sh\necho plain\n", "cut.sh": "#!/bin/sh\ncat <<E\n--MIMEBOUNDARY\nE\n", `grü"ße.sh`: "#!/bin/sh\necho grüße ✓\n"}
	spec := example(t, "aws", "ingress: null")
	spec.SSHPublicKeys = [][]byte{[]byte(key)}
	general := spec.InstanceGroups[1]
	for name, text := range texts {
		general.Spec.AdditionalUserData = append(general.Spec.AdditionalUserData, kops.UserData{Name: name, Type: "text/x-shellscript", Content: text})
	}
	userData := fieldpath.Text(must(cloudup.Render(t.Context(), spec)).Objects[0].Object, "spec.userData")
	// cloud-init's parser garbles any other byte.
	if i := strings.IndexFunc(userData, func(r rune) bool { return r > unicode.MaxASCII }); i >= 0 {
		t.Errorf("the archive is not ASCII at %q", userData[i:])
	}
	message := must(mail.ReadMessage(strings.NewReader(userData)))
	_, parameters, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	got := map[string]string{}
	for reader := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		part, err := reader.NextPart()
		if errors.Is(err, io.EOF) {
			break
		}
		var body io.Reader = must(part, err)
		if part.Header.Get("Content-Transfer-Encoding") == "base64" {
			body = base64.NewDecoder(base64.StdEncoding, part)
		}
		got[part.FileName()] = string(must(io.ReadAll(body)))
	}
	for name, text := range texts {
		if got[name] != text {
			t.Errorf("%s is %q, want %q", name, got[name], text)
		}
	}
	if !strings.Contains(got["ssh-keys.yaml"], key) || !strings.Contains(got["nodeup.sh"], "NodeupConfigHash") {
		t.Errorf("the parts are %q", got)
	}
}

func TestDisksOnGCE(t *testing.T) {
	const disks = "metadata.annotations[kops-karpenter/nodeclass].spec.disks"
	ssd := func(size string) string {
		return classPatch("- {op: add, path: /spec/disks/-, value: {category: local-ssd, sizeGiB: " + size + ", boot: false}}")
	}
	runCases(t, "gce", []renderCase{
		row("local SSD", `ingress: {`+ssd("375")+`}`, warns(disks, "nothing formats or mounts")),
		row("local SSD that cannot be", `ingress: {`+ssd("500")+`, spec: {machineType: e2-standard-4}}`, fails(disks, "375"), fails(disks, "e2-standard-4")),
		row("defaults", `ingress: {spec: {machineType: n4-standard-4}}`,
			has("NodeClass/general disks[0].category", "pd-balanced"), notes("spec.machineType", "balanced-csi")),
		row("a patch adds arm64 and its image", `general:
  metadata:
    annotations:
      kops-karpenter/nodeclass: "- {op: add, path: /spec/imageSelectorTerms/-, value: {id: projects/p/global/images/arm64}}"
      kops-karpenter/nodepool: "spec: {template: {spec: {requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]}}}"`, quiet),
	})
}
