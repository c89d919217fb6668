package aws

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// classView is the part of an EC2NodeClass that a group has fields for.
type classView struct {
	AMIs               []awsv1.AMISelectorTerm           `json:"amiSelectorTerms"`
	AMIFamily          string                            `json:"amiFamily"`
	Subnets            []awsv1.SubnetSelectorTerm        `json:"subnetSelectorTerms"`
	SecurityGroups     []awsv1.SecurityGroupSelectorTerm `json:"securityGroupSelectorTerms"`
	Role               string                            `json:"role"`
	InstanceProfile    string                            `json:"instanceProfile"`
	PublicIP           *bool                             `json:"associatePublicIPAddress"`
	DetailedMonitoring bool                              `json:"detailedMonitoring"`
	Metadata           awsv1.MetadataOptions             `json:"metadataOptions"`
	Tags               map[string]string                 `json:"tags"`
	UserData           string                            `json:"userData"`
	Disks              []diskView                        `json:"blockDeviceMappings"`
}

// kopsTag matches the tags that kOps derives from a group.
var kopsTag = regexp.MustCompile(`^(KubernetesCluster$|k8s\.io/role/|k8s\.io/cluster-autoscaler/node-template/(label|taint)/|kops\.k8s\.io/instancegroup$|aws-node-termination-handler/)`)

func infer(i *draft.Import) {
	var class struct {
		Spec classView `json:"spec"`
	}
	if !i.DecodeClass(&class) {
		return
	}
	spec, base := &class.Spec, &i.Base.Spec
	if launchTemplate(i.Pair) != "" {
		// The group made the template, so its fields were in force.
		spec.PublicIP = new(isPublic(i.Cluster, base.Subnets) && *cmp.Or(base.AssociatePublicIP, new(true)))
	} else {
		base.DetailedInstanceMonitoring, base.InstanceMetadata, base.Tenancy = lo.EmptyableToPtr(spec.DetailedMonitoring), nil, ""
		inferDisks(i, spec, inferAMI(i, spec))
		inferSecurityGroups(i, spec.SecurityGroups)
	}
	inferProfile(i, spec)
	inferPublicIP(i, spec.PublicIP, inferSubnets(i, spec.Subnets))
	if !spec.DetailedMonitoring {
		i.Forget(i.Table.Path("detailedInstanceMonitoring"))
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
	if slices.Equal(i.TypedPool.In(awsv1.LabelInstanceTenancy), []string{"dedicated"}) {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.Tenancy = "dedicated" }, "spec.tenancy")
	}

	i.InferCloudLabels(func(key, value string) bool {
		return kopsTag.MatchString(key) || key == "Name" && strings.HasSuffix(value, "."+i.Cluster.Name)
	})
	// kops-controller copies these tags to a node's labels.
	i.Infer(func(g *kops.InstanceGroup) {
		for key, value := range promisedLabels(spec.Tags) {
			if _, inherited := fi.ValueOf(i.Cluster.Spec.Kubelet).NodeLabels[key]; !inherited {
				draft.SetLabel(g, key, value)
			}
		}
	}, "spec.nodeLabels")
	if launchTemplate(i.Pair) != "" {
		i.Forget("spec.launchTemplate")
	}
}

// inferAMI reports whether the group knows the image that its nodes boot from.
func inferAMI(i *draft.Import, spec *classView) bool {
	field := i.Table.Path("image")
	switch eksImage := len(spec.AMIs) == 0 || spec.AMIs[0].Alias != "" || spec.AMIFamily == "Bottlerocket" || strings.HasPrefix(spec.AMIFamily, "Windows"); {
	case eksImage && i.Base.Spec.Image == "":
		i.ReportClass(finding.Error, field, "the class boots one of EKS's images, on which kOps's bootstrap script does not run",
			fmt.Sprintf("Select an image that kOps supports, or give an InstanceGroup %q that has spec.image", i.Base.Name))
		return true
	case eksImage:
		remedy := ""
		if len(i.TypedPool.Allowed(draft.ArchitectureKey, draft.Architectures...)) > 1 {
			remedy = "The pool could launch both architectures. To keep that, add an image for the other in the setting images"
		}
		i.ReportClass(finding.Warning, field, "the class boots one of EKS's images, so the group's "+i.Base.Spec.Image+" takes its place", remedy)
		i.Forget(field)
		return true
	case spec.AMIFamily != awsv1.AMIFamilyCustom:
		i.ReportClass(finding.Warning, "spec.amiFamily", "it becomes Custom: kOps's bootstrap script boots the nodes, and not EKS's", "Check that kOps supports the image")
	}

	names, follow := make([]string, len(spec.AMIs)), false
	for n, term := range spec.AMIs {
		switch {
		case term.ID != "":
			names[n] = term.ID
		case term.SSMParameter != "":
			names[n] = "ssm:" + term.SSMParameter
		case term.Name == "" || len(term.Tags) > 0:
		case term.Owner != "":
			names[n] = term.Owner + "/" + term.Name
		case !strings.Contains(term.Name, "/"):
			names[n] = term.Name
			i.ReportClass(finding.Note, fmt.Sprintf("%s[%d].name", field, n), "kOps looks for a name that has no owner among your account's images, where Karpenter also looked among Amazon's",
				"If the image is Amazon's, add its owner")
		}
		follow = follow || names[n] != "" && term.ID == ""
	}
	if !i.InferImages(names) {
		i.ReportClass(finding.Note, field, "no field selects an image in this way, so a patch does, and spec.image only tells the architecture",
			"To pin an image, name it in the new group's spec.image, and remove that part of the patch")
		// kOps still wants an image, and has no default without a channel.
		if i.Base.Spec.Image = ""; i.Cluster.Spec.Channel == "none" && len(i.ControlPlane) > 0 {
			i.Base.Spec.Image = i.ControlPlane[0].Spec.Image
		}
		return false
	}
	if follow && !i.Settings(i.Base).FollowImage {
		draft.SetSetting(i.Base, "followImage", true)
	}
	return true
}

func inferProfile(i *draft.Import, spec *classView) {
	own, nodes, profile := fi.ValueOf(i.Base.Spec.IAM).Profile, modelOf(i.Cluster).IAMName(kops.InstanceGroupRoleNode), spec.InstanceProfile
	switch {
	case spec.Role == "":
	case own != nil:
		i.ReportClass(finding.Warning, "spec.role", "the group's instance profile takes its place", "Check that "+*own+" has this role")
	case spec.Role == nodes:
		i.ReportClass(finding.Note, "spec.role", "it becomes the instance profile that kOps made for this role", "")
	default:
		i.ReportClass(finding.Error, "spec.role", "Karpenter's controller may not create the instance profile that a role needs",
			fmt.Sprintf("Name an instanceProfile, or give an InstanceGroup %q that has spec.iam.profile", i.Base.Name))
	}
	i.Forget("spec.role")
	i.Forget(i.Table.Path("iam.profile"))
	switch profile {
	case "":
		return
	case nodes:
		i.Base.Spec.IAM = nil
		return
	}
	for _, g := range i.Groups {
		if arn := fi.ValueOf(g.Spec.IAM).Profile; strings.HasSuffix(fi.ValueOf(arn), "/"+profile) {
			i.Base.Spec.IAM = &kops.IAMProfileSpec{Profile: arn}
			return
		}
	}
	i.Base.Spec.IAM = &kops.IAMProfileSpec{Profile: new("arn:aws:iam:::instance-profile/" + profile)}
	i.ReportClass(finding.Note, i.Table.Path("iam.profile"), "it becomes spec.iam.profile. The class does not say whose account it is in, so the ARN names none: kOps reads only the name", "")
}

// modelOf returns the context in which kOps names and tags a cluster's resources.
func modelOf(cluster *kops.Cluster) *model.KopsModelContext {
	return &model.KopsModelContext{IAMModelContext: iam.IAMModelContext{Cluster: cluster}}
}

// configuredBy finds the group whose launch template or nodeup config the pool's nodes boot with.
func configuredBy(i *draft.Import) *kops.InstanceGroup {
	template := launchTemplate(i.Pair)
	if template == "" {
		return cmp.Or(api.GroupNamed(i.Groups, i.Pool.GetName()), api.GroupNamed(i.Groups, fieldpath.Texts(i.Class.Object, "spec.tags")[kops.NodeLabelInstanceGroup]))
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

const disksPath = "spec.blockDeviceMappings"

type diskView struct {
	DeviceName string `json:"deviceName"`
	RootVolume bool   `json:"rootVolume"`
	EBS        struct {
		awsv1.BlockDevice
		// VolumeSize hides the embedded quantity, which would fail to parse without naming itself.
		VolumeSize any `json:"volumeSize"`
	} `json:"ebs"`
}

// gibibytes rounds up, as Karpenter does. It is 0 for a disk with no size, or a bad one.
func (d diskView) gibibytes() int32 {
	size, ok := d.EBS.VolumeSize.(string)
	quantity, err := resource.ParseQuantity(size)
	if gibibytes := math.Ceil(quantity.AsApproximateFloat64() / (1 << 30)); ok && err == nil && gibibytes > 0 && gibibytes < math.MaxInt32 {
		return int32(gibibytes)
	}
	return 0
}

// rootDisk finds the mapping that the user meant for the system and the pods, or returns -1. Its device is the old image's, which the new one need not share.
func rootDisk(spec *classView) int {
	on := func(devices ...string) int {
		return slices.IndexFunc(spec.Disks, func(d diskView) bool { return slices.Contains(devices, d.DeviceName) })
	}
	usual, marked := []string{"/dev/xvda", "/dev/sda1"}, slices.IndexFunc(spec.Disks, func(d diskView) bool { return d.RootVolume })
	switch {
	case isBottlerocket(spec):
		return on("/dev/xvdb")
	case marked >= 0 && (slices.Contains(usual, spec.Disks[marked].DeviceName) || on(usual...) < 0):
		return marked
	}
	return on(usual...)
}

// isBottlerocket reports whether the class has a small disk for the system on /dev/xvda, and all else on /dev/xvdb.
func isBottlerocket(spec *classView) bool {
	return spec.AMIFamily == "Bottlerocket" || len(spec.AMIs) > 0 && strings.HasPrefix(spec.AMIs[0].Alias, "bottlerocket@")
}

// inferDisks moves the mappings to the group's fields. It leaves them in the group's order, for a patch to add what has no field.
func inferDisks(i *draft.Import, spec *classView, imageKnown bool) {
	root := rootDisk(spec)
	ordered := []any{map[string]any{}}
	var volumes []kops.VolumeSpec
	var others []any
	for n, disk := range spec.Disks {
		path, size, ebs := fmt.Sprintf("%s[%d]", disksPath, n), disk.gibibytes(), disk.EBS
		written, _ := fieldpath.Get(i.Class.Object, path).(map[string]any)
		if size > 0 {
			draft.Set(written, fmt.Sprintf("%dGi", size), "ebs", "volumeSize")
		}
		// The group marks the disk that holds the kubelet's folder.
		if delete(written, "rootVolume"); disk.RootVolume && n != root && !slices.ContainsFunc(i.Base.Spec.VolumeMounts, func(m kops.VolumeMountSpec) bool { return m.Device == disk.DeviceName }) {
			i.ReportClass(finding.Warning, path+".rootVolume", "nothing in the group mounts this disk, so the pods' files go on the root volume",
				"Mount it on /var/lib/kubelet in the new group's spec.volumeMounts")
		}
		switch {
		case n == root:
			if ordered[0] = written; imageKnown {
				delete(written, "deviceName")
			}
			i.Infer(func(g *kops.InstanceGroup) {
				g.Spec.RootVolume = &kops.InstanceRootVolumeSpec{
					Size: lo.EmptyableToPtr(size), Type: ebs.VolumeType, Encryption: ebs.Encrypted, EncryptionKey: ebs.KMSKeyID,
					IOPS: lo.EmptyableToPtr(int32(fi.ValueOf(ebs.IOPS))), Throughput: lo.EmptyableToPtr(int32(fi.ValueOf(ebs.Throughput))),
				}
				if ebs.KMSKeyID != nil && ebs.Encrypted == nil {
					g.Spec.RootVolume.Encryption = new(true)
				}
			}, "spec.rootVolume")
		case isBottlerocket(spec) && disk.DeviceName == "/dev/xvda":
			i.ReportClass(finding.Note, path, "it held Bottlerocket's system, so it is left out. The root volume takes the size of /dev/xvdb", "")
		case size == 0:
			others = append(others, written)
		default:
			ordered, volumes = append(ordered, written), append(volumes, kops.VolumeSpec{
				Device: disk.DeviceName, Size: int64(size), Type: fi.ValueOf(ebs.VolumeType), IOPS: ebs.IOPS, Throughput: ebs.Throughput,
				Encrypted: ebs.Encrypted, Key: ebs.KMSKeyID, DeleteOnTermination: ebs.DeleteOnTermination,
			})
		}
	}
	if len(volumes)+len(others) > 0 {
		i.Base.Spec.Volumes = nil
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.Volumes = volumes }, "spec.volumes")
	}
	draft.Set(i.Class.Object, append(ordered, others...), fieldpath.Split(disksPath)...)
}
