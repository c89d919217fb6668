package gce

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// NewCatalog returns a catalog that asks the Compute API. kOps's own client knows neither images nor machine types.
func NewCatalog(service *compute.Service, project, region string) *Catalog {
	return &Catalog{service: service, project: project, region: region}
}

// Catalog is the provider.Catalog of one region.
type Catalog struct {
	service         *compute.Service
	project, region string
	// seen keeps what was learnt on the way: the region's zones, those of each machine type, and each image.
	seen sync.Map
}

// SoldType is a machine type, and the region's zones that sell it.
type SoldType struct {
	*compute.MachineType
	Zones []string
}

// MachineTypes lists the region's types that a filter of the Compute API matches, by name. A list of all regions' has many pages, and fails if any region does.
func (c *Catalog) MachineTypes(ctx context.Context, filter string) (map[string]SoldType, error) {
	read, _ := c.seen.LoadOrStore("zones", sync.OnceValues(func() (*compute.Region, error) { return c.service.Regions.Get(c.project, c.region).Context(ctx).Do() }))
	region, err := read.(func() (*compute.Region, error))()
	if err != nil {
		return nil, fmt.Errorf("reading the zones of %s, which takes compute.regions.get: %w", c.region, err)
	}
	zones := slices.Sorted(slices.Values(lo.Map(region.Zones, func(link string, _ int) string { return path.Base(link) })))
	listed := make([][]*compute.MachineType, len(zones))
	var lists errgroup.Group
	for i, zone := range zones {
		lists.Go(func() error {
			return c.service.MachineTypes.List(c.project, zone).Filter(filter).Pages(ctx, func(page *compute.MachineTypeList) error {
				listed[i] = append(listed[i], page.Items...)
				return nil
			})
		})
	}
	if err := lists.Wait(); err != nil {
		return nil, fmt.Errorf("listing machine types, which takes compute.machineTypes.list: %w", err)
	}
	sold := map[string]SoldType{}
	for i, machines := range listed {
		for _, machine := range machines {
			sold[machine.Name] = SoldType{machine, append(sold[machine.Name].Zones, zones[i])}
		}
	}
	return sold, nil
}

// Image implements provider.Catalog.
func (c *Catalog) Image(ctx context.Context, name string) (provider.Image, error) {
	project, image, hasProject := strings.Cut(name, "/")
	if !hasProject {
		project, image = c.project, name
	}
	found, err := c.service.Images.Get(project, image).Context(ctx).Do()
	if err != nil {
		return provider.Image{}, fmt.Errorf("getting image %s of project %s: %w", image, project, err)
	}
	c.seen.Store("image "+name, found)
	architecture := map[string]string{"X86_64": "amd64", "ARM64": "arm64"}[found.Architecture]
	if architecture == "" {
		return provider.Image{}, errors.New("the image states no architecture, and the GCP provider launches only those that do")
	}
	return provider.Image{ID: "projects/" + project + "/global/images/" + image, Architecture: architecture}, nil
}

// MachineType implements provider.Catalog.
func (c *Catalog) MachineType(ctx context.Context, name string) (provider.MachineType, error) {
	if strings.Contains(name, "custom-") {
		return provider.MachineType{}, errors.New("the GCP provider launches no custom machine types")
	}
	sold, err := c.MachineTypes(ctx, fmt.Sprintf("name = %q", name))
	if err != nil {
		return provider.MachineType{}, err
	}
	found, offered := sold[name]
	if !offered {
		return provider.MachineType{}, fmt.Errorf("no zone of %s offers this machine type", c.region)
	}
	c.seen.Store("type "+name, found.Zones)
	machine := provider.MachineType{Architecture: "amd64", GPU: len(found.Accelerators) > 0}
	if found.Architecture == "ARM64" {
		machine.Architecture = "arm64"
	}
	return machine, nil
}

// Zones returns the zones that sell a machine type, once it has been looked up.
func (c *Catalog) Zones(machineType string) []string {
	zones, _ := c.seen.Load("type " + machineType)
	sold, _ := zones.([]string)
	return sold
}

// ImageFault says why no node can boot from an image that has been looked up, or returns "".
func (c *Catalog) ImageFault(name string) string {
	seen, ok := c.seen.Load("image " + name)
	if !ok {
		return ""
	}
	image := seen.(*compute.Image)
	if state := fi.ValueOf(image.Deprecated).State; state == "OBSOLETE" || state == "DELETED" {
		return "is " + strings.ToLower(state) + ", and GCE launches no VM from it"
	}
	if !slices.ContainsFunc(image.GuestOsFeatures, func(feature *compute.GuestOsFeature) bool { return feature.Type == "UEFI_COMPATIBLE" }) {
		return "does not support UEFI, without which a VM has no vTPM to prove its identity with"
	}
	return ""
}
