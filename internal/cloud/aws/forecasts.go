package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	pricingapi "github.com/aws/aws-sdk-go-v2/service/pricing"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	kubeletcel "github.com/aws/karpenter-provider-aws/pkg/cel"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance/filter"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype/compatibility"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/aws/smithy-go"
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

func (Driver) ReadNodeClass(object *unstructured.Unstructured, cluster *kops.Cluster, live *cloud.NodeClass) (*cloud.NodeClass, error) {
	typed, err := api.As[awsv1.EC2NodeClass](object)
	if err != nil {
		return nil, err
	}
	spec := typed.Spec
	class := &cloud.NodeClass{Name: typed.Name, Reserved: len(spec.CapacityReservationSelectorTerms) > 0}
	if class.Spec, err = json.Marshal(awsv1.EC2NodeClassSpec{
		AMIFamily: new(typed.AMIFamily()), SubnetSelectorTerms: spec.SubnetSelectorTerms, Kubelet: spec.Kubelet,
		BlockDeviceMappings: spec.BlockDeviceMappings, InstanceStorePolicy: spec.InstanceStorePolicy, NetworkInterfaces: spec.NetworkInterfaces,
		CPUOptions: spec.CPUOptions, EnclaveOptions: spec.EnclaveOptions, ConnectionTracking: spec.ConnectionTracking,
	}); err != nil {
		return nil, err
	}

	architectures, zones := sets.New[string](), sets.New[string]()
	for _, image := range typed.Status.AMIs {
		architectures.Insert(scheduling.NewNodeSelectorRequirements(image.Requirements...).Get(corev1.LabelArchStable).Values()...)
	}
	for _, subnet := range typed.Status.Subnets {
		zones.Insert(subnet.Zone)
	}
	class.Architectures, class.Zones = sets.List(architectures), sets.List(zones)
	if len(class.Zones) == 0 && cluster != nil {
		class.Zones = selectedZones(spec.SubnetSelectorTerms, cluster)
	}
	if len(class.Zones) == 0 && live != nil {
		var before awsv1.EC2NodeClassSpec
		if json.Unmarshal(live.Spec, &before) == nil && reflect.DeepEqual(before.SubnetSelectorTerms, spec.SubnetSelectorTerms) {
			class.Zones = live.Zones
		}
	}
	if len(class.Zones) == 0 {
		class.Unknown = "the zones of its subnets are not known"
	}
	return class, nil
}

// selectedZones returns the zones of the Cluster's subnets that the terms name, and none if a term names something else.
func selectedZones(terms []awsv1.SubnetSelectorTerm, cluster *kops.Cluster) []string {
	subnets, zones := cluster.Spec.Networking.Subnets, sets.New[string]()
	for _, term := range terms {
		i := slices.IndexFunc(subnets, func(subnet kops.ClusterSubnetSpec) bool {
			return term.ID != "" && term.ID == subnet.ID || reflect.DeepEqual(term.Tags, awsprovider.SubnetTags(cluster, subnet.Name))
		})
		if i < 0 || subnets[i].Zone == "" {
			return nil
		}
		zones.Insert(subnets[i].Zone)
	}
	return sets.List(zones)
}

func (Driver) InstanceTypes(ctx context.Context, catalog *cloud.InstanceCatalog, class *cloud.NodeClass, settings map[string]string) ([]*cloudprovider.InstanceType, error) {
	nodeClass := &awsv1.EC2NodeClass{}
	if err := json.Unmarshal(class.Spec, &nodeClass.Spec); err != nil {
		return nil, err
	}
	for _, zone := range class.Zones {
		// The provider tells zones apart by their IDs.
		nodeClass.Status.Subnets = append(nodeClass.Status.Subnets, awsv1.Subnet{ID: zone, Zone: zone, ZoneID: cmp.Or(catalog.ZoneIDs[zone], zone)})
	}
	kubelet, err := awsv1.ParseKubeletConfig(nodeClass.KubeletConfiguration())
	if err != nil {
		return nil, fmt.Errorf("spec.kubelet: %w", err)
	}
	options := &awsoptions.Options{FeatureGates: awsoptions.FeatureGates{NodeClassCEL: kubelet.HasExpressions()}}
	if options.VMMemoryOverheadPercent, err = strconv.ParseFloat(cmp.Or(settings["vm-memory-overhead-percent"], "0.075"), 64); err != nil {
		return nil, fmt.Errorf("the controller's vm-memory-overhead-percent: %w", err)
	}
	if options.ReservedENIs, err = strconv.Atoi(cmp.Or(settings["reserved-enis"], "0")); err != nil {
		return nil, fmt.Errorf("the controller's reserved-enis: %w", err)
	}
	var expressions *kubeletcel.CELEnvironment
	if kubelet.HasExpressions() {
		if expressions, err = kubeletcel.NewEnvironment(); err != nil {
			return nil, err
		}
	}
	ctx, resolver := awsoptions.ToContext(ctx, options), instancetype.NewDefaultResolver(catalog.Region, expressions)

	var types []*cloudprovider.InstanceType
	for _, entry := range catalog.Types {
		var info ec2types.InstanceTypeInfo
		if err := json.Unmarshal(entry.Description, &info); err != nil {
			return nil, fmt.Errorf("instance type %s: %w", entry.Name, err)
		}
		if !isDescribed(&info) || !compatibility.IsCompatibleWithNodeClass(info, nodeClass, nil) {
			continue
		}
		t, err := resolver.Resolve(ctx, info, entry.Zones, nodeClass, kubelet)
		if err != nil {
			return nil, err
		}
		if t.Offerings = offerings(catalog, entry, t.Requirements); len(t.Offerings) > 0 {
			types = append(types, t)
		}
	}
	return types, nil
}

// isDescribed reports whether a description has the parts that the provider reads without looking.
func isDescribed(info *ec2types.InstanceTypeInfo) bool {
	return info.VCpuInfo != nil && info.MemoryInfo != nil && info.ProcessorInfo != nil && info.NetworkInfo != nil && len(info.NetworkInfo.NetworkCards) > 0
}

// offerings follows the provider, which falls back on its built-in table and does not launch what has no price at all.
func offerings(catalog *cloud.InstanceCatalog, entry cloud.InstanceType, t scheduling.Requirements) cloudprovider.Offerings {
	name := ec2types.InstanceType(entry.Name)
	onDemand := cmp.Or(entry.OnDemand, pricing.InitialOnDemandPricesAWS["us-east-1"][name])
	var all cloudprovider.Offerings
	for _, zone := range slices.Sorted(slices.Values(t.Get(corev1.LabelTopologyZone).Values())) {
		spot := entry.Spot[zone]
		if !catalog.Prices.Spot {
			spot = onDemand
		}
		for i, capacityType := range []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot} {
			price := []float64{onDemand, spot}[i]
			if price == 0 || !t.Get(karpv1.CapacityTypeLabelKey).Has(capacityType) {
				continue
			}
			all = append(all, &cloudprovider.Offering{Price: price, Available: true, Requirements: scheduling.NewLabelRequirements(map[string]string{
				karpv1.CapacityTypeLabelKey: capacityType, corev1.LabelTopologyZone: zone, awsv1.LabelTopologyZoneID: cmp.Or(catalog.ZoneIDs[zone], zone),
			})})
		}
	}
	return all
}

// maxFleetTypes is how many types the provider puts in a fleet request.
const maxFleetTypes = 60

func (Driver) LaunchChoices(types []*cloudprovider.InstanceType, claim scheduling.Requirements) []*cloudprovider.InstanceType {
	choices := make([]*cloudprovider.InstanceType, len(types))
	for i, t := range types {
		// The filters replace a type's offerings.
		choices[i] = &cloudprovider.InstanceType{Name: t.Name, Requirements: t.Requirements, Offerings: t.Offerings, Capacity: t.Capacity, Overhead: t.Overhead}
	}
	for _, f := range []filter.Filter{filter.ExoticInstanceTypeFilter(claim), filter.SpotOfferingFilter(claim)} {
		choices, _ = f.FilterReject(choices)
	}
	return choices[:min(len(choices), maxFleetTypes)]
}

// pricesTimeout bounds the wait for the price list, which a private network may have no route to.
const pricesTimeout = 30 * time.Second

// builtInPrices returns the provider's table for a region that has one of its own, with the day on which it was made.
func builtInPrices(region string) (table map[ec2types.InstanceType]float64, date string) {
	if table := pricing.InitialOnDemandPricesUSGov[region]; table != nil {
		return table, "2026-08-24"
	}
	return pricing.InitialOnDemandPricesAWS[region], "2026-07-20"
}

func (Driver) InstanceCatalog(ctx context.Context, c fi.Cloud) (*cloud.InstanceCatalog, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	config := client.Config().Copy()
	if config.Region = client.Region(); config.Credentials == nil {
		return nil, errors.New("the cloud has no credentials with which to list instance types")
	}
	return readCatalog(ctx, config, time.Now())
}

func readCatalog(ctx context.Context, config awssdk.Config, now time.Time) (*cloud.InstanceCatalog, error) {
	// kOps retries for minutes, and a preview goes on without what it cannot read.
	config.Retryer = func() awssdk.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) { o.MaxBackoff = time.Second })
	}
	client := ec2.NewFromConfig(config)
	list := &priceList{Client: pricing.NewAPI(config)}
	prices := pricing.NewDefaultProvider(list, client, config.Region, false, pricing.WithSkipRegionCheck())

	catalog := &cloud.InstanceCatalog{Region: config.Region, ZoneIDs: map[string]string{}, ZoneLabels: []string{"topology.ebs.csi.aws.com/zone"}}
	var (
		zones                map[string][]string
		onDemandErr, spotErr error
	)
	reads, ctx := errgroup.WithContext(logr.NewContext(ctx, logr.Discard()))
	pricesCtx, cancel := context.WithTimeout(ctx, pricesTimeout)
	defer cancel()
	reads.Go(func() (err error) { catalog.Types, err = describeTypes(ctx, client); return err })
	reads.Go(func() (err error) { zones, err = describeOfferings(ctx, client, catalog.ZoneIDs); return err })
	reads.Go(func() error { spotErr = prices.UpdateSpotPricing(pricesCtx); return nil })
	reads.Go(func() error {
		if onDemandErr = errors.New("GovCloud has none"); !strings.HasPrefix(config.Region, "us-gov-") {
			onDemandErr = prices.UpdateOnDemandPricing(pricesCtx)
		}
		return nil
	})
	if err := reads.Wait(); err != nil {
		return nil, err
	}

	builtIn, builtInDate := builtInPrices(config.Region)
	for i := range catalog.Types {
		t := &catalog.Types[i]
		name := ec2types.InstanceType(t.Name)
		t.Zones = slices.Sorted(slices.Values(zones[t.Name]))
		if onDemandErr != nil {
			t.OnDemand = builtIn[name]
		} else if _, listed := list.named.Load(t.Name); listed {
			t.OnDemand, _ = prices.OnDemandPrice(name)
		}
		for _, zone := range t.Zones {
			if price, known := prices.SpotPrice(name, zone); known && spotErr == nil {
				if t.Spot == nil {
					t.Spot = map[string]float64{}
				}
				t.Spot[zone] = price
			}
		}
	}

	source := cloud.PriceSource{Source: "the AWS price list", Date: now.UTC().Format(time.DateOnly), Currency: "USD", Spot: spotErr == nil}
	if strings.HasPrefix(config.Region, "cn-") {
		source.Currency = "CNY"
	}
	if onDemandErr != nil {
		source.Missing = append(source.Missing, "The AWS price list was not read (it takes pricing:GetProducts): "+briefCause(onDemandErr)+".")
		if source.Source = "EC2's spot prices"; builtIn != nil {
			source.Source, source.Date = "Karpenter's built-in table for "+config.Region, builtInDate
		}
	}
	if spotErr != nil {
		source.Missing = append(source.Missing, "Spot prices were not read (they take ec2:DescribeSpotPriceHistory): "+briefCause(spotErr)+".")
	} else if onDemandErr != nil && builtIn != nil {
		source.Source += ", with EC2's spot prices of " + now.UTC().Format(time.DateOnly)
	}
	catalog.Prices = source
	return catalog, nil
}

// briefCause leaves out the SDK's account of its attempts, and the caller's identity.
func briefCause(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return "AWS answered " + refusal.ErrorCode()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "there was no answer in time"
	}
	if _, ok := errors.AsType[*smithy.OperationError](err); ok {
		return "the request failed"
	}
	return err.Error()
}

// priceList notes which types the price list names. For any other, the provider goes on giving the price of us-east-1.
type priceList struct {
	*pricingapi.Client
	named sync.Map
}

func (l *priceList) GetProducts(ctx context.Context, in *pricingapi.GetProductsInput, options ...func(*pricingapi.Options)) (*pricingapi.GetProductsOutput, error) {
	page, err := l.Client.GetProducts(ctx, in, options...)
	if err != nil {
		return nil, err
	}
	for _, text := range page.PriceList {
		var item struct {
			Product struct{ Attributes struct{ InstanceType string } }
		}
		if json.Unmarshal([]byte(text), &item) == nil {
			l.named.Store(item.Product.Attributes.InstanceType, true)
		}
	}
	return page, nil
}

func describeTypes(ctx context.Context, client *ec2.Client) (types []cloud.InstanceType, _ error) {
	infos, err := allPages(ctx, ec2.NewDescribeInstanceTypesPaginator(client, &ec2.DescribeInstanceTypesInput{MaxResults: new(int32(100)), Filters: []ec2types.Filter{
		awsup.NewEC2Filter("supported-virtualization-type", "hvm"), awsup.NewEC2Filter("processor-info.supported-architecture", "x86_64", "arm64"),
	}}), func(page *ec2.DescribeInstanceTypesOutput) []ec2types.InstanceTypeInfo { return page.InstanceTypes })
	if err != nil {
		return nil, fmt.Errorf("listing instance types, which takes ec2:DescribeInstanceTypes: %s", briefCause(err))
	}
	for _, info := range infos {
		description, err := json.Marshal(info)
		if err != nil {
			return nil, err
		}
		types = append(types, cloud.InstanceType{Name: string(info.InstanceType), Description: description})
	}
	slices.SortFunc(types, func(a, b cloud.InstanceType) int { return cmp.Compare(a.Name, b.Name) })
	return types, nil
}

// describeOfferings returns the zones of each type, and fills in the zones' IDs.
func describeOfferings(ctx context.Context, client *ec2.Client, zoneIDs map[string]string) (map[string][]string, error) {
	described, err := client.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return nil, fmt.Errorf("listing zones, which takes ec2:DescribeAvailabilityZones: %s", briefCause(err))
	}
	for _, zone := range described.AvailabilityZones {
		zoneIDs[fi.ValueOf(zone.ZoneName)] = fi.ValueOf(zone.ZoneId)
	}
	input := &ec2.DescribeInstanceTypeOfferingsInput{LocationType: ec2types.LocationTypeAvailabilityZone, MaxResults: new(int32(describePageSize))}
	offerings, err := allPages(ctx, ec2.NewDescribeInstanceTypeOfferingsPaginator(client, input),
		func(page *ec2.DescribeInstanceTypeOfferingsOutput) []ec2types.InstanceTypeOffering {
			return page.InstanceTypeOfferings
		})
	if err != nil {
		return nil, fmt.Errorf("listing the zones of instance types, which takes ec2:DescribeInstanceTypeOfferings: %s", briefCause(err))
	}
	return lo.GroupByMap(offerings, func(o ec2types.InstanceTypeOffering) (string, string) {
		return string(o.InstanceType), fi.ValueOf(o.Location)
	}), nil
}
