package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// maxFilterValues is EC2's limit on the values of one request's filters.
const maxFilterValues = 200

// CheckReferences finds the security groups that do not exist. Karpenter's selector would skip one, and launch the nodes without it.
func (Driver) CheckReferences(ctx context.Context, c fi.Cloud, _ provider.Catalog, cluster *kops.Cluster, groups []cloud.References) error {
	client, err := clientOf(c)
	if err != nil {
		return err
	}
	ids := sets.New[string]()
	for _, g := range groups {
		ids.Insert(slices.Collect(maps.Values(securityGroupsOf(g.Group)))...)
	}
	vpcs := map[string]string{}
	// A filter, unlike a list of IDs, does not fail as a whole when one is missing.
	for batch := range slices.Chunk(sets.List(ids), maxFilterValues) {
		output, err := client.EC2().DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{Filters: []ec2types.Filter{awsup.NewEC2Filter("group-id", batch...)}})
		if err != nil {
			return fmt.Errorf("looking up the groups' security groups: %w", err)
		}
		for _, found := range output.SecurityGroups {
			vpcs[fi.ValueOf(found.GroupId)] = fi.ValueOf(found.VpcId)
		}
	}
	for _, g := range groups {
		for field, id := range securityGroupsOf(g.Group) {
			switch vpc, exists := vpcs[id]; {
			case !exists:
				g.Report.Error(field, fmt.Sprintf("there is no security group %s in %s, and Karpenter would launch the nodes without it", id, c.Region()), "Correct the ID")
			case cluster.SharedVPC() && vpc != cluster.Spec.Networking.NetworkID:
				g.Report.Error(field, fmt.Sprintf("the security group %s is in %s, and the cluster in %s", id, vpc, cluster.Spec.Networking.NetworkID), "Name one of the cluster's VPC")
			}
		}
	}
	return nil
}

// securityGroupsOf returns the IDs that a group names, by field.
func securityGroupsOf(ig *kops.InstanceGroup) map[string]string {
	ids := map[string]string{}
	if override := ig.Spec.SecurityGroupOverride; override != nil {
		ids["spec.securityGroupOverride"] = *override
	}
	for i, id := range ig.Spec.AdditionalSecurityGroups {
		ids[fmt.Sprintf("spec.additionalSecurityGroups[%d]", i)] = id
	}
	return ids
}
