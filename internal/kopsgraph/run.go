package kopsgraph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kops/dnsprovider/pkg/dnsprovider"
	"k8s.io/kops/dnsprovider/pkg/dnsprovider/rrstype"
	"k8s.io/kops/pkg/apis/kops"
	kopsdns "k8s.io/kops/pkg/dns"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraform"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraformWriter"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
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

// Run runs the graph's tasks, and those that delete what the spec no longer has. No task starts once the lock is lost.
func (g *Graph) Run(ctx context.Context, target fi.CloudupTarget, retries Retries, lock Lock) error {
	if target.DefaultCheckExisting() {
		if err := g.driver.FindDeletions(ctx, g.Graph); err != nil {
			return fmt.Errorf("looking for resources to delete: %w", err)
		}
	}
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

// Retries is how long a failing task is tried again, by the kind of its failure. The zero value tries once.
type Retries struct {
	// NotReady is for a task that says that it waits for the cloud.
	NotReady time.Duration
	// Refused is for a lack of rights, which heals only while a new grant spreads.
	Refused time.Duration
	// Other covers a new resource that the cloud does not show yet.
	Other time.Duration
}

// RetriesFor returns the Retries for a target on a real cloud.
func RetriesFor(target stock.Target) Retries {
	const short = 15 * time.Second
	if target == stock.TargetDirect {
		return Retries{NotReady: 10 * time.Minute, Refused: short, Other: 3 * time.Minute}
	}
	return Retries{NotReady: short, Refused: short, Other: short}
}

// These go by the text, because kOps wraps most errors with %v.
var (
	refusal  = regexp.MustCompile(`(StatusCode:|Error) 40[13]\b|AccessDenied|UnauthorizedOperation|permission denied|read-only file system`)
	hopeless = regexp.MustCompile(`Field cannot be changed|Field is required|TagLimitExceeded|lifecycle set to ExistsAndValidates`)
)

func (p Retries) of(err error) time.Duration {
	var later *fi.TryAgainLaterError
	var invalid *field.Error
	switch {
	case errors.As(err, &later):
		return p.NotReady
	case errors.As(err, &invalid) || errors.Is(err, errPanic) || hopeless.MatchString(err.Error()):
		return 0
	// GCE answers 403 when it throttles.
	case refusal.MatchString(err.Error()) && !strings.Contains(err.Error(), "ateLimitExceeded"):
		return p.Refused
	}
	return p.Other
}

// noLock serves tasks that write nothing.
type noLock struct{}

func (noLock) Err() error                  { return nil }
func (noLock) Check(context.Context) error { return nil }

// runTasks runs a graph in waves, less the tasks to skip. kOps's own executor starts every task at once,
// tries any failure again for ten minutes, and does not stop when its context ends.
func runTasks(c *fi.CloudupContext, hooks cloud.Hooks, retries Retries, lock Lock, skip func(fi.CloudupTask) bool) error {
	tasks := c.AllTasks()
	needs, pending := fi.FindTaskDependencies(tasks), maps.Clone(tasks)
	maps.DeleteFunc(pending, func(_ string, task fi.CloudupTask) bool { return skip != nil && skip(task) })
	for key, task := range pending {
		if early, ok := task.(fi.TaskPreRun[fi.CloudupSubContext]); ok {
			if err := early.PreRun(c); err != nil {
				return fmt.Errorf("preparing %s: %w", key, err)
			}
		}
	}
	report := progress.From(c.Context())
	defer report.Tasks(len(tasks), len(tasks))
	failingSince := map[string]time.Time{}
	for pause := time.Second / 2; len(pending) > 0; {
		wave := slices.DeleteFunc(slices.Sorted(maps.Keys(pending)), func(key string) bool {
			return slices.ContainsFunc(needs[key], func(need string) bool { return pending[need] != nil })
		})
		if len(wave) == 0 {
			return fmt.Errorf("tasks depend on each other in a cycle: %s", strings.Join(slices.Sorted(maps.Keys(pending)), ", "))
		}
		// A store that cannot be asked is for the tasks to report, and the lock expires by itself.
		if err := lock.Check(c.Context()); err != nil && lock.Err() != nil {
			return err
		}
		report.Tasks(len(tasks)-len(pending), len(tasks))
		before := len(pending)
		for i, err := range runWave(c, hooks, lock, wave) {
			key := wave[i]
			if err == nil {
				delete(pending, key)
				continue
			}
			if failingSince[key].IsZero() {
				failingSince[key] = time.Now()
			}
			stopped := cmp.Or(c.Context().Err(), lock.Err())
			if stopped != nil && !errors.Is(err, stopped) {
				// The task began just before the run had to stop, and failed for a reason of its own.
				err = fmt.Errorf("%w: %w", stopped, err)
			}
			if stopped != nil || time.Since(failingSince[key]) >= retries.of(err) {
				return fmt.Errorf("%s: %w", key, err)
			}
			progress.Say(c.Context(), "warning: %s will be tried again: %v", key, err)
		}
		if len(pending) == before {
			pause = min(2*pause, 5*time.Second)
			_ = progress.Sleep(c.Context(), pause) // The next wave reports a context that has ended.
		}
	}
	return nil
}

func runWave(c *fi.CloudupContext, hooks cloud.Hooks, lock Lock, keys []string) []error {
	results := make([]error, len(keys))
	failed := hooks.BeforeTasks(c, keys)
	var running errgroup.Group
	running.SetLimit(cloud.TasksAtOnce)
	for i, key := range keys {
		if results[i] = failed[key]; results[i] != nil {
			continue
		}
		running.Go(func() error {
			if results[i] = lock.Err(); results[i] == nil {
				results[i] = runTask(c, hooks, c.AllTasks()[key])
			}
			return nil
		})
	}
	_ = running.Wait() // The errors are in results.
	return results
}

var errPanic = errors.New("the task panicked")

func runTask(c *fi.CloudupContext, hooks cloud.Hooks, task fi.CloudupTask) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%w: %v", errPanic, failure)
		}
	}()
	if err := c.Context().Err(); err != nil {
		return err
	}
	if normalizer, ok := task.(fi.CloudupTaskNormalize); ok {
		if err := normalizer.Normalize(c); err != nil {
			return err
		}
	}
	if err = task.Run(c); err != nil && hooks.RepairTask(c, task) {
		err = task.Run(c)
	}
	if missing := (*fi.ExistsAndWarnIfChangesError)(nil); errors.As(err, &missing) {
		progress.Say(c.Context(), "warning: %v", err)
		return nil
	}
	return err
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
