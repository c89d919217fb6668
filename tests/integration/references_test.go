package integration

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"
	"k8s.io/kops/util/pkg/awsinterfaces"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// cloudWithOneSecurityGroup counts the requests for security groups by ID.
type cloudWithOneSecurityGroup struct {
	awsup.AWSCloud
	requests int
}

func (c *cloudWithOneSecurityGroup) EC2() awsinterfaces.EC2API {
	return oneSecurityGroup{c.AWSCloud.EC2(), &c.requests}
}

type oneSecurityGroup struct {
	awsinterfaces.EC2API
	requests *int
}

func (o oneSecurityGroup) DescribeSecurityGroups(ctx context.Context, input *ec2.DescribeSecurityGroupsInput, _ ...func(*ec2.Options)) (*ec2.DescribeSecurityGroupsOutput, error) {
	*o.requests++
	output, err := o.EC2API.DescribeSecurityGroups(ctx, input)
	output.SecurityGroups = slices.DeleteFunc(output.SecurityGroups, func(g ec2types.SecurityGroup) bool { return *g.GroupId != "sg-real" })
	return output, err
}

func TestAMistypedSecurityGroupIsRefused(t *testing.T) {
	w := start(t, example(t, "aws", `{general: {spec: {additionalSecurityGroups: [sg-real, sg-typo]}}, ingress: {spec: {additionalSecurityGroups: [sg-real]}}}`))
	client := &cloudWithOneSecurityGroup{AWSCloud: w.Cloud.(awsup.AWSCloud)}
	_, err := w.try(cloudup.ApplyOptions{Cloud: client})
	findings := findingsOf(t, &ops.RenderResult{}, err)
	if len(findings) != 1 || findings[0].Field != "spec.additionalSecurityGroups[1]" || len(w.files()) > 0 || client.requests != 1 {
		t.Errorf("after %d requests and %d writes, the findings are %v", client.requests, len(w.files()), findings)
	}
}

// cloudWithOfferings sells m5.large in us-east-1b alone, and c5.large in both of the example's zones.
type cloudWithOfferings struct{ awsup.AWSCloud }

func (c cloudWithOfferings) EC2() awsinterfaces.EC2API { return offerings{c.AWSCloud.EC2()} }

type offerings struct{ awsinterfaces.EC2API }

func (offerings) DescribeInstanceTypeOfferings(context.Context, *ec2.DescribeInstanceTypeOfferingsInput, ...func(*ec2.Options)) (*ec2.DescribeInstanceTypeOfferingsOutput, error) {
	return &ec2.DescribeInstanceTypeOfferingsOutput{InstanceTypeOfferings: []ec2types.InstanceTypeOffering{
		{InstanceType: "m5.large", Location: new("us-east-1b")}, {InstanceType: "c5.large", Location: new("us-east-1a")}, {InstanceType: "c5.large", Location: new("us-east-1b")},
	}}, nil
}

func TestAPoolOfTypesThatAreNotOnSaleIsRefused(t *testing.T) {
	refusals := func(t *testing.T, w *world, client fi.Cloud, want ...expectation) {
		_, err := w.try(cloudup.ApplyOptions{Cloud: client})
		got := outcome{findings: findingsOf(t, &ops.RenderResult{}, err)}
		for _, want := range want {
			if err := want(got); err != nil {
				t.Errorf("%v in\n%v", err, got.findings)
			}
		}
		if len(w.files()) > 0 {
			t.Error("the refused update wrote to the state store")
		}
	}
	t.Run("aws", func(t *testing.T) {
		w := start(t, example(t, "aws", `{general: {spec: {machineType: m5.large}}, unsold: {spec: {machineType: m5.large, subnets: [a]}},
			spread: {`+setting("spread: zones")+`, spec: {machineType: m5.large, minSize: 2, maxSize: 2}}}`))
		refusals(t, w, cloudWithOfferings{w.Cloud.(awsup.AWSCloud)}, spares("general"), spares("ingress"),
			fails("spec.machineType", "NodePool unsold would never launch a node: none of its types, such as m5.large, is on sale in us-east-1a"),
			fails("spec.machineType", "NodePool spread would never launch"))
	})
	t.Run("gce", func(t *testing.T) {
		cpus := func(least string) string {
			return "{spec: {mixedInstancesPolicy: {instanceRequirements: {cpu: {min: '" + least + "'}}}}}"
		}
		w := start(t, example(t, "gce", `{ingress: null, general: `+cpus("2")+`, elsewhere: `+cpus("8")+`, huge: `+cpus("64")+`}`))
		refusals(t, w, withCatalog(t, w, map[string]string{
			"us-central1-a": `{"name": "n2-standard-2", "guestCpus": 2, "memoryMb": 8192}`, "us-central1-f": `{"name": "n2-standard-8", "guestCpus": 8, "memoryMb": 32768}`,
		}), spares("general"),
			fails("spec.mixedInstancesPolicy.instanceRequirements", "NodePool elsewhere would never launch a node: none of its types, such as n2-standard-8, is on sale"),
			fails("spec.mixedInstancesPolicy.instanceRequirements", "NodePool huge would never launch a node: no instance type has"))
	})
}

type cloudWithCatalog struct {
	gce.GCECloud
	service *compute.Service
}

func (c cloudWithCatalog) ComputeService() *compute.Service { return c.service }

// withCatalog serves the machine types of each zone, and images that are usable unless they are named obsolete or bios.
func withCatalog(t *testing.T, w *world, machineTypes map[string]string) cloudWithCatalog {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		const uefi = `"guestOsFeatures": [{"type": "UEFI_COMPATIBLE"}]`
		fmt.Fprint(w, cmp.Or(map[string]string{
			"us-central1":  `{"zones": ["us-central1-a", "us-central1-b", "us-central1-f"]}`,
			"machineTypes": `{"items": [` + machineTypes[path.Base(path.Dir(r.URL.Path))] + `]}`,
			"obsolete":     `{"architecture": "X86_64", "deprecated": {"state": "OBSOLETE"}, ` + uefi + `}`,
			"bios":         `{"architecture": "X86_64"}`,
		}[path.Base(r.URL.Path)], `{"architecture": "X86_64", "deprecated": {"state": "DEPRECATED"}, `+uefi+`}`))
	}))
	t.Cleanup(server.Close)
	return cloudWithCatalog{w.Cloud.(gce.GCECloud), must(compute.NewService(t.Context(), option.WithEndpoint(server.URL), option.WithHTTPClient(server.Client())))}
}

func TestImagesAndMachineTypesMustBeUsableOnGCE(t *testing.T) {
	w := start(t, example(t, "gce", `{general: {spec: {machineType: n2-standard-2}}, old: {spec: {image: p/obsolete}}, legacy: {spec: {image: p/bios}}}`))
	client := withCatalog(t, w, map[string]string{"us-central1-b": `{"name": "n2-standard-2"}`})
	_, err := w.try(cloudup.ApplyOptions{Cloud: client, Target: stock.TargetDryRun})
	got := outcome{findings: findingsOf(t, &ops.RenderResult{}, err)}
	for _, want := range []expectation{
		warns("spec.machineType", "general: spec.machineType: n2-standard-2 is not sold in us-central1-a"), fails("spec.machineType", "ingress: spec.machineType: none of the group's zones"),
		fails("spec.image", "old: spec.image: the image p/obsolete is obsolete"), fails("spec.image", "legacy: spec.image: the image p/bios does not support UEFI"),
	} {
		if err := want(got); err != nil {
			t.Errorf("%v in\n%v", err, got.findings)
		}
	}
}
