package gce

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"google.golang.org/api/compute/v1"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// NewCatalog returns a catalog that asks the Compute API. kOps's own client knows neither images nor machine types.
func NewCatalog(service *compute.Service, project string) provider.Catalog {
	return catalog{service: service, project: project, seen: &sync.Map{}}
}

type catalog struct {
	service *compute.Service
	project string
	// seen keeps what was learnt on the way: the zones of each machine type, and each image.
	seen *sync.Map
}

func (c catalog) Image(ctx context.Context, name string) (provider.Image, error) {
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

func (c catalog) MachineType(ctx context.Context, name string) (provider.MachineType, error) {
	if strings.Contains(name, "custom-") {
		return provider.MachineType{}, errors.New("the GCP provider launches no custom machine types")
	}
	var found *compute.MachineType
	var zones []string
	err := c.service.MachineTypes.AggregatedList(c.project).Filter(fmt.Sprintf("name = %q", name)).Pages(ctx, func(page *compute.MachineTypeAggregatedList) error {
		for scope, zone := range page.Items {
			for _, machine := range zone.MachineTypes {
				if machine.Name == name {
					found, zones = machine, append(zones, path.Base(scope))
				}
			}
		}
		return nil
	})
	if err != nil {
		return provider.MachineType{}, fmt.Errorf("listing machine types: %w", err)
	}
	if found == nil {
		return provider.MachineType{}, errors.New("no zone offers this machine type")
	}
	c.seen.Store("type "+name, zones)
	machine := provider.MachineType{Architecture: "amd64", GPU: len(found.Accelerators) > 0}
	if found.Architecture == "ARM64" {
		machine.Architecture = "arm64"
	}
	return machine, nil
}

// Zones returns the zones that sell a machine type, once it has been looked up.
func (c catalog) Zones(machineType string) []string {
	zones, _ := c.seen.Load("type " + machineType)
	sold, _ := zones.([]string)
	return sold
}

// ImageFault says why no node can boot from an image that has been looked up, or returns "".
func (c catalog) ImageFault(name string) string {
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
