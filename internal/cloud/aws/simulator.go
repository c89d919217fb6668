package aws

import (
	"net/netip"
	"regexp"
	_ "unsafe" // For go:linkname.

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

type Simulator struct{}

func (Simulator) ID() kops.CloudProviderID { return kops.CloudProviderAWS }

func (Simulator) Bucket(cluster *kops.Cluster) (scheme, region string) {
	region, _ = awsup.FindRegion(cluster) // NewCloud reports the error.
	return "s3", region
}

func (s Simulator) CompleteNetwork(w cloud.World) {
	networking := &w.Spec().Spec.Networking
	if networking.NetworkID != "" && networking.NetworkCIDR == "" {
		networking.NetworkCIDR = "172.20.0.0/16"
		for _, subnet := range networking.Subnets {
			if prefix, err := netip.ParsePrefix(subnet.CIDR); err == nil {
				networking.NetworkCIDR = netip.PrefixFrom(prefix.Addr(), min(16, prefix.Bits())).Masked().String()
				break
			}
		}
		w.StandIn("the range of %s, %s", networking.NetworkID, networking.NetworkCIDR)
	}
	for i := range networking.Subnets {
		subnet := &networking.Subnets[i]
		if _, region := s.Bucket(w.Spec()); subnet.ID != "" && subnet.Zone == "" && region != "" {
			subnet.Zone = region + "a"
			w.StandIn("the zone of %s, %s", subnet.ID, subnet.Zone)
		}
	}
}

var (
	// armType matches Graviton's families, such as m6g, c7gn and a1.
	armType = regexp.MustCompile(`^([a-z]+\d+g[a-z]*|a1)\.`)
	gpuType = regexp.MustCompile(`^(g|gr|p)\d[a-z0-9-]*\.`)
)

func (Simulator) TypeArchitecture(machineType string) string {
	if armType.MatchString(machineType) {
		return "arm64"
	}
	return "amd64"
}

// kOps remembers instance types for the life of the process, and has no call to forget them. TestStandInsDoNotOutliveTheWorld guards the name.
//
//go:linkname machineTypes k8s.io/kops/upup/pkg/fi/cloudup/awsup.machineTypeInfo
var machineTypes map[ec2types.InstanceType]*awsup.AWSMachineTypeInfo

func (Simulator) Forget() { machineTypes = nil }
