package migrator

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

	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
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

func infer(i *draft.Import) {
	var class struct {
		Spec ec2View `json:"spec"`
	}
	if !i.DecodeClass(&class) {
		return
	}
	spec := &class.Spec
	inferAMI(i, spec)
	inferProfile(i, spec)
	inferSubnets(i, spec.Subnets)
	inferDisks(i, spec.Disks)
	if launchTemplate(i.Pair) != "" {
		i.Forget("launchTemplate")
	}
	if slices.Equal(i.View().In(awsv1.LabelInstanceTenancy), []string{"dedicated"}) {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.Tenancy = "dedicated" }, "spec.tenancy")
	}

	if spec.PublicIP != nil && !*spec.PublicIP {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.AssociatePublicIP = spec.PublicIP }, "spec.associatePublicIp")
	}
	if fi.ValueOf(spec.DetailedMonitoring) {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.DetailedInstanceMonitoring = new(true) }, "spec.detailedInstanceMonitoring")
	}
	var metadata kops.InstanceMetadataOptions
	if fi.ValueOf(spec.Metadata.HTTPPutResponseHopLimit) > 1 {
		metadata.HTTPPutResponseHopLimit = spec.Metadata.HTTPPutResponseHopLimit
	}
	if fi.ValueOf(spec.Metadata.HTTPTokens) == "optional" {
		metadata.HTTPTokens = spec.Metadata.HTTPTokens
	}
	if metadata != (kops.InstanceMetadataOptions{}) {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.InstanceMetadata = &metadata }, "spec.instanceMetadata")
	}
	// securityGroupOverride is never inferred: kOps would add its rules to that group.
	var ids []string
	for _, term := range spec.SecurityGroups {
		if term.ID != "" {
			ids = append(ids, term.ID)
		}
	}
	if len(ids) > 0 && len(ids) < len(spec.SecurityGroups) {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.AdditionalSecurityGroups = ids }, "spec.additionalSecurityGroups")
	}
}

func inferAMI(i *draft.Import, spec *ec2View) {
	const field = "spec.amiSelectorTerms"
	forEKS := spec.AMIFamily != awsv1.AMIFamilyCustom && launchTemplate(i.Pair) == ""
	eksImage := len(spec.AMIs) == 0 || spec.AMIs[0].Alias != "" || spec.AMIFamily == "Bottlerocket" || strings.HasPrefix(spec.AMIFamily, "Windows")
	i.Forget("amiFamily")
	switch {
	case launchTemplate(i.Pair) != "":
		return
	case eksImage && i.Base.Spec.Image == "":
		i.ReportClass(finding.Error, field, "the class boots one of EKS's images, on which kOps's bootstrap script does not run",
			fmt.Sprintf("Select an image that kOps supports, or give an InstanceGroup %q that has spec.image", i.Base.Name))
		return
	case eksImage:
		i.ReportClass(finding.Warning, field, "the class boots one of EKS's images, so the group's "+i.Base.Spec.Image+" takes its place", "")
		i.Forget("amiSelectorTerms")
		return
	case forEKS:
		i.ReportClass(finding.Warning, "spec.amiFamily", "it becomes Custom: kOps's bootstrap script boots the nodes, and not EKS's", "Check that kOps supports the image")
	}

	term, follow := spec.AMIs[0], true
	switch {
	case term.ID != "":
		i.Base.Spec.Image, follow = term.ID, false
	case term.SSMParameter != "":
		i.Base.Spec.Image = "ssm:" + term.SSMParameter
	case term.Name != "" && len(term.Tags) == 0:
		i.Base.Spec.Image = cmp.Or(term.Owner, "amazon") + "/" + term.Name
	default:
		// A group cannot select its image by tags, so the annotation does. kOps still wants one, and has no default without a channel.
		if at := slices.IndexFunc(i.Groups, (*kops.InstanceGroup).IsControlPlane); at >= 0 && i.Cluster.Spec.Channel == "none" {
			i.Base.Spec.Image = cmp.Or(i.Base.Spec.Image, i.Groups[at].Spec.Image)
		}
		return
	}
	if follow && !i.Settings(i.Base).FollowImage {
		draft.SetSetting(i.Base, "followImage", true)
	}
}

func inferProfile(i *draft.Import, spec *ec2View) {
	own := fi.ValueOf(i.Base.Spec.IAM).Profile
	switch {
	case spec.Role == "":
	case own != nil:
		i.ReportClass(finding.Warning, "spec.role", "the group's instance profile takes its place", "Check that "+*own+" has this role")
	case strings.HasPrefix(spec.Role, "nodes."):
		i.ReportClass(finding.Note, "spec.role", "it becomes the instance profile that kOps made for this role", "")
		pools.Set(i.Class.Object, spec.Role, "spec", "instanceProfile")
	default:
		i.ReportClass(finding.Error, "spec.role", "Karpenter's controller may not create the instance profile that a role needs",
			fmt.Sprintf("Name an instanceProfile, or give an InstanceGroup %q that has spec.iam.profile", i.Base.Name))
	}
	i.Forget("role")
	if profile := spec.InstanceProfile; profile != "" && own == nil && !strings.HasPrefix(profile, "nodes.") {
		i.ReportClass(finding.Warning, "spec.instanceProfile", "kOps lets a node join, and Karpenter pass its role, only if a group names the profile",
			"Put its ARN in the new group's spec.iam.profile")
	}
}

func inferSubnets(i *draft.Import, terms []awsv1.SubnetSelectorTerm) {
	// kOps 1.33 and earlier selected by a tag that it put on each of a group's subnets.
	for _, g := range i.Groups {
		if i.Legacy() && len(terms) == 1 && len(terms[0].Tags) <= 2 && terms[0].Tags["kops.k8s.io/instance-group/"+g.Name] != "" {
			i.Forget("subnetSelectorTerms")
			i.Base.Spec.Subnets = g.Spec.Subnets
			return
		}
	}
	var names []string
	for _, term := range terms {
		at := slices.IndexFunc(i.Cluster.Spec.Networking.Subnets, func(s kops.ClusterSubnetSpec) bool {
			return term.ID != "" && term.ID == s.ID || maps.Equal(term.Tags, aws.SubnetTags(i.Cluster, s.Name))
		})
		if at < 0 {
			return
		}
		names = append(names, i.Cluster.Spec.Networking.Subnets[at].Name)
	}
	if len(names) > 0 {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.Subnets = names }, "spec.subnets")
	}
}

func inferDisks(i *draft.Import, disks []diskView) {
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
		i.Infer(func(g *kops.InstanceGroup) {
			g.Spec.RootVolume = &kops.InstanceRootVolumeSpec{
				Size: draft.NonZero(int32(size)), Type: ebs.VolumeType, Encryption: ebs.Encrypted, EncryptionKey: ebs.KMSKeyID,
				IOPS: draft.NonZero(int32(fi.ValueOf(ebs.IOPS))), Throughput: draft.NonZero(int32(fi.ValueOf(ebs.Throughput))),
			}
		}, "spec.rootVolume")
	}
	// With no disk marked as the root, any of them may be it.
	if len(volumes) > 0 && len(volumes) < len(disks) {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.Volumes = volumes }, "spec.volumes")
	}
}

// configuredBy finds the group whose launch template or nodeup config the pool's nodes boot with.
func configuredBy(i *draft.Import) *kops.InstanceGroup {
	template := launchTemplate(i.Pair)
	if template == "" {
		tag, _ := pools.Get(i.Class.Object, "spec", "tags", kops.NodeLabelInstanceGroup).(string)
		return cmp.Or(i.Existing(i.Pool.GetName()), i.Existing(tag))
	}
	// kOps names a template <group>.<cluster>, and both may hold dots.
	var found *kops.InstanceGroup
	for _, g := range i.Groups {
		cluster, ok := strings.CutPrefix(template, g.Name+".")
		if ok && (!i.HasCluster || cluster == i.Cluster.Name) && (found == nil || len(g.Name) > len(found.Name)) {
			found = g
		}
	}
	if found == nil {
		i.ReportClass(finding.Error, "spec.launchTemplate", fmt.Sprintf("Karpenter v1 takes no launch template, and no InstanceGroup says what %q holds", template),
			"Give the group that kOps made it from, or restate the template in the class")
	}
	return found
}
