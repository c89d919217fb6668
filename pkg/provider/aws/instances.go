package aws

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	instanceTagGroup       = "kops.k8s.io/instancegroup"
	instanceTagNodePool    = "karpenter.sh/nodepool"
	instanceTagProvisioner = "karpenter.sh/provisioner-name" // the pool's tag before Karpenter v0.32
	instanceTagNodeClass   = "karpenter.k8s.aws/ec2nodeclass"
	instanceTagAutoscaling = "aws:autoscaling:groupName"
	instanceTagTemplateID  = "aws:ec2launchtemplate:id"

	instancesPerPage = 1000
	templatesPerPage = 200
	// EC2 takes 1,000 IDs, but advises smaller batches, and its rate limit counts instances.
	terminateBatch = 100
)

// InstancesAPI is the part of the EC2 client that NewInstances needs.
type InstancesAPI interface {
	ec2.DescribeInstancesAPIClient
	ec2.DescribeLaunchTemplatesAPIClient
	DescribeInstanceAttribute(context.Context, *ec2.DescribeInstanceAttributeInput, ...func(*ec2.Options)) (*ec2.DescribeInstanceAttributeOutput, error)
	TerminateInstances(context.Context, *ec2.TerminateInstancesInput, ...func(*ec2.Options)) (*ec2.TerminateInstancesOutput, error)
	DeleteLaunchTemplate(context.Context, *ec2.DeleteLaunchTemplateInput, ...func(*ec2.Options)) (*ec2.DeleteLaunchTemplateOutput, error)
}

type ec2Instances struct {
	client  InstancesAPI
	cluster string
}

// NewInstances returns the Karpenter instances of a cluster in the client's region. Retries are left to the client.
func NewInstances(client InstancesAPI, clusterName string) provider.Instances {
	return &ec2Instances{client: client, cluster: clusterName}
}

func (e *ec2Instances) List(ctx context.Context) ([]provider.Instance, error) {
	pages := ec2.NewDescribeInstancesPaginator(e.client, &ec2.DescribeInstancesInput{
		MaxResults: awssdk.Int32(instancesPerPage),
		Filters: []ec2types.Filter{
			// The controller's IAM policy lets it launch nothing without this tag.
			awsup.NewEC2Filter("tag:"+awsup.TagClusterName, e.cluster),
			awsup.NewEC2Filter("tag-key", instanceTagNodePool, instanceTagProvisioner),
			awsup.NewEC2Filter("instance-state-name", "pending", "running", "stopping", "stopped", "shutting-down"),
		},
	})
	var instances []provider.Instance
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing the Karpenter instances of %s: %w", e.cluster, err)
		}
		for _, reservation := range page.Reservations {
			for i := range reservation.Instances {
				// cloudLabels can put Karpenter's tags on an autoscaling group.
				if instance := &reservation.Instances[i]; instanceTag(instance.Tags, instanceTagAutoscaling) == "" {
					instances = append(instances, describeInstance(instance))
				}
			}
		}
	}
	return instances, nil
}

func describeInstance(in *ec2types.Instance) provider.Instance {
	out := provider.Instance{
		ID:          awssdk.ToString(in.InstanceId),
		Group:       instanceTag(in.Tags, instanceTagGroup),
		NodePool:    instanceTag(in.Tags, instanceTagNodePool),
		NodeClass:   instanceTag(in.Tags, instanceTagNodeClass),
		State:       provider.InstancePending,
		MachineType: string(in.InstanceType),
		Spot:        in.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot,
		Image:       awssdk.ToString(in.ImageId),
		PrivateIP:   awssdk.ToString(in.PrivateIpAddress),
		ExternalIP:  awssdk.ToString(in.PublicIpAddress),
		Launched:    awssdk.ToTime(in.LaunchTime),
		// Karpenter never edits a launch template: other user data makes another one.
		BootKey: instanceTag(in.Tags, instanceTagTemplateID),
	}
	if in.Placement != nil {
		out.Zone = awssdk.ToString(in.Placement.AvailabilityZone)
	}
	out.ProviderID = "aws:///" + out.Zone + "/" + out.ID
	if in.State != nil {
		switch in.State.Name {
		case ec2types.InstanceStateNameRunning:
			out.State = provider.InstanceRunning
		case ec2types.InstanceStateNameStopping, ec2types.InstanceStateNameStopped:
			out.State = provider.InstanceStopped
		case ec2types.InstanceStateNameShuttingDown, ec2types.InstanceStateNameTerminated:
			out.State = provider.InstanceTerminating
		case ec2types.InstanceStateNamePending:
		}
	}
	return out
}

func instanceTag(tags []ec2types.Tag, key string) string {
	value, _ := awsup.FindEC2Tag(tags, key)
	return value
}

func (e *ec2Instances) Delete(ctx context.Context, instances []provider.Instance) error {
	var errs []error
	for batch := range slices.Chunk(instances, terminateBatch) {
		errs = append(errs, e.terminate(ctx, batch))
	}
	return errors.Join(errs...)
}

// terminate splits a batch that one instance has spoilt, since EC2 refuses a request as a whole.
func (e *ec2Instances) terminate(ctx context.Context, batch []provider.Instance) error {
	ids := make([]string, len(batch))
	for i, instance := range batch {
		ids[i] = instance.ID
	}
	_, err := e.client.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
	if err == nil {
		return nil
	}
	code := awsup.AWSErrorCode(err)
	gone, protected := code == "InvalidInstanceID.NotFound", code == "OperationNotPermitted"
	switch {
	case len(batch) > 1 && (gone || protected):
		half := len(batch) / 2
		return errors.Join(e.terminate(ctx, batch[:half]), e.terminate(ctx, batch[half:]))
	case gone:
		return nil
	case len(batch) > 1:
		return fmt.Errorf("terminating %s and %d more: %w", ids[0], len(ids)-1, err)
	default:
		return fmt.Errorf("terminating %s: %w", ids[0], err)
	}
}

func (e *ec2Instances) BootScript(ctx context.Context, instance provider.Instance) (string, error) {
	answer, err := e.client.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{
		InstanceId: &instance.ID,
		Attribute:  ec2types.InstanceAttributeNameUserData,
	})
	if err != nil {
		return "", fmt.Errorf("reading the user data of %s: %w", instance.ID, err)
	}
	if answer.UserData == nil {
		return "", nil
	}
	script, err := base64.StdEncoding.DecodeString(awssdk.ToString(answer.UserData.Value))
	if err != nil {
		return "", fmt.Errorf("decoding the user data of %s: %w", instance.ID, err)
	}
	return string(script), nil
}

func (e *ec2Instances) DeleteLaunchTemplates(ctx context.Context, nodeClass string) ([]string, error) {
	ofClass := awsup.NewEC2Filter("tag-key", instanceTagNodeClass)
	if nodeClass != "" {
		ofClass = awsup.NewEC2Filter("tag:"+instanceTagNodeClass, nodeClass)
	}
	pages := ec2.NewDescribeLaunchTemplatesPaginator(e.client, &ec2.DescribeLaunchTemplatesInput{
		MaxResults: awssdk.Int32(templatesPerPage),
		Filters:    []ec2types.Filter{awsup.NewEC2Filter("tag:"+awsup.TagClusterName, e.cluster), ofClass},
	})
	// Deleting between pages could shift the rest past the page token.
	var templates []ec2types.LaunchTemplate
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing the Karpenter launch templates of %s: %w", e.cluster, err)
		}
		templates = append(templates, page.LaunchTemplates...)
	}
	var deleted []string
	var errs []error
	for _, template := range templates {
		name := awssdk.ToString(template.LaunchTemplateName)
		_, err := e.client.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: template.LaunchTemplateId})
		switch code := awsup.AWSErrorCode(err); {
		case err == nil:
			deleted = append(deleted, name)
		case code != "InvalidLaunchTemplateId.NotFound" && code != "InvalidLaunchTemplateName.NotFoundException":
			errs = append(errs, fmt.Errorf("deleting launch template %s: %w", name, err))
		}
	}
	return deleted, errors.Join(errs...)
}
