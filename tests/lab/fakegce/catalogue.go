package fakegce

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
	"google.golang.org/api/compute/v1"
)

// The images that exist, as a group's spec names them. The example uses the first.
const (
	Image      = "ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615"
	NewerImage = "ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260715"
	ArmImage   = "ubuntu-os-cloud/ubuntu-2404-noble-arm64-v20260615"
)

var zones = []string{Region + "-a", Region + "-b", Region + "-c", "europe-west1-b"}

// diskTypes returns the disk types that a machine type of the catalogue takes.
func diskTypes(machineType string, boot bool) []string {
	persistent := []string{"pd-standard", "pd-balanced", "pd-ssd"}
	switch family, _, _ := strings.Cut(machineType, "-"); {
	case family == "n4" || family == "c4a":
		return lo.Ternary(boot, []string{"hyperdisk-balanced"}, []string{"hyperdisk-balanced", "hyperdisk-throughput"})
	case family == "n2" && !boot:
		return append(persistent, "pd-extreme", "hyperdisk-balanced", "hyperdisk-extreme", "hyperdisk-throughput")
	}
	return persistent
}

// LabelledDiskTypes returns the disk types that the GCP provider's labels give a machine type. It does not take them all.
func LabelledDiskTypes(machineType string) []string {
	return lo.Union(diskTypes(machineType, false), []string{"pd-balanced", "pd-ssd"})
}

func checkDisks(r resource) error {
	vm := convert[compute.Instance](r)
	for _, disk := range vm.Disks {
		if disk.InitializeParams == nil || disk.InitializeParams.DiskType == "" {
			continue
		}
		if diskType, machineType := path.Base(disk.InitializeParams.DiskType), path.Base(vm.MachineType); !slices.Contains(diskTypes(machineType, disk.Boot), diskType) {
			return fmt.Errorf("%s does not take a disk of the type %s", machineType, diskType)
		}
	}
	return nil
}

func (s *Server) addCatalogue() {
	for image, arch := range map[string]string{Image: "amd64", NewerImage: "amd64", ArmImage: "arm64"} {
		project, name := path.Split(image)
		s.store(path.Join("projects", project, "global/images", name), resource{
			"family": "ubuntu-2404-lts-" + arch, "architecture": architecture(arch == "arm64"), "status": "READY", "diskSizeGb": "10",
			"guestOsFeatures": []any{map[string]any{"type": "UEFI_COMPATIBLE"}},
		})
	}
	for _, zone := range zones {
		folder := path.Join("projects", Project, "zones", zone, "machineTypes")
		s.store(folder+"/e2-medium", resource{"guestCpus": 2, "memoryMb": 4096, "architecture": architecture(false)})
		for _, family := range []string{"e2", "n2", "n4", "c4a"} {
			for _, cpus := range []int{2, 4, 8} {
				s.store(fmt.Sprintf("%s/%s-standard-%d", folder, family, cpus),
					resource{"guestCpus": cpus, "memoryMb": 4096 * cpus, "architecture": architecture(family == "c4a")})
			}
		}
	}
}

func architecture(arm bool) string {
	if arm {
		return "ARM64"
	}
	return "X86_64"
}

func (s *Server) newestImage(folder, family string) (resource, error) {
	images := s.paths(func(p string, r resource) bool { return path.Dir(p) == folder && r["family"] == family })
	if len(images) == 0 {
		return nil, notFound(folder + "/family/" + family)
	}
	return s.resources[images[len(images)-1]], nil
}

// catalogue answers for a project, its zones and its regions, which every project has.
func (*Server) catalogue(target string) (action string, answer resource) {
	project := "projects/" + projectOf(target)
	var items []resource
	regions := map[string]resource{}
	for _, zone := range zones {
		region := zone[:len(zone)-2]
		zoneLink, regionLink := linkPrefix+project+"/zones/"+zone, linkPrefix+project+"/regions/"+region
		if regions[region] == nil {
			regions[region] = resource{"name": region, "selfLink": regionLink, "status": "UP"}
			items = append(items, regions[region])
		}
		regions[region]["zones"] = append(list(regions[region], "zones"), zoneLink)
		items = append(items, resource{"name": zone, "selfLink": zoneLink, "region": regionLink, "status": "UP"})
	}
	var listed []resource
	for _, item := range items {
		switch self := strings.TrimPrefix(text(item, "selfLink"), linkPrefix); target {
		case self:
			return collectionOf(self) + ".get", item
		case path.Dir(self):
			listed = append(listed, item)
		}
	}
	if listed != nil {
		return path.Base(target) + ".list", resource{"items": listed}
	}
	return "projects.get", resource{"name": projectOf(target), "defaultServiceAccount": "1-compute@developer.gserviceaccount.com"}
}
