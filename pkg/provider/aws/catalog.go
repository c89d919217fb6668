package aws

import (
	"context"
	"fmt"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// NewCatalog returns a catalog that asks EC2, by kOps's rules for image names.
func NewCatalog(cloud awsup.AWSCloud) provider.Catalog { return catalog{cloud} }

type catalog struct{ cloud awsup.AWSCloud }

func (c catalog) Image(_ context.Context, name string) (provider.Image, error) {
	image, err := c.cloud.ResolveImage(name)
	if err != nil {
		return provider.Image{}, err
	}
	found := provider.Image{
		ID:           fi.ValueOf(image.ImageId),
		Architecture: awsv1.AWSToKubeArchitectures[string(image.Architecture)],
		RootDevice:   fi.ValueOf(image.RootDeviceName),
	}
	if found.Architecture == "" {
		return found, fmt.Errorf("image %s has the architecture %q, which Karpenter cannot launch", found.ID, image.Architecture)
	}
	if found.RootDevice == "" {
		return found, fmt.Errorf("image %s names no root device", found.ID)
	}
	return found, nil
}

func (c catalog) MachineType(_ context.Context, name string) (provider.MachineType, error) {
	info, err := c.cloud.DescribeInstanceType(name)
	if err != nil {
		return provider.MachineType{}, err
	}
	machine := provider.MachineType{GPU: info.GpuInfo != nil}
	for _, architecture := range fi.ValueOf(info.ProcessorInfo).SupportedArchitectures {
		if known := awsv1.AWSToKubeArchitectures[string(architecture)]; known != "" {
			machine.Architecture = known
		}
	}
	machine.PodAddresses = podAddresses(fi.ValueOf(info.NetworkInfo))
	return machine, nil
}

// podAddresses is the VPC CNI's formula, which nodeup and Karpenter both use.
func podAddresses(network ec2types.NetworkInfo) int32 {
	return fi.ValueOf(network.MaximumNetworkInterfaces)*(fi.ValueOf(network.Ipv4AddressesPerInterface)-1) + 2
}
