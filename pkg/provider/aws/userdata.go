package aws

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/resources"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// userData is the script alone, or the MIME archive that a launch template would get.
func userData(g *provider.Group, script string, parts []kops.UserData) (string, error) {
	if slices.ContainsFunc(parts, func(part kops.UserData) bool { return !survives7Bit(part) }) && !g.Compatible {
		return archive(append([]kops.UserData{{Name: "nodeup.sh", Type: "text/x-shellscript", Content: script}}, parts...))
	}
	data, err := resources.AWSMultipartMIME(script, &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{AdditionalUserData: parts}})
	if err != nil {
		return "", fmt.Errorf("building the user data: %w", err)
	}
	return data, nil
}

// furtherUserData returns what goes into the user data beside the bootstrap script.
func furtherUserData(g *provider.Group) []kops.UserData {
	var parts []kops.UserData
	if written := g.InstanceGroup.Spec.AdditionalUserData; len(written) > 0 && !g.IgnoresForCompatibility("spec.additionalUserData") {
		g.NoteUserDataIsReadable()
		parts = slices.Clone(written)
	}
	switch {
	case !g.Model().UseSSHKey():
	case len(g.SSHPublicKeys) == 0:
		g.ReportCluster.Warning("spec.sshKeyName", "Karpenter cannot attach the EC2 key pair "+fi.ValueOf(g.Cluster.Spec.SSHKeyName)+", so its nodes have no SSH key",
			"Store the public key with `kops create sshpublickey`, and it is installed at boot")
	case g.Compatible:
		g.Report.Warning("metadata.annotations", "the cluster's SSH key is not installed under compatibility: kops-1.37",
			"Drop the compatibility setting when the nodes may be replaced")
	default:
		parts = append(parts, sshKeys(g.SSHPublicKeys))
	}
	return parts
}

// sshKeys stands in for a key pair, which a NodeClass cannot name. merge_how keeps the keys of the user's own cloud-config.
func sshKeys(keys [][]byte) kops.UserData {
	content := "#cloud-config\nmerge_how: list(append)+dict(no_replace,recurse_list)+str()\nssh_authorized_keys:\n"
	for _, key := range keys {
		quoted, _ := json.Marshal(strings.TrimSpace(string(key))) // A string always marshals.
		content += "- " + string(quoted) + "\n"
	}
	return kops.UserData{Name: "ssh-keys.yaml", Type: "text/cloud-config", Content: content}
}
