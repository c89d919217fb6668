package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"

	"github.com/kops-karpenter/kops-karpenter/tests/randomspec"
)

func TestLaunchTemplateOracle(t *testing.T) {
	groupOf := func(lt *awstasks.LaunchTemplate) string { return lt.Tags["kops.k8s.io/instancegroup"] }
	for seed, variant := range []*strings.Replacer{
		strings.NewReplacer(),
		strings.NewReplacer("  channel: none\n", "  channel: none\n  cloudLabels: {team: cluster, owner: platform}\n",
			"type: Public, cidr: 10.20.0.0/19", "type: Public, cidr: 10.20.0.0/19, ipv6CIDR: /64#0"),
		strings.NewReplacer("type: Public, cidr: 10.20.0.0/19}", "type: Private, cidr: 10.20.0.0/19}\n  - {name: ua, zone: us-east-1a, type: Utility, cidr: 10.20.64.0/24}",
			"type: Public, cidr: 10.20.32.0/19}", "type: Private, cidr: 10.20.32.0/19}\n  - {name: ub, zone: us-east-1b, type: Utility, cidr: 10.20.65.0/24}"),
	} {
		t.Run([]string{"public", "IPv6 and cluster labels", "private"}[seed], func(t *testing.T) {
			runOracle(t, randomspec.AWS, uint64(seed), variant, groupOf, judgeLaunchTemplate)
		})
	}
}

func judgeLaunchTemplate(lt *awstasks.LaunchTemplate, k twin) map[string]bool {
	const root = "blockDeviceMappings[0].ebs."
	spot := fi.ValueOf(lt.SpotPrice) != "" || lt.SpotDurationInMinutes != nil
	userData, _ := k.spec("userData").(string)
	return map[string]bool{
		"ID": true, "Name": true, "Lifecycle": true,

		"AssociatePublicIP":       k.spec("associatePublicIPAddress") == *lt.AssociatePublicIP,
		"HTTPProtocolIPv6":        k.has("metadataOptions.httpProtocolIPv6", lt.HTTPProtocolIPv6),
		"HTTPPutResponseHopLimit": k.has("metadataOptions.httpPutResponseHopLimit", lt.HTTPPutResponseHopLimit),
		"HTTPTokens":              k.has("metadataOptions.httpTokens", lt.HTTPTokens),
		"IAMInstanceProfile":      k.has("instanceProfile", lt.IAMInstanceProfile.Name),
		"ImageID":                 k.has("amiSelectorTerms[0].id", lt.ImageID) && k.spec("amiSelectorTerms[1]") == nil,
		"InstanceMonitoring":      k.has("detailedMonitoring", lt.InstanceMonitoring),
		"InstanceType":            k.launches(string(fi.ValueOf(lt.InstanceType))) || k.reported("spec.machineType"),
		"IPv6AddressCount":        *lt.IPv6AddressCount == 0 || k.reported("spec.subnets"),
		"SecurityGroups":          keepsSecurityGroups(lt.SecurityGroups, k),
		"SSHKey":                  lt.SSHKey != nil && strings.Contains(userData, oracleKey),
		"Tags":                    keepsTags(lt.Tags, k),
		"Tenancy":                 (fi.ValueOf(lt.Tenancy) == "dedicated") == slices.Equal(k.values("karpenter.k8s.aws/instance-tenancy"), []string{"dedicated"}),
		"UserData":                k.runs(),

		"BlockDeviceMappings":    keepsVolumes(lt.BlockDeviceMappings, k),
		"RootVolumeEncryption":   k.spec(root+"encrypted") == *lt.RootVolumeEncryption,
		"RootVolumeIops":         k.has(root+"iops", lt.RootVolumeIops),
		"RootVolumeKmsKey":       k.has(root+"kmsKeyID", lt.RootVolumeKmsKey),
		"RootVolumeOptimization": !fi.ValueOf(lt.RootVolumeOptimization) || k.reported("spec.rootVolumeOptimization"),
		"RootVolumeSize":         k.has(root+"volumeSize", fmt.Sprint(*lt.RootVolumeSize, "Gi")) && k.spec("blockDeviceMappings[0].rootVolume") == true,
		"RootVolumeThroughput":   k.has(root+"throughput", lt.RootVolumeThroughput),
		"RootVolumeType":         k.has(root+"volumeType", lt.RootVolumeType),

		"CPUCredits": *lt.CPUCredits == "" || k.reported("spec.cpuCredits"),
		"InstanceInterruptionBehavior": lt.InstanceInterruptionBehavior == nil || *lt.InstanceInterruptionBehavior == "terminate" ||
			k.reported("spec.instanceInterruptionBehavior"),
		"SpotDurationInMinutes": lt.SpotDurationInMinutes == nil || k.reported("spec.spotDurationInMinutes"),
		"SpotPrice": spot && k.buysOnly("spot") && (*lt.SpotPrice == "" || k.reported("spec.maxPrice")) ||
			!spot && (k.buysOnly("on-demand") || k.reported("spec.mixedInstancesPolicy.onDemand")),
	}
}

func keepsSecurityGroups(groups []*awstasks.SecurityGroup, k twin) bool {
	for i, group := range groups {
		term := fmt.Sprintf("securityGroupSelectorTerms[%d].", i)
		if !k.has(term+"id", group.ID) || group.ID == nil && !k.has(term+"tags.Name", group.Name) {
			return false
		}
	}
	return k.spec(fmt.Sprintf("securityGroupSelectorTerms[%d]", len(groups))) == nil
}

func keepsTags(tags map[string]string, k twin) bool {
	for key, value := range tags {
		// Karpenter sets this tag itself, and refuses it in a class.
		setByKarpenter := key == "kubernetes.io/cluster/shop.example.com" && value == "owned"
		if k.spec("tags["+key+"]") != value && !setByKarpenter && !k.reported("spec.cloudLabels["+key+"]") {
			return false
		}
	}
	return true
}

func keepsVolumes(volumes []*awstasks.BlockDeviceMapping, k twin) bool {
	for i, v := range volumes {
		mapping := fmt.Sprintf("blockDeviceMappings[%d].", i+1)
		for path, want := range map[string]any{
			"deviceName": v.DeviceName, "ebs.volumeSize": fmt.Sprint(*v.EbsVolumeSize, "Gi"), "ebs.volumeType": v.EbsVolumeType,
			"ebs.iops": v.EbsVolumeIops, "ebs.throughput": v.EbsVolumeThroughput, "ebs.kmsKeyID": v.EbsKmsKey,
		} {
			if !k.has(mapping+path, want) {
				return false
			}
		}
		// EC2's defaults for these differ from kOps's, so false must be written out.
		if k.spec(mapping+"ebs.encrypted") != *v.EbsEncrypted || k.spec(mapping+"ebs.deleteOnTermination") != *v.EbsDeleteOnTermination {
			return false
		}
	}
	return k.spec(fmt.Sprintf("blockDeviceMappings[%d]", len(volumes)+1)) == nil
}
