package lab

import (
	"context"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
)

// SetAPIAddress gives each network load balancer this one address, in place of one in each of its subnets.
// kOps puts an IPv4 address into scripts only if it lies in the cluster's network. An empty address undoes the choice.
func (a *AWS) SetAPIAddress(address string) {
	a.turn.Lock()
	defer a.turn.Unlock()
	a.apiAddress = address
}

// balancerInterface is a network load balancer's interface, as EC2 describes one.
type balancerInterface struct {
	ID          string `xml:"networkInterfaceId"`
	Type        string `xml:"interfaceType"`
	Description string `xml:"description"`
	VPC         string `xml:"vpcId"`
	Subnet      string `xml:"subnetId"`
	Address     string `xml:"privateIpAddress"`
}

// filterValue returns the first value of a call's filter, or "".
func filterValue(params url.Values, name string) string {
	for key := range params {
		if prefix, ok := strings.CutSuffix(key, ".Name"); ok && strings.HasPrefix(key, "Filter.") && params.Get(key) == name {
			return params.Get(prefix + ".Value.1")
		}
	}
	return ""
}

// describeBalancerInterfaces answers in place of moto, whose load balancers have no interfaces.
func (a *AWS) describeBalancerInterfaces(ctx context.Context, vpc string) (answer, error) {
	balancers, err := elb.NewFromConfig(a.directConfig).DescribeLoadBalancers(ctx, nil)
	if err != nil {
		return answer{}, err
	}
	var response struct {
		XMLName    xml.Name            `xml:"DescribeNetworkInterfacesResponse"`
		Interfaces []balancerInterface `xml:"networkInterfaceSet>item"`
	}
	for _, balancer := range balancers.LoadBalancers {
		if balancer.Type == elbtypes.LoadBalancerTypeEnumNetwork && (vpc == "" || vpc == aws.ToString(balancer.VpcId)) {
			interfaces, err := a.interfacesOf(ctx, balancer)
			if err != nil {
				return answer{}, err
			}
			response.Interfaces = append(response.Interfaces, interfaces...)
		}
	}
	body, err := xml.Marshal(response)
	return answer{status: http.StatusOK, body: body}, err
}

func (a *AWS) interfacesOf(ctx context.Context, balancer elbtypes.LoadBalancer) ([]balancerInterface, error) {
	var ids []string
	for _, zone := range balancer.AvailabilityZones {
		ids = append(ids, *zone.SubnetId)
	}
	subnets, err := a.direct.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: []ec2types.Filter{filter("subnet-id", ids...)}})
	if err != nil {
		return nil, err
	}
	var interfaces []balancerInterface
	for _, subnet := range subnets.Subnets {
		network, err := netip.ParsePrefix(aws.ToString(subnet.CidrBlock))
		if err != nil {
			return nil, err
		}
		found := balancerInterface{
			ID: strings.Replace(*subnet.SubnetId, "subnet", "eni", 1), Type: string(ec2types.NetworkInterfaceTypeNetworkLoadBalancer),
			Description: fmt.Sprintf("ELB net/%s/%s", *balancer.LoadBalancerName, path.Base(*balancer.LoadBalancerArn)),
			VPC:         *subnet.VpcId, Subnet: *subnet.SubnetId,
			// AWS reserves the first four addresses of a subnet.
			Address: network.Addr().Next().Next().Next().Next().String(),
		}
		if a.apiAddress != "" {
			found.Address = a.apiAddress
			return []balancerInterface{found}, nil
		}
		interfaces = append(interfaces, found)
	}
	return interfaces, nil
}
