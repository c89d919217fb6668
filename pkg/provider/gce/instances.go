package gce

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	vmLabelNodePool  = "karpenter-sh-nodepool"
	vmLabelNodeClass = "karpenter-k8s-gcp-gcenodeclass"

	vmKeyCluster = "cluster-name"
	vmKeyGroup   = "kops-k8s-io-instance-group-name"
	vmKeyScript  = "startup-script"
	vmKeyMIG     = "created-by"

	vmsPerPage = 500
	// Compute has no call that deletes several VMs.
	vmCallsAtOnce = 20
)

type computeInstances struct {
	service                  *compute.Service
	project, region, cluster string
	backoff                  wait.Backoff
}

// NewInstances returns the Karpenter VMs of a cluster. Calls that are throttled or meet a server error are retried for about a minute.
func NewInstances(service *compute.Service, project, region, clusterName string) provider.Instances {
	return &computeInstances{
		service: service, project: project, region: region, cluster: clusterName,
		backoff: wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 9},
	}
}

func (c *computeInstances) List(ctx context.Context) ([]provider.Instance, error) {
	// The cluster's label is a lossy form of its name, so the metadata decides. Partial success keeps
	// an outage in another region from failing the call.
	call := c.service.Instances.AggregatedList(c.project).Context(ctx).
		Filter("labels." + vmLabelNodePool + ":*").MaxResults(vmsPerPage).ReturnPartialSuccess(true)
	var instances []provider.Instance
	for {
		page, err := retryCompute(ctx, c.backoff, func(...googleapi.CallOption) (*compute.InstanceAggregatedList, error) {
			page, err := call.Do()
			if err != nil {
				return nil, err
			}
			return page, c.checkComplete(page)
		})
		if err != nil {
			return nil, fmt.Errorf("listing the Karpenter VMs of %s: %w", c.cluster, err)
		}
		for _, scope := range slices.Sorted(maps.Keys(page.Items)) {
			for _, vm := range page.Items[scope].Instances {
				if c.inRegion(scope) && c.owns(vm) {
					instances = append(instances, c.describe(vm, path.Base(scope)))
				}
			}
		}
		if page.NextPageToken == "" {
			return instances, nil
		}
		call.PageToken(page.NextPageToken)
	}
}

var errPartialList = errors.New("the list is partial")

func (c *computeInstances) checkComplete(page *compute.InstanceAggregatedList) error {
	unreachable := slices.Clone(page.Unreachables)
	for scope, list := range page.Items {
		if list.Warning != nil && (list.Warning.Code == "UNREACHABLE" || list.Warning.Code == "PARTIAL_SUCCESS") {
			unreachable = append(unreachable, scope)
		}
	}
	if i := slices.IndexFunc(unreachable, c.inRegion); i >= 0 {
		return fmt.Errorf("%w: %s is unreachable", errPartialList, path.Base(unreachable[i]))
	}
	return nil
}

// inRegion takes a zone or region, as a name, a scope or a URL.
func (c *computeInstances) inRegion(scope string) bool {
	return strings.HasPrefix(path.Base(scope)+"-", c.region+"-")
}

func (c *computeInstances) owns(vm *compute.Instance) bool {
	return vm.Labels[vmLabelNodePool] != "" && vm.Labels[vmLabelNodeClass] != "" &&
		vmMetadata(vm, vmKeyCluster) == c.cluster && vmMetadata(vm, vmKeyMIG) == ""
}

func vmMetadata(vm *compute.Instance, key string) string {
	if vm.Metadata != nil {
		for _, item := range vm.Metadata.Items {
			if item.Key == key && item.Value != nil {
				return *item.Value
			}
		}
	}
	return ""
}

func (c *computeInstances) describe(vm *compute.Instance, zone string) provider.Instance {
	out := provider.Instance{
		ID:          vm.Name,
		ProviderID:  "gce://" + c.project + "/" + zone + "/" + vm.Name,
		Group:       vmMetadata(vm, vmKeyGroup),
		NodePool:    vm.Labels[vmLabelNodePool],
		NodeClass:   vm.Labels[vmLabelNodeClass],
		Zone:        zone,
		MachineType: path.Base(vm.MachineType),
		Spot:        vm.Scheduling != nil && (vm.Scheduling.ProvisioningModel == "SPOT" || vm.Scheduling.Preemptible),
		BootKey:     fmt.Sprintf("%x", sha256.Sum256([]byte(vmMetadata(vm, vmKeyScript)))),
	}
	out.Launched, _ = time.Parse(time.RFC3339, vm.CreationTimestamp) // only its age is lost
	switch vm.Status {
	case "RUNNING":
		out.State = provider.InstanceRunning
	case "PENDING", "PROVISIONING", "STAGING", "REPAIRING":
		out.State = provider.InstancePending
	default:
		// TERMINATED means stopped, and STOPPING does not tell a stop from a deletion.
		out.State = provider.InstanceStopped
	}
	if len(vm.NetworkInterfaces) > 0 {
		out.PrivateIP = vm.NetworkInterfaces[0].NetworkIP
		if access := vm.NetworkInterfaces[0].AccessConfigs; len(access) > 0 {
			out.ExternalIP = access[0].NatIP
		}
	}
	return out
}

// Delete starts every deletion before it waits for one, since each takes about a minute.
func (c *computeInstances) Delete(ctx context.Context, instances []provider.Instance) error {
	operations := make([]*compute.Operation, len(instances))
	errs := make([]error, len(instances))
	each := func(step func(i int, vm provider.Instance) error) {
		var group errgroup.Group
		group.SetLimit(vmCallsAtOnce)
		for i, vm := range instances {
			group.Go(func() error {
				if err := step(i, vm); err != nil && !hasHTTPCode(err, http.StatusNotFound) {
					errs[i] = fmt.Errorf("deleting VM %s: %w", vm.ID, err)
				}
				return nil
			})
		}
		_ = group.Wait() // the errors are in errs
	}
	each(func(i int, vm provider.Instance) (err error) {
		operations[i], err = retryCompute(ctx, c.backoff, c.service.Instances.Delete(c.project, vm.Zone, vm.ID).Context(ctx).Do)
		return err
	})
	each(func(i int, vm provider.Instance) error {
		if operations[i] == nil {
			return nil
		}
		return c.await(ctx, vm.Zone, operations[i])
	})
	return errors.Join(errs...)
}

func (c *computeInstances) await(ctx context.Context, zone string, operation *compute.Operation) error {
	// Wait is best effort: under load it returns at once, with the operation still running.
	err := wait.PollUntilContextCancel(ctx, c.backoff.Duration, true, func(ctx context.Context) (done bool, err error) {
		if operation.Status != "DONE" {
			operation, err = retryCompute(ctx, c.backoff, c.service.ZoneOperations.Wait(c.project, zone, operation.Name).Context(ctx).Do)
		}
		return err == nil && operation.Status == "DONE", err
	})
	if err != nil || operation.Error == nil {
		return err
	}
	var errs []error
	for _, failure := range operation.Error.Errors {
		if failure.Code != "RESOURCE_NOT_FOUND" {
			errs = append(errs, fmt.Errorf("%s: %s", failure.Code, failure.Message))
		}
	}
	return errors.Join(errs...)
}

func (c *computeInstances) BootScript(ctx context.Context, instance provider.Instance) (string, error) {
	vm, err := retryCompute(ctx, c.backoff, c.service.Instances.Get(c.project, instance.Zone, instance.ID).Context(ctx).Do)
	if err != nil {
		return "", fmt.Errorf("reading VM %s: %w", instance.ID, err)
	}
	return vmMetadata(vm, vmKeyScript), nil
}

// DeleteLaunchTemplates has nothing to do: the provider creates VMs without a template.
func (*computeInstances) DeleteLaunchTemplates(context.Context, string) ([]string, error) {
	return nil, nil
}

// retryCompute repeats a call that may succeed later, which the generated client does not do.
func retryCompute[T any](ctx context.Context, backoff wait.Backoff, call func(...googleapi.CallOption) (*T, error)) (*T, error) {
	for {
		result, err := call()
		if err == nil {
			return result, nil
		}
		if !isTransient(err) || backoff.Steps <= 1 {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), err)
		case <-time.After(backoff.Step()):
		}
	}
}

func isTransient(err error) bool {
	refusal, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return errors.Is(err, errPartialList)
	}
	// Compute reports most throttling as a 403.
	return refusal.Code == http.StatusTooManyRequests || refusal.Code >= http.StatusInternalServerError ||
		slices.ContainsFunc(refusal.Errors, func(item googleapi.ErrorItem) bool {
			return item.Reason == "rateLimitExceeded" || item.Reason == "userRateLimitExceeded" || item.Reason == "resourceNotReady"
		})
}

func hasHTTPCode(err error, code int) bool {
	refusal, ok := errors.AsType[*googleapi.Error](err)
	return ok && refusal.Code == code
}
