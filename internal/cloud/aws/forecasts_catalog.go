package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	pricingapi "github.com/aws/aws-sdk-go-v2/service/pricing"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/aws/smithy-go"
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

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
