package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

var (
	credentialScope = regexp.MustCompile(`Credential=([^/]*)/[^/]*/[^/]*/([^/]*)/`)
	fleetOverride   = regexp.MustCompile(`^(LaunchTemplateConfigs\.\d+\.)(Overrides\.\d+\.)InstanceType$`)
	instanceID      = regexp.MustCompile(`\bi-[0-9a-f]{17}\b`)
)

// call is a request on its way to moto.
type call struct {
	hooks.Request
	http *http.Request
	body []byte
}

type answer struct {
	status int
	header http.Header
	body   []byte
}

func (a *AWS) serve(w http.ResponseWriter, r *http.Request) {
	c, accessKey, err := readCall(r)
	caller, role, limited := strings.Cut(accessKey, roleSeparator)
	var fault *hooks.Fault
	if err == nil && caller == commandKey {
		fault, err = a.Admit(r.Context(), c.Request)
	}
	var denial *answer
	if err == nil && limited {
		denial, err = a.authorize(r.Context(), role, c)
	}
	var reply answer
	switch {
	case err != nil:
	case fault != nil:
		reply = c.refusal(fault.Status, fault.Code, "the test made this request fail")
	case denial != nil:
		reply = *denial
	case c.Action == "ReceiveMessage":
		// A long poll must not keep the others waiting.
		reply, err = a.forward(r.Context(), c)
	default:
		// A request that has reached the cloud takes effect even if its client goes away.
		reply, err = a.answer(context.WithoutCancel(r.Context()), c)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	maps.Copy(w.Header(), reply.header)
	if r.Method != http.MethodHead {
		w.Header().Del("Content-Length")
	}
	w.WriteHeader(reply.status)
	_, _ = w.Write(reply.body) // The client may have gone.
}

func readCall(r *http.Request) (c *call, accessKey string, err error) {
	c = &call{http: r, Request: hooks.Request{Path: r.URL.Path, Params: r.URL.Query()}}
	if c.body, err = io.ReadAll(r.Body); err != nil {
		return nil, "", err
	}
	if scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization")); scope != nil {
		accessKey, c.Service = scope[1], scope[2]
	}
	if c.Service != "s3" && strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		if c.Params, err = url.ParseQuery(string(c.body)); err != nil {
			return nil, "", err
		}
	}
	_, target, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	c.Action = cmp.Or(c.Params.Get("Action"), target, r.Method)
	return c, accessKey, nil
}

// refusal words an error as the call's service does.
func (c *call) refusal(status int, code, message string) answer {
	body := fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
	switch {
	case c.Service == "ec2":
		body = "<Response><Errors>" + body + "</Errors></Response>"
	case c.http.Header.Get("X-Amz-Target") != "":
		body = fmt.Sprintf(`{"__type":%q,"message":%q}`, code, message)
	case c.Service != "s3":
		body = "<ErrorResponse>" + body + "</ErrorResponse>"
	}
	return answer{status: status, body: []byte(body)}
}

// answer asks moto, and mends the calls in which it differs from AWS.
func (a *AWS) answer(ctx context.Context, c *call) (answer, error) {
	a.turn.Lock()
	defer a.turn.Unlock()
	if (c.Service == "ec2" || c.Service == "autoscaling") && !strings.HasPrefix(c.Action, "Describe") {
		defer a.changes.Add(1)
	}
	if c.Service == "iam" && !strings.HasPrefix(c.Action, "Get") && !strings.HasPrefix(c.Action, "List") {
		clear(a.policies)
	}
	switch c.Action {
	case "CreateFleet":
		return a.createFleet(ctx, c)
	case "DescribeInstanceTypes", "DescribeInstanceTypeOfferings", "DescribeSpotPriceHistory":
		a.narrowToSale(c)
	case "CreateLaunchTemplateVersion":
		return a.createTemplateVersion(ctx, c)
	case "TerminateInstances":
		return a.terminateInstances(ctx, c)
	case "DeleteSubnet":
		return a.deleteSubnet(ctx, c)
	case "DeleteSecurityGroup":
		return a.deleteSecurityGroup(ctx, c)
	case "DescribeNetworkInterfaces":
		if filterValue(c.Params, "interface-type") == string(ec2types.NetworkInterfaceTypeNetworkLoadBalancer) {
			return a.describeBalancerInterfaces(ctx, filterValue(c.Params, "vpc-id"))
		}
	}
	reply, err := a.forward(ctx, c)
	switch {
	case c.Action == "DescribeSubnets":
		// kOps dereferences these options.
		reply.body = bytes.ReplaceAll(reply.body, []byte("</subnetId>"), []byte("</subnetId><privateDnsNameOptionsOnLaunch>"+
			"<hostnameType>resource-name</hostnameType><enableResourceNameDnsARecord>true</enableResourceNameDnsARecord>"+
			"<enableResourceNameDnsAAAARecord>false</enableResourceNameDnsAAAARecord></privateDnsNameOptionsOnLaunch>"))
	case c.Action == "DescribeAutoScalingGroups":
		reply.body = a.withTemplateVersions(reply.body)
	case c.Action == "DeleteDhcpOptions" && bytes.Contains(reply.body, []byte(".NotFound")):
		// moto deletes the set along with its VPC.
		reply = answer{status: http.StatusOK, body: []byte("<DeleteDhcpOptionsResponse><return>true</return></DeleteDhcpOptionsResponse>")}
	case c.Action == "DescribeWarmPool" && reply.status == http.StatusInternalServerError:
		reply = c.refusal(http.StatusBadRequest, "ValidationError", "no such group")
	}
	return reply, err
}

func (a *AWS) forward(ctx context.Context, c *call) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, c.http.Method, a.motoURL+c.http.URL.RequestURI(), bytes.NewReader(c.body))
	if err != nil {
		return answer{}, err
	}
	request.Header = c.http.Header.Clone()
	request.Header.Del("Expect")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	response.Header.Del("Connection")
	body, err := io.ReadAll(response.Body)
	return answer{status: response.StatusCode, header: response.Header, body: body}, err
}

// createFleet launches the cheapest type, where moto takes the first, and attaches the template's security groups,
// without which Karpenter sees every instance as drifted.
func (a *AWS) createFleet(ctx context.Context, c *call) (answer, error) {
	a.launches++
	params := cheapestOverride(c.Params, a.launches)
	c.body = []byte(params.Encode())
	reply, err := a.forward(ctx, c)
	if err != nil || reply.status != http.StatusOK {
		return reply, err
	}
	template, err := a.launchTemplate(ctx, params, fleetTemplate(1))
	if err != nil {
		return answer{}, err
	}
	groups := template.SecurityGroupIds
	if len(template.NetworkInterfaces) > 0 {
		groups = append(groups, template.NetworkInterfaces[0].Groups...)
	}
	for _, id := range instanceID.FindAllString(string(reply.body), -1) {
		a.templates[id] = template
		if _, err := a.direct.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{InstanceId: &id, Groups: groups}); err != nil {
			return answer{}, err
		}
	}
	return reply, nil
}

// fleetTemplate is the prefix of the parameters that name a fleet's nth launch template.
func fleetTemplate(n int) string {
	return fmt.Sprintf("LaunchTemplateConfigs.%d.LaunchTemplateSpecification.", n)
}

// launchTemplate reads the template that the parameters with a prefix name.
func (a *AWS) launchTemplate(ctx context.Context, params url.Values, prefix string) (*ec2types.ResponseLaunchTemplateData, error) {
	input := &ec2.DescribeLaunchTemplateVersionsInput{}
	switch id, name := params.Get(prefix+"LaunchTemplateId"), params.Get(prefix+"LaunchTemplateName"); {
	case id != "":
		input.LaunchTemplateId = &id
	case name != "":
		input.LaunchTemplateName = &name
	default:
		return nil, errors.New("the call names no launch template")
	}
	versions, err := a.direct.DescribeLaunchTemplateVersions(ctx, input)
	if err != nil {
		return nil, err
	}
	return versions.LaunchTemplateVersions[0].LaunchTemplateData, nil
}

// cheapestOverride returns a CreateFleet call with only its cheapest override left. The turn chooses among equals.
func cheapestOverride(params url.Values, turn int) url.Values {
	type override struct{ config, prefix string }
	var cheapest []override
	lowest := math.MaxFloat64
	for _, key := range slices.Sorted(maps.Keys(params)) {
		match := fleetOverride.FindStringSubmatch(key)
		if match == nil {
			continue
		}
		price := cmp.Or(pricing.InitialOnDemandPricesAWS[awsRegion][ec2types.InstanceType(params.Get(key))], math.MaxFloat64)
		if price < lowest {
			lowest, cheapest = price, nil
		}
		if price == lowest {
			cheapest = append(cheapest, override{match[1], match[1] + match[2]})
		}
	}
	if len(cheapest) == 0 {
		return params
	}
	chosen := cheapest[turn%len(cheapest)]
	kept := url.Values{}
	for key, values := range params {
		if field, ok := strings.CutPrefix(key, chosen.prefix); ok {
			kept["LaunchTemplateConfigs.1.Overrides.1."+field] = values
		} else if field, ok := strings.CutPrefix(key, chosen.config+"LaunchTemplateSpecification."); ok {
			kept[fleetTemplate(1)+field] = values
		} else if !strings.HasPrefix(key, "LaunchTemplateConfigs.") {
			kept[key] = values
		}
	}
	return kept
}

// deleteSubnet refuses while an instance is in the subnet, and drops the route table association that moto leaves behind.
func (a *AWS) deleteSubnet(ctx context.Context, c *call) (answer, error) {
	subnet := c.Params.Get("SubnetId")
	if instances, err := liveInstances(ctx, a.direct, filter("subnet-id", subnet)); err != nil || len(instances) > 0 {
		return c.refusal(http.StatusBadRequest, "DependencyViolation", "an instance is in "+subnet), err
	}
	tables, err := a.direct.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{Filters: []ec2types.Filter{filter("association.subnet-id", subnet)}})
	if err != nil {
		return answer{}, err
	}
	for _, table := range tables.RouteTables {
		for _, association := range table.Associations {
			if aws.ToString(association.SubnetId) != subnet {
				continue
			}
			if _, err := a.direct.DisassociateRouteTable(ctx, &ec2.DisassociateRouteTableInput{AssociationId: association.RouteTableAssociationId}); err != nil {
				return answer{}, err
			}
		}
	}
	return a.forward(ctx, c)
}

// deleteSecurityGroup refuses while an instance is in the group.
func (a *AWS) deleteSecurityGroup(ctx context.Context, c *call) (answer, error) {
	group := c.Params.Get("GroupId")
	if instances, err := liveInstances(ctx, a.direct, filter("instance.group-id", group)); err != nil || len(instances) > 0 {
		return c.refusal(http.StatusBadRequest, "DependencyViolation", "an instance is in "+group), err
	}
	return a.forward(ctx, c)
}
