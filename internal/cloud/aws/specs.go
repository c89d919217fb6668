package aws

import (
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// SpecTraits implements cloud.Specs.
func (Driver) SpecTraits() cloud.SpecTraits {
	return cloud.SpecTraits{
		SSHKeyOptional: true,
		Placeholder:    cloud.Placeholder{Image: "ami-00000000000000000", MachineType: "m5.large"},
	}
}

// CheckMachineType implements cloud.Specs.
func (Driver) CheckMachineType(c fi.Cloud, machineType string) error {
	client, err := clientOf(c)
	if err == nil {
		_, err = client.DescribeInstanceType(machineType)
	}
	return err
}
