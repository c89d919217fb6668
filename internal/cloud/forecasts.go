package cloud

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// Forecasts is the part of a Driver that tells Karpenter's scheduler what can be launched. Only InstanceCatalog does I/O.
type Forecasts interface {
	// InstanceCatalog reads the region's instance types and prices. Prices that cannot be read are no error.
	InstanceCatalog(ctx context.Context, cloud fi.Cloud) (*InstanceCatalog, error)
	// ReadNodeClass takes what scheduling needs from a NodeClass. One that was rendered has no status, which the
	// Cluster and the live class of its name make up for. Either may be nil.
	ReadNodeClass(object *unstructured.Unstructured, cluster *kops.Cluster, live *NodeClass) (*NodeClass, error)
	// InstanceTypes returns what a class can launch, as the provider would with these settings of its controller.
	// The offerings' prices rank them, and are not for showing: the catalog has those.
	InstanceTypes(ctx context.Context, catalog *InstanceCatalog, class *NodeClass, settings map[string]string) ([]*cloudprovider.InstanceType, error)
	// LaunchChoices returns those of a NodeClaim's types, which come cheapest first, that the provider would let the cloud choose from.
	LaunchChoices(types []*cloudprovider.InstanceType, claim scheduling.Requirements) []*cloudprovider.InstanceType
}

// InstanceCatalog is what a region sells.
type InstanceCatalog struct {
	Region string `json:"region"`
	// ZoneIDs holds the ID of each zone, on a cloud that has such.
	ZoneIDs map[string]string `json:"zoneIDs,omitempty"`
	// ZoneLabels are the labels by which the cloud's storage drivers name a zone.
	ZoneLabels []string       `json:"zoneLabels,omitempty"`
	Types      []InstanceType `json:"types"`
	Prices     PriceSource    `json:"prices"`
}

// InstanceType is one entry of a catalog. A price is for an hour, and is absent unless it is known for this region.
type InstanceType struct {
	Name     string             `json:"name"`
	Zones    []string           `json:"zones"`
	OnDemand float64            `json:"onDemand,omitempty"`
	Spot     map[string]float64 `json:"spot,omitempty"`
	// Description is the cloud's own, which only its driver reads.
	Description json.RawMessage `json:"description"`
}

// PriceSource says where a catalog's prices come from.
type PriceSource struct {
	Source   string `json:"source,omitempty"`
	Date     string `json:"date,omitempty"`
	Currency string `json:"currency,omitempty"`
	// Spot says that spot prices were read, so that a type without one is not sold as spot.
	Spot bool `json:"spot,omitempty"`
	// Missing says in sentences which prices could not be read, and why.
	Missing []string `json:"missing,omitempty"`
}

// NodeClass is what scheduling needs of a NodeClass. It holds no script, tag or metadata.
type NodeClass struct {
	Name string `json:"name"`
	// Zones and Architectures narrow what the pools allow. Empty, they do not.
	Zones         []string `json:"zones,omitempty"`
	Architectures []string `json:"architectures,omitempty"`
	// TypeLabels are the labels that follow from an instance type, less those that Karpenter's packages know.
	TypeLabels []string `json:"typeLabels,omitempty"`
	// Spec holds the fields that decide a node's capacity, which only the driver reads.
	Spec json.RawMessage `json:"spec"`
	// Unknown is a clause that says why InstanceTypes cannot tell what the class launches.
	Unknown string `json:"unknown,omitempty"`
	// ReservesStaticPods says that what Spec keeps back includes the requests of static pods, such as kube-proxy.
	ReservesStaticPods bool `json:"reservesStaticPods,omitempty"`
	// Reserved says that it also launches into capacity reservations, which InstanceTypes leaves out.
	Reserved bool `json:"reserved,omitempty"`
}
