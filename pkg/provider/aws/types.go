package aws

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

var (
	// familyParts holds the category and the generation, as in m and 7 of m7i-flex, or u and 1 of u-6tb1.
	familyParts = regexp.MustCompile(`^([a-z]+)(?:-\d+tb)?(\d+)`)
	armFamily   = regexp.MustCompile(`^([a-z]+\d+g[a-z]*(-flex)?|a1|p\d+e-gb\d+)$`)
	gpuFamily   = regexp.MustCompile(`^((g|gr|p)\d|dl1$)`)
)

const xen = "xen"

func naming() provider.TypeNaming {
	return provider.TypeNaming{Known: knownTypes, Describe: describeType, CategoryLabel: awsv1.LabelInstanceCategory, SizeLabel: awsv1.LabelInstanceSize}
}

// knownTypes are those of Karpenter's own table, less the Macs, which it does not launch.
func knownTypes() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(instancetype.Limits)), func(name string) bool { return strings.HasPrefix(name, "mac") })
}

func describeType(name string) provider.Type {
	family, size, isType := strings.Cut(name, ".")
	t := provider.Type{Name: name, GPU: gpuFamily.MatchString(family), Labels: map[string]string{
		awsv1.LabelInstanceFamily: family, corev1.LabelArchStable: karpv1.ArchitectureAmd64,
	}}
	if armFamily.MatchString(family) {
		t.Labels[corev1.LabelArchStable] = karpv1.ArchitectureArm64
	}
	if parts := familyParts.FindStringSubmatch(family); parts != nil {
		t.Labels[awsv1.LabelInstanceCategory], t.Labels[awsv1.LabelInstanceGeneration] = parts[1], parts[2]
	}
	if isType {
		t.Labels[corev1.LabelInstanceTypeStable], t.Labels[awsv1.LabelInstanceSize] = name, size
	}
	if !t.GPU {
		for _, key := range []string{awsv1.LabelInstanceGPUCount, awsv1.LabelInstanceGPUName, awsv1.LabelInstanceGPUManufacturer, awsv1.LabelInstanceGPUMemory} {
			t.Labels[key] = ""
		}
	}
	// This is what the large types of most families have.
	t.Pods = 737
	if limits := instancetype.Limits[name]; limits != nil {
		interfaces := int64(limits.Interface)
		if limits.DefaultNetworkCardIndex < len(limits.NetworkCards) {
			interfaces = limits.NetworkCards[limits.DefaultNetworkCardIndex].MaximumNetworkInterfaces
		}
		t.Labels[awsv1.LabelInstanceHypervisor], t.Pods = limits.Hypervisor, int32(interfaces)*int32(limits.IPv4PerInterface-1)+2
	}
	return t
}

// needsPrefixes reports whether pods get their addresses from a prefix that is given to the node.
func needsPrefixes(g *provider.Group) bool {
	var delegated bool
	for _, variable := range fi.ValueOf(g.Cluster.Spec.Networking.AmazonVPC).Env {
		if variable.Name == "ENABLE_PREFIX_DELEGATION" {
			delegated, _ = strconv.ParseBool(variable.Value) // The CNI takes anything else for false.
		}
	}
	return delegated || g.Cluster.Spec.IsIPv6Only()
}

// withoutXen keeps a group from the types that cannot take a prefix. Asking for Nitro would also shut out bare metal, which has no hypervisor.
func withoutXen(g *provider.Group) []corev1.NodeSelectorRequirement {
	if !needsPrefixes(g) {
		return nil
	}
	listed := slices.DeleteFunc(slices.Sorted(maps.Keys(g.MachineTypes)), func(name string) bool {
		return describeType(name).Labels[awsv1.LabelInstanceHypervisor] != xen
	})
	if len(listed) == 0 && len(g.MachineTypes) > 0 {
		return nil
	}
	for _, name := range listed {
		field := "spec.mixedInstancesPolicy.instances"
		if strings.Contains(g.InstanceGroup.Spec.MachineType, name) {
			field = "spec.machineType"
		}
		report := g.Report.Warning
		if len(listed) == len(g.MachineTypes) {
			report = g.Report.Error
		}
		report(field, name+" runs on Xen, so it cannot take the address prefix that this cluster's pods get their addresses from", "Use a Nitro type")
	}
	if g.Compatible {
		return nil
	}
	return []corev1.NodeSelectorRequirement{{Key: awsv1.LabelInstanceHypervisor, Operator: corev1.NodeSelectorOpNotIn, Values: []string{xen}}}
}

// Offers implements provider.Seller. kOps's mock of EC2 lists no offerings.
func (c catalog) Offers(ctx context.Context, names []string) (map[string]provider.Offer, error) {
	client, lists := c.cloud.EC2().(ec2.DescribeInstanceTypeOfferingsAPIClient)
	if !lists {
		return nil, nil
	}
	input := &ec2.DescribeInstanceTypeOfferingsInput{LocationType: ec2types.LocationTypeAvailabilityZone, MaxResults: new(int32(1000))}
	// EC2 takes 200 values in a filter.
	if len(names) > 0 && len(names) <= 200 {
		input.Filters = []ec2types.Filter{{Name: new("instance-type"), Values: names}}
	}
	offers := map[string]provider.Offer{}
	for pages := ec2.NewDescribeInstanceTypeOfferingsPaginator(client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing the zones of instance types: %w", err)
		}
		for _, offering := range page.InstanceTypeOfferings {
			name := string(offering.InstanceType)
			offers[name] = provider.Offer{Zones: append(offers[name].Zones, fi.ValueOf(offering.Location))}
		}
	}
	describe := func(info *ec2types.InstanceTypeInfo) {
		if offer, sold := offers[string(info.InstanceType)]; sold {
			offer.CPUs, offer.MemoryMiB = int64(fi.ValueOf(fi.ValueOf(info.VCpuInfo).DefaultVCpus)), fi.ValueOf(fi.ValueOf(info.MemoryInfo).SizeInMiB)
			offers[string(info.InstanceType)] = offer
		}
	}
	for _, name := range names {
		// kOps remembers the answer, and MachineType reports a failure.
		if info, err := c.cloud.DescribeInstanceType(name); err == nil {
			describe(info)
		}
	}
	if len(names) > 0 {
		return offers, nil
	}
	for pages := ec2.NewDescribeInstanceTypesPaginator(c.cloud.EC2(), &ec2.DescribeInstanceTypesInput{MaxResults: new(int32(100))}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing instance types: %w", err)
		}
		for _, info := range page.InstanceTypes {
			describe(&info)
		}
	}
	return offers, nil
}
