package kopsgraph

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/dnsprovider/pkg/dnsprovider"
	"k8s.io/kops/dnsprovider/pkg/dnsprovider/rrstype"
	"k8s.io/kops/pkg/apis/kops"
	kopsdns "k8s.io/kops/pkg/dns"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
)

type dnsRecord struct {
	name string
	kind rrstype.RrsType
}

// precreateDNS gives the names that the control plane will publish a placeholder, so that no resolver caches their absence.
// kOps's own function for it is not exported.
func precreateDNS(ctx context.Context, cluster *kops.Cluster, cloud fi.Cloud) error {
	if !cluster.PublishesDNSRecords() {
		return nil
	}
	sets, err := recordSets(cluster.Spec.DNSZone, cloud)
	if err != nil || sets == nil {
		return err
	}
	listed, err := sets.List()
	if err != nil {
		return fmt.Errorf("listing the records of zone %s: %w", cluster.Spec.DNSZone, err)
	}
	exists := map[dnsRecord]bool{}
	for _, set := range listed {
		exists[dnsRecord{strings.TrimSuffix(set.Name(), "."), set.Type()}] = true
	}
	changes := sets.StartChangeset()
	ensure := func(record dnsRecord, value string) {
		if !exists[record] {
			changes.Add(sets.New(record.name+".", []string{value}, stock.PlaceholderTTL, record.kind))
		}
	}
	for _, record := range controlPlaneRecords(cluster) {
		ensure(record, map[rrstype.RrsType]string{rrstype.A: kopsdns.PlaceholderIP, rrstype.AAAA: kopsdns.PlaceholderIPv6}[record.kind])
		if fi.ValueOf(cluster.Spec.ExternalDNS).Provider == kops.ExternalDNSProviderExternalDNS {
			// external-dns changes only the records that are marked as its own.
			ensure(dnsRecord{strings.ToLower(string(record.kind)) + "-" + record.name, rrstype.TXT},
				`"heritage=external-dns,external-dns/owner=kops-`+cluster.Name+`"`)
		}
	}
	if changes.IsEmpty() {
		return nil
	}
	return changes.Apply(ctx)
}

func controlPlaneRecords(cluster *kops.Cluster) []dnsRecord {
	api, internal := &cluster.Spec.API, rrstype.A
	if cluster.Spec.IsIPv6Only() {
		internal = rrstype.AAAA
	}
	records := []dnsRecord{{"kops-controller.internal." + cluster.Name, internal}}
	if !fi.ValueOf(api.LoadBalancer).UseForInternalAPI {
		records = append(records, dnsRecord{cluster.APIInternalName(), internal})
	}
	if public := strings.TrimSuffix(api.PublicName, "."); public != "" && api.LoadBalancer == nil {
		records = append(records, dnsRecord{public, rrstype.A}, dnsRecord{public, internal})
	}
	return slices.Compact(records)
}

// recordSets finds a zone by its name or ID. It returns nil for a cloud that has no DNS.
func recordSets(zone string, cloud fi.Cloud) (dnsprovider.ResourceRecordSets, error) {
	dns, err := cloud.DNS()
	if err != nil || dns == nil {
		return nil, err
	}
	zones, ok := dns.Zones()
	if !ok {
		return nil, nil
	}
	matches, err := zones.List()
	if err != nil {
		return nil, fmt.Errorf("listing DNS zones: %w", err)
	}
	matches = slices.DeleteFunc(slices.Clone(matches), func(z dnsprovider.Zone) bool {
		return z.ID() != zone && strings.TrimSuffix(z.Name(), ".") != strings.TrimSuffix(zone, ".")
	})
	if len(matches) != 1 {
		return nil, fmt.Errorf("spec.dnsZone %q matches %d zones", zone, len(matches))
	}
	sets, _ := matches[0].ResourceRecordSets()
	return sets, nil
}
