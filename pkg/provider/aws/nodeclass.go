package aws

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	ssmPrefix = "ssm:"
	// patchedSpec is where a finding points when a patch wrote the field.
	patchedSpec = "metadata.annotations[" + api.NodeClassAnnotation + "].spec"
)

// nodeClassValues are the values of the template ec2nodeclass.
type nodeClassValues struct {
	Name               string
	Images             []awsv1.AMISelectorTerm
	Subnets            []awsv1.SubnetSelectorTerm
	SecurityGroups     []awsv1.SecurityGroupSelectorTerm
	InstanceProfile    string
	PublicIP           bool
	Disks              []disk
	Tags               map[string]string
	Kubelet            *provider.Kubelet
	Metadata           *awsv1.MetadataOptions
	DetailedMonitoring bool
	UserData           string
}

// NodeClass implements provider.Provider.
func (Provider) NodeClass(g *provider.Group) (*provider.NodeClass, error) {
	ig, model := g.InstanceGroup, g.Model()
	subnets, err := model.GatherSubnets(ig)
	if err != nil {
		return nil, err
	}
	profile, err := model.LinkToIAMInstanceProfile(ig)
	if err != nil {
		return nil, err
	}
	values := nodeClassValues{
		Name:               ig.Name,
		Images:             imageTerms(g),
		Subnets:            subnetTerms(g.Cluster, subnets),
		SecurityGroups:     securityGroupTerms(g),
		InstanceProfile:    *profile.Name,
		PublicIP:           publicIP(g, subnets[0]),
		Kubelet:            kubelet(g),
		Metadata:           metadataOptions(g, subnets),
		DetailedMonitoring: fi.ValueOf(ig.Spec.DetailedInstanceMonitoring) && !g.IgnoresForCompatibility("spec.detailedInstanceMonitoring"),
	}
	if values.Disks, err = disks(g); err != nil {
		return nil, err
	}
	if values.Tags, err = tags(g); err != nil {
		return nil, err
	}
	parts := furtherUserData(g)
	if values.UserData, err = userData(g, g.Script, parts); err != nil {
		return nil, err
	}
	if g.Compatible {
		// Stock's template loses the last line break, and the user data is hashed.
		values.UserData = strings.TrimSuffix(values.UserData, "\n")
	}
	class := &provider.NodeClass{Requirements: append(tenancy(g), withoutXen(g)...), CapacityTypes: capacityTypes(g)}
	class.Prioritized = fi.ValueOf(fi.ValueOf(g.InstanceGroup.Spec.MixedInstancesPolicy).OnDemandAllocationStrategy) == "prioritized"
	if class.Object, err = addon.Object("ec2nodeclass", values); err != nil {
		return nil, err
	}
	g.Patch(class.Object)
	markKubeletDisk(g, class.Object)
	return class, followPatches(g, class, values.InstanceProfile, parts)
}

// followPatches supplies what a patched field needs beyond YAML.
func followPatches(g *provider.Group, class *provider.NodeClass, profile string, parts []kops.UserData) error {
	object := class.Object.Object
	class.Reserved = len(fieldpath.List(object, "spec.capacityReservationSelectorTerms")) > 0
	if fieldpath.Text(object, "spec.role") != "" {
		g.Report.Error(patchedSpec+".role", "Karpenter's controller may not create the instance profile that a role needs",
			"Name an instance profile in spec.iam.profile")
	}
	if patched := fieldpath.Text(object, "spec.instanceProfile"); patched != "" && patched != profile {
		g.Report.Error(patchedSpec+".instanceProfile", "kops-controller would not know the profile's role, so the nodes would never join", "Name the profile's ARN in spec.iam.profile")
	}
	if len(fieldpath.List(object, "spec.networkInterfaces")) > 1 && fieldpath.Get(object, "spec.associatePublicIPAddress") == true {
		g.Report.Error("spec.associatePublicIp", "EC2 gives no public address to an instance with several network interfaces, and would refuse each launch", "Set associatePublicIp: false")
	}
	if fieldpath.Text(object, "spec.amiFamily") != awsv1.AMIFamilyCustom {
		g.Report.Error(patchedSpec+".amiFamily", "any family but Custom boots the node for EKS, and it would not join",
			"Remove amiFamily from the patch")
	}
	if fieldpath.Text(object, "spec.instanceStorePolicy") != string(awsv1.InstanceStorePolicyRAID0) {
		return nil
	}
	data, err := userData(g, useInstanceStore(g, class), parts)
	if err != nil {
		return err
	}
	return unstructured.SetNestedField(object, data, "spec", "userData")
}

func imageTerms(g *provider.Group) []awsv1.AMISelectorTerm {
	var terms []awsv1.AMISelectorTerm
	for _, image := range g.Images {
		owner, name, hasOwner := strings.Cut(image.Name, "/")
		var term awsv1.AMISelectorTerm
		switch {
		case !g.FollowImage || imageID.MatchString(image.Name):
			term.ID = image.ID
		case strings.HasPrefix(image.Name, ssmPrefix):
			term.SSMParameter = strings.TrimPrefix(image.Name, ssmPrefix)
		case hasOwner:
			term.Owner, term.Name = awsup.ResolveImageOwnerAlias(owner), name
		default:
			term.Owner, term.Name = "self", image.Name
		}
		terms = append(terms, term)
	}
	return terms
}

// SubnetTags are the tags by which a NodeClass selects a subnet that kOps creates.
func SubnetTags(cluster *kops.Cluster, subnet string) map[string]string {
	return ownedTags(cluster, subnet+"."+cluster.Name)
}

func ownedTags(cluster *kops.Cluster, name string) map[string]string {
	return map[string]string{awsup.TagClusterName: cluster.Name, "Name": name}
}

// subnetTerms selects an existing subnet by its ID, since kOps does not put the cluster's tags on those.
func subnetTerms(cluster *kops.Cluster, subnets []*kops.ClusterSubnetSpec) []awsv1.SubnetSelectorTerm {
	var terms []awsv1.SubnetSelectorTerm
	for _, subnet := range subnets {
		term := awsv1.SubnetSelectorTerm{ID: subnet.ID}
		if subnet.ID == "" {
			term.Tags = SubnetTags(cluster, subnet.Name)
		}
		terms = append(terms, term)
	}
	return terms
}

func securityGroupTerms(g *provider.Group) []awsv1.SecurityGroupSelectorTerm {
	spec := &g.InstanceGroup.Spec
	terms := []awsv1.SecurityGroupSelectorTerm{{ID: fi.ValueOf(spec.SecurityGroupOverride)}}
	if spec.SecurityGroupOverride == nil {
		terms[0].Tags = ownedTags(g.Cluster, g.Model().SecurityGroupName(spec.Role))
	}
	for _, id := range spec.AdditionalSecurityGroups {
		terms = append(terms, awsv1.SecurityGroupSelectorTerm{ID: id})
	}
	return terms
}

// publicIP follows the launch template: the subnets' type decides, and the field can only take the address away.
func publicIP(g *provider.Group, subnet *kops.ClusterSubnetSpec) bool {
	wanted := g.InstanceGroup.Spec.AssociatePublicIP
	if subnet.Type == kops.SubnetTypePublic || subnet.Type == kops.SubnetTypeUtility {
		return wanted == nil || *wanted
	}
	if fi.ValueOf(wanted) {
		g.Report.Warning("spec.associatePublicIp", "nodes in a private subnet get no public address", "Remove the field, or use public subnets")
	}
	return false
}

func metadataOptions(g *provider.Group, subnets []*kops.ClusterSubnetSpec) *awsv1.MetadataOptions {
	wanted := fi.ValueOf(g.InstanceGroup.Spec.InstanceMetadata)
	options := &awsv1.MetadataOptions{
		HTTPEndpoint: new("enabled"), HTTPProtocolIPv6: new("disabled"), HTTPPutResponseHopLimit: new(int64(1)), HTTPTokens: new("required"),
	}
	if hops := wanted.HTTPPutResponseHopLimit; hops != nil && *hops != 1 && !g.IgnoresForCompatibility("spec.instanceMetadata.httpPutResponseHopLimit") {
		options.HTTPPutResponseHopLimit = hops
	}
	if tokens := wanted.HTTPTokens; tokens != nil && *tokens != "required" && !g.IgnoresForCompatibility("spec.instanceMetadata.httpTokens") {
		options.HTTPTokens = tokens
	}
	for _, subnet := range subnets {
		if subnet.IPv6CIDR == "" {
			continue
		}
		if !g.Compatible {
			options.HTTPProtocolIPv6 = new("enabled")
		}
		if !g.Cluster.Spec.IsIPv6Only() {
			g.Report.Note("spec.subnets", "Karpenter asks for no IPv6 address in an IPv4 cluster, so a node gets one only where its subnet assigns it", "")
		}
	}
	return options
}

func tags(g *provider.Group) (map[string]string, error) {
	tags, err := g.Model().CloudTagsForInstanceGroup(g.InstanceGroup)
	if err != nil {
		return nil, err
	}
	reserved := []string{awsv1.EKSClusterNameTagKey, awsv1.NodePoolTagKey, awsv1.NodeClaimTagKey, awsv1.NodeClassTagKey}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		report, field, written := g.CloudLabel(key)
		switch {
		case key == "" || slices.Contains(reserved, key) || strings.HasPrefix(key, "kubernetes.io/cluster"):
			delete(tags, key)
			if written {
				report.Warning(field, "Karpenter reserves this tag, so its instances do not get your value", "Use another key")
			}
		case key == awsup.TagClusterName && tags[key] != g.Cluster.Name:
			report.Error(field, "Karpenter's controller may launch only instances that carry the cluster's name in this tag", "Remove the label")
		}
	}
	return tags, nil
}

// kubelet settles maxPods, which under ENI networking depends on the instance type.
func kubelet(g *provider.Group) *provider.Kubelet {
	if g.Compatible {
		spec := g.InstanceGroup.Spec.Kubelet
		if spec.MaxPods == nil && len(spec.KubeReserved)+len(spec.SystemReserved) == 0 {
			return nil
		}
		return &provider.Kubelet{MaxPods: spec.MaxPods, KubeReserved: spec.KubeReserved, SystemReserved: spec.SystemReserved}
	}
	figures := g.Kubelet
	if !g.AddressesBoundPods() {
		figures.MaxPods = cmp.Or(figures.MaxPods, new(provider.DefaultMaxPods))
	}
	if figures.MaxPods != nil {
		checkPodAddresses(g, *figures.MaxPods)
		return &figures
	}
	// nodeup takes the lower of 110 and the type's addresses. Left alone, Karpenter takes the addresses.
	var fewer, more bool
	for _, machine := range g.MachineTypes {
		fewer = fewer || machine.PodAddresses < provider.DefaultMaxPods
		more = more || machine.PodAddresses > provider.DefaultMaxPods
	}
	switch {
	case more && !fewer:
		figures.MaxPods = new(provider.DefaultMaxPods)
	case more || len(g.MachineTypes) == 0:
		g.Report.Note("spec.kubelet.maxPods",
			fmt.Sprintf("a node takes at most %d pods, while Karpenter plans for as many as a large type has addresses", provider.DefaultMaxPods),
			"If nodes are to be filled with small pods, give the large types a group of their own")
	}
	return &figures
}

// checkPodAddresses reports the types that cannot give an address to as many pods as the kubelet admits.
func checkPodAddresses(g *provider.Group, maxPods int32) {
	if !g.AddressesBoundPods() || needsPrefixes(g) {
		return
	}
	var short []string
	for _, name := range slices.Sorted(maps.Keys(g.MachineTypes)) {
		if addresses := describeType(name).Pods; addresses < maxPods {
			short = append(short, fmt.Sprintf("%s has addresses for %d", name, addresses))
		}
	}
	if len(short) > 0 {
		g.Report.Warning("spec.kubelet.maxPods",
			fmt.Sprintf("a node is filled with up to %d pods, and %s. The others would never start", maxPods, strings.Join(short, ", ")),
			"Remove the field, lower it, or turn on the CNI's prefix delegation")
	}
}
