package lab

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/node"
)

// The root device of the lab's images, and its size unless a launch asks for more.
const (
	awsRootDevice = "/dev/sda1"
	awsImageGiB   = 8
)

func (a *AWS) inspect(ctx context.Context, m machine) (launch, error) {
	instance, listed := a.instances[m.name]
	if !listed {
		return launch{}, fmt.Errorf("the instance %s has gone", m.name)
	}
	disks, err := a.disks(ctx, m.name)
	if err != nil {
		return launch{}, err
	}
	network := a.types[instance.InstanceType].NetworkInfo
	found := launch{image: aws.ToString(instance.ImageId), hardware: node.Machine{
		CPUs: m.cpus, MemoryMiB: m.memoryMiB, HiddenMemory: node.HiddenOnAWS,
		Interfaces: int64(aws.ToInt32(network.MaximumNetworkInterfaces)), AddressesPerInterface: int64(aws.ToInt32(network.Ipv4AddressesPerInterface)),
		RootDiskGiB: max(disks[awsRootDevice], awsImageGiB), DisksGiB: disks,
	}}
	interfaces, err := a.EC2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{Filters: []ec2types.Filter{
		filter("vpc-id", aws.ToString(instance.VpcId)), filter("interface-type", string(ec2types.NetworkInterfaceTypeNetworkLoadBalancer)),
	}})
	if err != nil {
		return launch{}, err
	}
	for _, i := range interfaces.NetworkInterfaces {
		found.apiAddresses = append(found.apiAddresses, *i.PrivateIpAddress)
	}
	return found, nil
}

// disks returns the GiB of an instance's volumes by device.
func (a *AWS) disks(ctx context.Context, instanceID string) (map[string]int64, error) {
	sizes := map[string]int64{}
	if template := a.LaunchTemplate(instanceID); template != nil {
		for _, mapping := range template.BlockDeviceMappings {
			if mapping.Ebs != nil {
				sizes[aws.ToString(mapping.DeviceName)] = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
			}
		}
		return sizes, nil
	}
	volumes, err := a.EC2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{Filters: []ec2types.Filter{filter("attachment.instance-id", instanceID)}})
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes.Volumes {
		for _, attachment := range volume.Attachments {
			// moto may attach a small root volume of its own beside the template's.
			device := aws.ToString(attachment.Device)
			sizes[device] = max(sizes[device], int64(aws.ToInt32(volume.Size)))
		}
	}
	return sizes, nil
}
