package forecast_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

type awsCloud struct {
	awsup.AWSCloud
	region, url string
}

func (c awsCloud) Region() string { return c.region }
func (c awsCloud) Config() awssdk.Config {
	return awssdk.Config{BaseEndpoint: &c.url, Credentials: credentials.NewStaticCredentialsProvider("key", "secret", "")}
}

// readAWSCatalog reads a region that sells c5.large and m5.large. Its price list and its spot prices name only the first.
func readAWSCatalog(t *testing.T, region, denied string) (*cloud.InstanceCatalog, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		action := r.FormValue("Action")
		switch {
		case action == "" && denied == "GetProducts":
			w.Header().Set("X-Amzn-Errortype", "AccessDeniedException")
			http.Error(w, "{}", http.StatusBadRequest)
		case action == "":
			_ = json.NewEncoder(w).Encode(map[string][]string{"PriceList": {
				`{"product": {"attributes": {"instanceType": "c5.large"}}, "terms": {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": "0.5", "CNY": "4"}}}}}}}`,
			}})
		case action == denied:
			http.Error(w, "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>", http.StatusForbidden)
		default:
			_, _ = io.WriteString(w, "<Response>"+map[string]string{
				"DescribeInstanceTypes":         "<instanceTypeSet><item><instanceType>m5.large</instanceType></item><item><instanceType>c5.large</instanceType></item></instanceTypeSet>",
				"DescribeInstanceTypeOfferings": "<instanceTypeOfferingSet><item><instanceType>c5.large</instanceType><location>a</location></item><item><instanceType>m5.large</instanceType><location>a</location></item></instanceTypeOfferingSet>",
				"DescribeSpotPriceHistory": "<spotPriceHistorySet><item><instanceType>c5.large</instanceType><availabilityZone>a</availabilityZone><spotPrice>0.2</spotPrice>" +
					"<timestamp>2026-10-05T00:00:00Z</timestamp></item></spotPriceHistorySet>",
			}[action]+"</Response>")
		}
	}))
	defer server.Close()
	return aws.Driver{}.InstanceCatalog(t.Context(), awsCloud{region: region, url: server.URL})
}

func TestPricesAreTheRegionsOwn(t *testing.T) {
	for _, test := range []struct{ region, denied, prices, source, missing string }{
		{"eu-west-1", "", "0.5 map[a:0.2] 0 map[] USD", "the AWS price list", ""},
		{"cn-north-1", "", "4 map[a:0.2] 0 map[] CNY", "the AWS price list", ""},
		{"eu-west-1", "GetProducts", "0 map[a:0.2] 0 map[] USD", "EC2's spot prices", "pricing:GetProducts"},
		{"us-east-1", "GetProducts", "0.085 map[a:0.2] 0.096 map[] USD", "built-in table for us-east-1", "pricing:GetProducts"},
		{"eu-west-1", "DescribeSpotPriceHistory", "0.5 map[] 0 map[] USD", "the AWS price list", "ec2:DescribeSpotPriceHistory"},
	} {
		c := must(readAWSCatalog(t, test.region, test.denied))
		missing := strings.Join(c.Prices.Missing, " ")
		got := fmt.Sprintf("%v %v %v %v %v", c.Types[0].OnDemand, c.Types[0].Spot, c.Types[1].OnDemand, c.Types[1].Spot, c.Prices.Currency)
		if got != test.prices || c.Prices.Date == "" || !strings.Contains(c.Prices.Source, test.source) || !strings.Contains(missing, test.missing) || (missing == "") != (test.missing == "") {
			t.Errorf("%+v: got %s from %+v", test, got, c.Prices)
		}
	}
	if _, err := readAWSCatalog(t, "eu-west-1", "DescribeInstanceTypes"); err == nil || !strings.Contains(err.Error(), "ec2:DescribeInstanceTypes") {
		t.Errorf("got %v", err)
	}
}

func TestDatesOfTheBuiltInPrices(t *testing.T) {
	if !strings.Contains(string(must(os.ReadFile("../../go.mod"))), "github.com/aws/karpenter-provider-aws v1.15.3\n") {
		t.Error("the provider has moved: copy the dates from its zz_generated.pricing_aws*.go to builtInPrices, then its version here")
	}
}

type gceCloud struct {
	kopsgce.GCECloud
	service *compute.Service
}

func (gceCloud) Project() string                    { return "shop" }
func (gceCloud) Region() string                     { return "us-east1" }
func (c gceCloud) ComputeService() *compute.Service { return c.service }

// moveToGCE returns a change that replaces the nodes of "general" with GCE's, from a class with that kubeletConfiguration.
func (c *cluster) moveToGCE(kubelet string, types ...string) forecast.GroupChange {
	answers := map[string]string{
		"/projects/shop/regions/us-east1": `{"zones": ["zones/us-east1-b"]}`,
		"/projects/shop/zones/us-east1-b/machineTypes": `{"items": [{"name": "e2-standard-2", "guestCpus": 2, "memoryMb": 8192},
			{"name": "n2-standard-4", "guestCpus": 4, "memoryMb": 16384}, {"name": "n4-standard-2", "guestCpus": 2, "memoryMb": 8192}]}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answers[r.URL.Path] == "" {
			http.Error(w, "another region is down", http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, answers[r.URL.Path])
	}))
	defer server.Close()
	ctx := c.t.Context()
	c.driver = gce.Driver{}
	c.Catalog = must(c.driver.InstanceCatalog(ctx, gceCloud{service: must(compute.NewService(ctx, option.WithEndpoint(server.URL), option.WithoutAuthentication()))}))
	change := c.replace(general.with(func(g *group) { g.types = types }))
	change.Objects[0] = decode(c.t, &unstructured.Unstructured{}, `{apiVersion: karpenter.k8s.gcp/v1alpha1, kind: GCENodeClass, metadata: {name: general},
		spec: {disks: [{boot: true, sizeGiB: 64}], kubeletConfiguration: {`+kubelet+`}}}`)
	return change
}

func TestGCEHasFitAndNoCost(t *testing.T) {
	c := newCluster(t)
	nodes := c.add(general, "c5.2xlarge", zoneA)
	c.run("web", "1", `nodeSelector: {karpenter.k8s.gcp/instance-family: n2}`, nodes...)
	c.run("large", "3600m", "{}", nodes...)
	expectGolden(t, "gce.txt", c.forecast(c.moveToGCE("systemReserved: {cpu: 500m}, evictionHard: {memory.available: 5%}")).String())
}

func TestGCEKeepsRoomForKubeProxy(t *testing.T) {
	// The CNI's pod takes another 100m.
	for cpu, want := range map[string]int{"1800m": 0, "1850m": 1} {
		c := newCluster(t)
		c.run("web", cpu, "{}", c.add(general, "c5.2xlarge", zoneA)...)
		if g := c.forecast(c.moveToGCE("", "e2-standard-2"))["general"]; total(g.Unschedulable) != want || len(g.Unknown) > 0 {
			t.Errorf("a pod of %s on 2 CPUs: %+v", cpu, g)
		}
	}
}

func TestGCEKnowsWhichDisksAttach(t *testing.T) {
	for _, test := range []struct {
		disk, machineType string
		want              int
	}{{"pd-balanced", "n4-standard-2", 1}, {"pd-balanced", "e2-standard-2", 0}, {"hyperdisk-balanced", "n4-standard-2", 0}} {
		c := newCluster(t)
		c.mount(c.run("db", "1", "{}", c.add(general, "c5.2xlarge", zoneA)...)[0], corev1.LabelOSStable, "linux")
		c.VolumeClaims[0].Spec.StorageClassName = new("disks")
		c.StorageClasses = append(c.StorageClasses, decode(t, &storagev1.StorageClass{},
			`{metadata: {name: disks}, provisioner: pd.csi.storage.gke.io, parameters: {disk-encryption-kms-key: hush, type: `+test.disk+`}}`))
		gathered := must(forecast.Gather(t.Context(), c.serve().Fleet))
		if c.StorageClasses = gathered.StorageClasses; len(c.StorageClasses[0].Parameters) != 1 {
			t.Errorf("the snapshot keeps %v", c.StorageClasses[0].Parameters)
		}
		if g := c.forecast(c.moveToGCE("", test.machineType))["general"]; total(g.Unschedulable) != test.want || len(g.Unknown) > 0 {
			t.Errorf("%s on %s: %+v", test.disk, test.machineType, g)
		}
	}
}
