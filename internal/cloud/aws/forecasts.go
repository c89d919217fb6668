package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	kubeletcel "github.com/aws/karpenter-provider-aws/pkg/cel"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance/filter"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype/compatibility"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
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

// Every instance type attaches every kind of EBS volume.
func (Driver) DiskNeeds(*storagev1.StorageClass) []*scheduling.Requirement { return nil }
