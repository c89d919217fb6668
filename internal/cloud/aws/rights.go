package aws

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/components/addonmanifests/karpenter"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/pkg/util/stringorset"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// karpenterRole is kOps's IAM role for Karpenter on AWS, with the rights that the NodeClasses need on top.
// kOps derives the rights from the groups, so it misses the keys of further volumes and all that patches bring.
type karpenterRole struct {
	iam.Subject
	ownKeys, ownProfiles, placementGroups bool
}

func (Driver) GrantKarpenter(g *cloud.Graph, classes []*unstructured.Unstructured) {
	role := karpenterRole{}
	for _, class := range classes {
		role.ownKeys = role.ownKeys || slices.ContainsFunc(fieldpath.List(class.Object, disksPath), func(disk any) bool { return fieldpath.Text(disk, "ebs.kmsKeyID") != "" })
		role.ownProfiles = role.ownProfiles || profileOf(class) != g.Model.IAMName(kops.InstanceGroupRoleNode)
		role.placementGroups = role.placementGroups || fieldpath.Get(class.Object, "spec.placementGroupSelector") != nil
	}
	for _, task := range g.Tasks {
		policy, ok := task.(*awstasks.IAMRolePolicy)
		if !ok {
			continue
		}
		if document, ok := policy.PolicyDocument.(*iam.PolicyResource); ok {
			if role.Subject, ok = document.Builder.Role.(*karpenter.ServiceAccount); ok {
				document.Builder.Role = role
			}
		}
	}
}

// BuildAWSPolicy implements iam.Subject.
func (r karpenterRole) BuildAWSPolicy(b *iam.PolicyBuilder) (*iam.Policy, error) {
	// kOps grants the first two for a group that looks like this.
	needy := &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{Manager: kops.InstanceManagerKarpenter, Role: kops.InstanceGroupRoleNode}}
	if r.ownKeys {
		needy.Spec.RootVolume = &kops.InstanceRootVolumeSpec{Encryption: new(true), EncryptionKey: new("any")}
	}
	if r.ownProfiles {
		needy.Spec.IAM = &kops.IAMProfileSpec{Profile: new("any")}
	}
	builder := *b
	builder.AllInstanceGroups = append(slices.Clone(b.AllInstanceGroups), needy)
	policy, err := r.Subject.BuildAWSPolicy(&builder)
	if err != nil || !r.placementGroups {
		return policy, err
	}
	policy.Statement = append(policy.Statement, &iam.Statement{
		Effect:   iam.StatementEffectAllow,
		Action:   stringorset.Of("ec2:CreateFleet", "ec2:RunInstances"),
		Resource: stringorset.String(fmt.Sprintf("arn:%s:ec2:*:*:placement-group/*", b.Partition)),
	})
	return policy, nil
}
