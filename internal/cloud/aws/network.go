package aws

import (
	"cmp"
	"path"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

// selects reports whether the tags of a selector term, whose values may hold wildcards, match a resource's.
func selects(term, tags map[string]string) bool {
	for key, pattern := range term {
		value, tagged := tags[key]
		if matches, _ := path.Match(pattern, value); !tagged || !matches && pattern != "*" && pattern != value {
			return false
		}
	}
	return len(term) > 0
}

func public(subnet kops.ClusterSubnetSpec) bool {
	return subnet.Type == kops.SubnetTypePublic || subnet.Type == kops.SubnetTypeUtility
}

// isPublic reports whether a launch template of kOps's gives a public address. The first subnet decides.
func isPublic(cluster *kops.Cluster, names []string) bool {
	for _, subnet := range cluster.Spec.Networking.Subnets {
		if len(names) > 0 && subnet.Name == names[0] || len(names) == 0 && subnet.Type != kops.SubnetTypeUtility {
			return public(subnet)
		}
	}
	return false
}

// subnetTags returns the tags that kOps puts on a subnet.
func subnetTags(in *draft.Inputs, subnet kops.ClusterSubnetSpec) map[string]string {
	networking, shared := &in.Cluster.Spec.Networking, subnet.ID != ""
	// Only a stand-in's names are the user's.
	if !*cmp.Or(networking.TagSubnets, new(true)) || !in.HasCluster {
		if shared {
			return nil
		}
		return aws.SubnetTags(in.Cluster, subnet.Name)
	}
	tags := modelOf(in.Cluster).CloudTags(subnet.Name+"."+in.Cluster.Name, shared)
	tags["SubnetType"] = string(subnet.Type)
	// Internal load balancers go to dual-stack subnets, else to private ones, else to public ones.
	preferred := slices.ContainsFunc(networking.Subnets, func(other kops.ClusterSubnetSpec) bool {
		return public(subnet) && !public(other) || subnet.Type == kops.SubnetTypePrivate && other.Type == kops.SubnetTypeDualStack && other.Zone == subnet.Zone
	})
	if public(subnet) {
		tags[awsup.TagNameSubnetPublicELB] = "1"
	}
	if !preferred {
		tags[awsup.TagNameSubnetInternalELB] = "1"
	}
	return tags
}

// inferSubnets returns the subnets that the selector matched, or nil if the Cluster cannot tell. Then a patch holds the selector.
func inferSubnets(i *draft.Import, terms []awsv1.SubnetSelectorTerm) []kops.ClusterSubnetSpec {
	field, all := i.Table.Path("subnets"), i.Cluster.Spec.Networking.Subnets
	matches := func(term awsv1.SubnetSelectorTerm, subnet kops.ClusterSubnetSpec) bool {
		// Stock kOps selects by a tag that it puts on each of a group's subnets.
		for _, g := range i.Groups {
			if term.Tags["kops.k8s.io/instance-group/"+g.Name] != "" && len(term.Tags) <= 2 {
				return slices.Contains(g.Spec.Subnets, subnet.Name) || len(g.Spec.Subnets) == 0 && subnet.Type != kops.SubnetTypeUtility
			}
		}
		return term.ID != "" && term.ID == subnet.ID || selects(term.Tags, subnetTags(i.Inputs, subnet)) && (i.HasCluster || term.Tags["Name"] != "")
	}
	var matched, inZones []kops.ClusterSubnetSpec
	for _, term := range terms {
		if !slices.ContainsFunc(all, func(subnet kops.ClusterSubnetSpec) bool { return matches(term, subnet) }) {
			// kOps's default for the field must be of one type too.
			usable := slices.DeleteFunc(slices.Clone(all), func(subnet kops.ClusterSubnetSpec) bool { return subnet.Type == kops.SubnetTypeUtility })
			if names, others := ofOneType(usable); len(others) > 0 {
				i.Base.Spec.Subnets = names
			} else {
				i.Base.Spec.Subnets = nil
			}
			i.ReportClass(finding.Note, field, "the Cluster does not say which of its subnets this selects, so a patch keeps the selector",
				"Name the subnets in the new group's spec.subnets, and remove that part of the patch")
			return nil
		}
		for _, subnet := range all {
			if matches(term, subnet) && !slices.ContainsFunc(matched, func(other kops.ClusterSubnetSpec) bool { return other.Name == subnet.Name }) {
				matched = append(matched, subnet)
				if i.TypedPool.Allows(corev1.LabelTopologyZone, subnet.Zone) {
					inZones = append(inZones, subnet)
				}
			}
		}
	}
	if len(matched) == 0 {
		return nil
	}
	if i.HasCluster && len(inZones) > 0 {
		matched = inZones
		i.Forget(provider.RequirementPath(corev1.LabelTopologyZone))
	}
	names, others := ofOneType(matched)
	var rest []any
	for _, subnet := range others {
		term := map[string]any{"id": subnet.ID}
		if subnet.ID == "" {
			term = map[string]any{}
			for key, value := range aws.SubnetTags(i.Cluster, subnet.Name) {
				draft.Set(term, value, "tags", key)
			}
		}
		rest = append(rest, term)
	}
	i.Base.Spec.Subnets = slices.DeleteFunc(names, func(name string) bool { return !i.HasCluster && name == draft.StandIn })
	i.Extend(field, rest)
	return matched
}

// ofOneType names the subnets that one group can have, the private ones if there are any, and returns the others.
func ofOneType(subnets []kops.ClusterSubnetSpec) (names []string, others []kops.ClusterSubnetSpec) {
	chosen := max(slices.IndexFunc(subnets, func(subnet kops.ClusterSubnetSpec) bool { return !public(subnet) }), 0)
	for _, subnet := range subnets {
		if subnet.Type == subnets[chosen].Type {
			names = append(names, subnet.Name)
		} else {
			others = append(others, subnet)
		}
	}
	return names, others
}

// inferPublicIP keeps the choice of a public address where it was: with the class, or else with the subnet.
func inferPublicIP(i *draft.Import, wanted *bool, subnets []kops.ClusterSubnetSpec) {
	field := i.Table.Path("associatePublicIp")
	private := i.HasCluster && len(subnets) > 0 && !slices.ContainsFunc(subnets, public)
	switch i.Base.Spec.AssociatePublicIP = nil; {
	case private && !fi.ValueOf(wanted):
	case wanted == nil:
		i.Unset = append(i.Unset, field)
	case !*wanted:
		i.Base.Spec.AssociatePublicIP = wanted
	default:
		draft.Set(i.Class.Object, true, fieldpath.Split(field)...)
	}
}

func inferSecurityGroups(i *draft.Import, terms []awsv1.SecurityGroupSelectorTerm) {
	field, model, base := i.Table.Path("additionalSecurityGroups"), modelOf(i.Cluster), &i.Base.Spec
	if len(terms) == 0 {
		return
	}
	name := model.SecurityGroupName(kops.InstanceGroupRoleNode)
	var ids []string
	var rest []any
	var own bool
	for n, term := range terms {
		switch {
		case term.ID != "":
			ids = append(ids, term.ID)
		case term.Name == name && len(term.Tags) == 0 || term.Tags["Name"] == name && selects(term.Tags, model.CloudTags(name, false)):
			own = true
		default:
			rest = append(rest, fieldpath.List(i.Class.Object, field)[n])
		}
	}
	// kOps adds its rules to the group that securityGroupOverride names, so that must be one that it manages already.
	override := slices.IndexFunc(ids, func(id string) bool {
		return i.Rendered() || slices.ContainsFunc(i.Groups, func(g *kops.InstanceGroup) bool {
			return g.Spec.Role.HasNode() && fi.ValueOf(g.Spec.SecurityGroupOverride) == id
		})
	})
	base.SecurityGroupOverride, base.AdditionalSecurityGroups = nil, nil
	switch {
	case own:
	case override >= 0:
		base.SecurityGroupOverride = new(ids[override])
		ids = slices.Delete(ids, override, override+1)
	default:
		return
	}
	base.AdditionalSecurityGroups = ids
	i.Extend(field, rest)
}
