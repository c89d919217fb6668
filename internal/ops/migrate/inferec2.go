package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/ops/migrate/pools"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

// ec2View is the part of an EC2NodeClass that a group has fields for.
type ec2View struct {
	AMIs               []awsv1.AMISelectorTerm           `json:"amiSelectorTerms"`
	AMIFamily          string                            `json:"amiFamily"`
	Subnets            []awsv1.SubnetSelectorTerm        `json:"subnetSelectorTerms"`
	SecurityGroups     []awsv1.SecurityGroupSelectorTerm `json:"securityGroupSelectorTerms"`
	Role               string                            `json:"role"`
	InstanceProfile    string                            `json:"instanceProfile"`
	PublicIP           *bool                             `json:"associatePublicIPAddress"`
	DetailedMonitoring *bool                             `json:"detailedMonitoring"`
	Metadata           awsv1.MetadataOptions             `json:"metadataOptions"`
	Tags               map[string]string                 `json:"tags"`
	UserData           string                            `json:"userData"`
	Disks              []diskView                        `json:"blockDeviceMappings"`
}

type diskView struct {
	DeviceName string `json:"deviceName"`
	RootVolume bool   `json:"rootVolume"`
	EBS        struct {
		awsv1.BlockDevice
		// VolumeSize hides the embedded quantity, which would fail to parse without naming itself.
		VolumeSize any `json:"volumeSize"`
	} `json:"ebs"`
}

func (c *conversion) inferEC2Class(i *imported) {
	var class struct {
		Spec ec2View `json:"spec"`
	}
	if !c.decodeClass(i, &class) {
		return
	}
	spec := &class.Spec
	c.inferAMI(i, spec)
	c.inferProfile(i, spec)
	c.inferSubnets(i, spec.Subnets)
	c.inferCloudLabels(i, spec.Tags)
	c.inferKubelet(i, "kubelet")
	c.inferScript(i, "userData", spec.UserData)
	inferDisks(i, spec.Disks)

	if spec.PublicIP != nil && !*spec.PublicIP {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.AssociatePublicIP = spec.PublicIP }, "spec.associatePublicIp")
	}
	if fi.ValueOf(spec.DetailedMonitoring) {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.DetailedInstanceMonitoring = new(true) }, "spec.detailedInstanceMonitoring")
	}
	var metadata kops.InstanceMetadataOptions
	if fi.ValueOf(spec.Metadata.HTTPPutResponseHopLimit) > 1 {
		metadata.HTTPPutResponseHopLimit = spec.Metadata.HTTPPutResponseHopLimit
	}
	if fi.ValueOf(spec.Metadata.HTTPTokens) == "optional" {
		metadata.HTTPTokens = spec.Metadata.HTTPTokens
	}
	if metadata != (kops.InstanceMetadataOptions{}) {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.InstanceMetadata = &metadata }, "spec.instanceMetadata")
	}
	// securityGroupOverride is never inferred: kOps would add its rules to that group.
	var ids []string
	for _, term := range spec.SecurityGroups {
		if term.ID != "" {
			ids = append(ids, term.ID)
		}
	}
	if len(ids) > 0 && len(ids) < len(spec.SecurityGroups) {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.AdditionalSecurityGroups = ids }, "spec.additionalSecurityGroups")
	}
}

func (c *conversion) inferAMI(i *imported, spec *ec2View) {
	const field = "spec.amiSelectorTerms"
	forEKS := spec.AMIFamily != awsv1.AMIFamilyCustom && i.LaunchTemplate == ""
	eksImage := len(spec.AMIs) == 0 || spec.AMIs[0].Alias != "" || spec.AMIFamily == "Bottlerocket" || strings.HasPrefix(spec.AMIFamily, "Windows")
	i.forget("amiFamily")
	switch {
	case i.LaunchTemplate != "":
		return
	case eksImage && i.base.Spec.Image == "":
		c.add(i.OnClass(finding.Error, field, "the class boots one of EKS's images, on which kOps's bootstrap script does not run",
			fmt.Sprintf("Select an image that kOps supports, or give an InstanceGroup %q that has spec.image", i.base.Name)))
		return
	case eksImage:
		c.add(i.OnClass(finding.Warning, field, "the class boots one of EKS's images, so the group's "+i.base.Spec.Image+" takes its place", ""))
		i.forget("amiSelectorTerms")
		return
	case forEKS:
		c.add(i.OnClass(finding.Warning, "spec.amiFamily", "it becomes Custom: kOps's bootstrap script boots the nodes, and not EKS's", "Check that kOps supports the image"))
	}

	term, follow := spec.AMIs[0], true
	switch {
	case term.ID != "":
		i.base.Spec.Image, follow = term.ID, false
	case term.SSMParameter != "":
		i.base.Spec.Image = "ssm:" + term.SSMParameter
	case term.Name != "" && len(term.Tags) == 0:
		i.base.Spec.Image = cmp.Or(term.Owner, "amazon") + "/" + term.Name
	default:
		// A group cannot select its image by tags, so the annotation does. kOps still wants one, and has no default without a channel.
		if at := slices.IndexFunc(c.Groups, (*kops.InstanceGroup).IsControlPlane); at >= 0 && c.cluster.Spec.Channel == "none" {
			i.base.Spec.Image = cmp.Or(i.base.Spec.Image, c.Groups[at].Spec.Image)
		}
		return
	}
	if follow && !c.settingsOf(i.base).FollowImage {
		setSetting(i.base, "followImage", true)
	}
}

func (c *conversion) inferProfile(i *imported, spec *ec2View) {
	own := fi.ValueOf(i.base.Spec.IAM).Profile
	switch {
	case spec.Role == "":
	case own != nil:
		c.add(i.OnClass(finding.Warning, "spec.role", "the group's instance profile takes its place", "Check that "+*own+" has this role"))
	case strings.HasPrefix(spec.Role, "nodes."):
		c.add(i.OnClass(finding.Note, "spec.role", "it becomes the instance profile that kOps made for this role", ""))
		pools.Set(i.Class.Object, spec.Role, "spec", "instanceProfile")
	default:
		c.add(i.OnClass(finding.Error, "spec.role", "Karpenter's controller may not create the instance profile that a role needs",
			fmt.Sprintf("Name an instanceProfile, or give an InstanceGroup %q that has spec.iam.profile", i.base.Name)))
	}
	i.forget("role")
	if profile := spec.InstanceProfile; profile != "" && own == nil && !strings.HasPrefix(profile, "nodes.") {
		c.add(i.OnClass(finding.Warning, "spec.instanceProfile", "kOps lets a node join, and Karpenter pass its role, only if a group names the profile",
			"Put its ARN in the new group's spec.iam.profile"))
	}
}

func (c *conversion) inferSubnets(i *imported, terms []awsv1.SubnetSelectorTerm) {
	// kOps 1.33 and earlier selected by a tag that it put on each of a group's subnets.
	for _, g := range c.Groups {
		if i.Legacy() && len(terms) == 1 && len(terms[0].Tags) <= 2 && terms[0].Tags["kops.k8s.io/instance-group/"+g.Name] != "" {
			i.forget("subnetSelectorTerms")
			i.base.Spec.Subnets = g.Spec.Subnets
			return
		}
	}
	var names []string
	for _, term := range terms {
		at := slices.IndexFunc(c.cluster.Spec.Networking.Subnets, func(s kops.ClusterSubnetSpec) bool {
			return term.ID != "" && term.ID == s.ID || maps.Equal(term.Tags, aws.SubnetTags(c.cluster, s.Name))
		})
		if at < 0 {
			return
		}
		names = append(names, c.cluster.Spec.Networking.Subnets[at].Name)
	}
	if len(names) > 0 {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.Subnets = names }, "spec.subnets")
	}
}

func inferDisks(i *imported, disks []diskView) {
	var volumes []kops.VolumeSpec
	for _, disk := range disks {
		ebs := disk.EBS
		size, _ := strconv.ParseInt(strings.TrimSuffix(fmt.Sprint(ebs.VolumeSize), "Gi"), 10, 32)
		if !disk.RootVolume {
			volumes = append(volumes, kops.VolumeSpec{
				Device: disk.DeviceName, Size: size, Type: fi.ValueOf(ebs.VolumeType), IOPS: ebs.IOPS, Throughput: ebs.Throughput,
				Encrypted: ebs.Encrypted, Key: ebs.KMSKeyID, DeleteOnTermination: ebs.DeleteOnTermination,
			})
			continue
		}
		i.infer(func(g *kops.InstanceGroup) {
			g.Spec.RootVolume = &kops.InstanceRootVolumeSpec{
				Size: nonZero(int32(size)), Type: ebs.VolumeType, Encryption: ebs.Encrypted, EncryptionKey: ebs.KMSKeyID,
				IOPS: nonZero(int32(fi.ValueOf(ebs.IOPS))), Throughput: nonZero(int32(fi.ValueOf(ebs.Throughput))),
			}
		}, "spec.rootVolume")
	}
	// With no disk marked as the root, any of them may be it.
	if len(volumes) > 0 && len(volumes) < len(disks) {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.Volumes = volumes }, "spec.volumes")
	}
}
