package gce

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// NewCatalog returns a catalog that asks the Compute API. kOps's own client knows neither images nor machine types.
func NewCatalog(service *compute.Service, project string) provider.Catalog {
	return catalog{service: service, project: project}
}

type catalog struct {
	service *compute.Service
	project string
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
	err := c.service.MachineTypes.AggregatedList(c.project).Filter(fmt.Sprintf("name = %q", name)).Pages(ctx, func(page *compute.MachineTypeAggregatedList) error {
		for _, zone := range page.Items {
			for _, machine := range zone.MachineTypes {
				if machine.Name == name {
					found = machine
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
	machine := provider.MachineType{Architecture: "amd64", GPU: len(found.Accelerators) > 0}
	if found.Architecture == "ARM64" {
		machine.Architecture = "arm64"
	}
	return machine, nil
}
