package kopsgraph

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"k8s.io/kops/dnsprovider/pkg/dnsprovider"
	"k8s.io/kops/dnsprovider/pkg/dnsprovider/rrstype"
	"k8s.io/kops/pkg/apis/kops"
	kopsdns "k8s.io/kops/pkg/dns"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraform"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraformWriter"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// NewTarget returns the target that the options name. A dry run writes its report to report.
func (g *Graph) NewTarget(report io.Writer) (fi.CloudupTarget, error) {
	direct, project, err := g.driver.Targets(g.Cloud)
	switch name := g.Options.Target; {
	case err != nil || name == stock.TargetDirect:
		return direct, err
	case name == stock.TargetDryRun:
		return fi.NewCloudupDryRunTarget(g.Assets, true, report), nil
	case name != stock.TargetTerraform:
		return nil, fmt.Errorf("unknown target %q", name)
	}
	outputs := map[string]string{"region": g.Cloud.Region(), "cluster_name": g.Model.Cluster.Name}
	if project != "" {
		outputs["project"] = project
	}
	target := terraform.NewTerraformTarget(g.Cloud, project, g.Options.OutDir, g.Model.Cluster.Spec.Target)
	for name, value := range outputs {
		err = errors.Join(err, target.AddOutputVariable(name, terraformWriter.LiteralFromStringValue(value)))
	}
	return target, err
}

// Lock is the right to write. Err answers from memory, and Check asks.
type Lock interface {
	Err() error
	Check(context.Context) error
}

// FindDeletions starts to look for what the spec no longer has. The function that it returns adds the tasks that delete it.
func (g *Graph) FindDeletions(ctx context.Context) (add func() error) {
	if g.Options.Target == stock.TargetTerraform {
		return func() error { return nil }
	}
	aside := *g.Graph
	aside.Tasks = maps.Clone(g.Tasks)
	found := progress.Start(func() (map[string]fi.CloudupTask, error) { return aside.Tasks, g.driver.FindDeletions(ctx, &aside) })
	return func() error {
		tasks, err := found()
		if err != nil {
			return fmt.Errorf("looking for resources to delete: %w", err)
		}
		maps.Copy(g.Tasks, tasks)
		return nil
	}
}

// Run runs the graph's tasks. No task starts once the lock is lost.
func (g *Graph) Run(ctx context.Context, target fi.CloudupTarget, retries Retries, lock Lock) error {
	return runTasks(g.TaskContext(ctx, target), g.driver, retries, lock, nil)
}

// Finish does what kOps does after its tasks have run.
func (g *Graph) Finish(ctx context.Context, target fi.CloudupTarget) error {
	if g.Options.Target == stock.TargetDirect && g.ClusterLifecycle != fi.LifecycleIgnore {
		if err := precreateDNS(ctx, g.Model.Cluster, g.Cloud); err != nil {
			progress.Say(ctx, "warning: The cluster may start slowly, because its DNS records could not be created ahead: %v", err)
		}
	}
	if err := target.Finish(g.Tasks); err != nil {
		return fmt.Errorf("finishing the %s target: %w", g.Options.Target, err)
	}
	return nil
}

// HasChanges reports whether the target is a dry run that found something to change.
func HasChanges(target fi.CloudupTarget) bool {
	dryRun, ok := target.(*fi.CloudupDryRunTarget)
	return ok && dryRun.HasChanges()
}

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
