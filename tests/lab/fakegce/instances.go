package fakegce

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
)

// AddInstance puts a VM into a zone of Project. It keeps a Status that is set, and does not check the VM's references.
func (s *Server) AddInstance(zone string, vm *compute.Instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := convert[resource](vm)
	references(r, Project)
	s.store(path.Join("projects", Project, "zones", zone, "instances", vm.Name), r)
}

// KarpenterVM returns a VM with the labels and metadata that the provider gives one of a group's.
func KarpenterVM(cluster, group, name string) *compute.Instance {
	return &compute.Instance{
		Name:        name,
		MachineType: "n2-standard-2",
		Labels: map[string]string{
			"karpenter-sh-nodepool": group, "karpenter-k8s-gcp-gcenodeclass": group,
			"goog-k8s-cluster-name": strings.ReplaceAll(cluster, ".", "-"), "goog-k8s-cluster-location": Region,
		},
		Metadata: &compute.Metadata{Items: []*compute.MetadataItems{
			{Key: "cluster-name", Value: &cluster}, {Key: "kops-k8s-io-instance-group-name", Value: &group},
		}},
	}
}

// Instances returns every VM, by zone and then by name.
func (s *Server) Instances() []*compute.Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishOperations()
	var vms []*compute.Instance
	for _, p := range s.paths(func(p string, _ resource) bool { return collectionOf(p) == "instances" }) {
		vms = append(vms, convert[*compute.Instance](s.resources[p]))
	}
	return vms
}

// Launched returns every VM that has ever been created, whoever asked for it.
func (s *Server) Launched() []*compute.Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishOperations()
	return slices.Clone(s.launched)
}

// Resources names all that has been created in Compute, and the service accounts, as in "subnetworks/main".
func (s *Server) Resources() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishOperations()
	var names []string
	for _, all := range []map[string]resource{s.resources, s.documents} {
		for p := range all {
			if collection := collectionOf(p); collection != "images" && collection != "machineTypes" && collection != policies {
				names = append(names, collection+"/"+path.Base(p))
			}
		}
	}
	slices.Sort(names)
	return names
}

// Metadata returns one of a VM's metadata values, or "".
func Metadata(vm *compute.Instance, key string) string {
	if vm.Metadata != nil {
		for _, item := range vm.Metadata.Items {
			if item.Key == key && item.Value != nil {
				return *item.Value
			}
		}
	}
	return ""
}

// boot gives a new VM its addresses, and attaches its disks.
func (s *Server) boot(target string, vm resource) {
	setDefault(vm, "status", "RUNNING")
	vm["machineType"] = text(vm, "zone") + "/machineTypes/" + path.Base(text(vm, "machineType"))
	for _, nic := range list(vm, "networkInterfaces") {
		if nic, ok := nic.(resource); ok {
			setDefault(nic, "networkIP", s.newAddress())
		}
	}
	for _, disk := range s.disksOf(target) {
		disk["users"] = []any{linkPrefix + target}
	}
	s.launched = append(s.launched, convert[*compute.Instance](vm))
}

func (s *Server) disksOf(vm string) []resource {
	var disks []resource
	for _, p := range references(list(s.resources[vm], "disks"), projectOf(vm)) {
		if s.resources[p] != nil {
			disks = append(disks, s.resources[p])
		}
	}
	return disks
}

func (s *Server) deleteVM(target string, vm resource) (resource, error) {
	if vm["deletionProtection"] == true {
		return nil, fmt.Errorf("%s is protected against deletion", target)
	}
	vm["status"] = "STOPPING"
	return s.running(target, func() {
		if text(s.resources[target], "id") != text(vm, "id") {
			return
		}
		s.removeVM(target)
		if group := text(vm, groupField); s.resources[group] != nil {
			s.fillGroup(group)
		}
	}), nil
}

func (s *Server) removeVM(target string) {
	for _, disk := range s.disksOf(target) {
		delete(disk, "users")
	}
	delete(s.resources, target)
}

// Fields of our own on a member of a managed instance group. The clients ignore them.
const (
	groupField    = "fakeGroup"
	templateField = "fakeTemplate"
	leavingField  = "fakeLeaving"
)

func (s *Server) members(group string) []string {
	return s.paths(func(_ string, r resource) bool { return r[groupField] == group })
}

// fillGroup launches or starts to delete VMs until the group has its size.
func (s *Server) fillGroup(target string) {
	group := s.resources[target]
	size := convert[compute.InstanceGroupManager](group).TargetSize
	members := slices.DeleteFunc(s.members(target), func(p string) bool { return s.resources[p][leavingField] == true })
	for i := int64(len(members)); i < size; i++ {
		s.serial++
		s.launchMember(target, fmt.Sprintf("%.58s-%04x", text(group, "baseInstanceName"), s.serial))
	}
	for _, member := range members[min(size, int64(len(members))):] {
		s.resources[member][leavingField], s.resources[member]["status"] = true, "STOPPING"
		s.running(member, func() { s.removeVM(member) })
	}
}

func (s *Server) launchMember(group, name string) {
	template := text(s.resources[group], "instanceTemplate")
	vm := convert[compute.Instance](s.resources[pathOf(template, "")]["properties"])
	if vm.Metadata == nil {
		vm.Metadata = &compute.Metadata{}
	}
	vm.Metadata.Items = append(vm.Metadata.Items,
		&compute.MetadataItems{Key: "created-by", Value: &group}, &compute.MetadataItems{Key: "instance-template", Value: &template})
	r := convert[resource](vm)
	r[groupField], r[templateField] = group, template
	s.store(path.Join(path.Dir(path.Dir(group)), "instances", name), r)
}

func (s *Server) actOnGroup(target, verb string, body resource, query url.Values) (resource, error) {
	group := s.resources[target]
	switch verb {
	case "listManagedInstances":
		var managed []resource
		for _, p := range s.members(target) {
			vm := s.resources[p]
			managed = append(managed, resource{
				"instance": vm["selfLink"], "name": vm["name"], "instanceStatus": vm["status"], "version": resource{"instanceTemplate": vm[templateField]},
			})
		}
		return resource{"managedInstances": managed}, nil
	case "listErrors":
		return resource{}, nil
	case "resize":
		size, err := strconv.ParseUint(query.Get("size"), 10, 16)
		if err != nil {
			return nil, err
		}
		group["targetSize"] = size
	case "recreateInstances", "deleteInstances":
		for _, link := range list(body, "instances") {
			member := pathOf(fmt.Sprint(link), projectOf(target))
			if s.resources[member][groupField] != target {
				return nil, notFound(member)
			}
			s.removeVM(member)
			if verb == "recreateInstances" {
				s.launchMember(target, path.Base(member))
			} else {
				group["targetSize"] = convert[compute.InstanceGroupManager](group).TargetSize - 1
			}
		}
	default:
		return nil, fmt.Errorf("fakegce does not serve %s on %s", verb, target)
	}
	s.fillGroup(target)
	return s.done(target), nil
}
