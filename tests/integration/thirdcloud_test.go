package integration

import (
	"context"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/metal"
	coreapis "sigs.k8s.io/karpenter/pkg/apis"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// rack is a third cloud, on kOps's bare metal. All of it is in this file, which is the proof that a cloud needs no other.
type rack struct {
	notForUpdates
	cloud.NoHooks
}

// notForUpdates supplies the parts of a Driver that an update does not call. Calling one panics.
type notForUpdates struct{ cloud.Driver }

func (rack) ID() kops.CloudProviderID { return kops.CloudProviderMetal }

func (r rack) NodeClassKind() schema.GroupVersionKind { return r.Traits().NodeClass.WithVersion("v1") }

func (rack) Traits() provider.Traits {
	return provider.Traits{
		NodeClass: schema.GroupKind{Group: "karpenter.example.com", Kind: "RackNodeClass"}, MaxPoolName: 63,
		CPULabel: "karpenter.example.com/cpu", MemoryLabel: "karpenter.example.com/memory", FamilyLabel: "karpenter.example.com/family",
		OtherDisruptions: []string{"Empty", "Underutilized"},
		Fields: provider.Fields{Group: []provider.Field{
			provider.Maps("image", "`diskImage`", provider.To("spec.diskImage")),
			provider.Maps("additionalUserData", "`onBoot`", provider.To("spec.onBoot")),
		}},
	}
}

func (rack) CheckCluster(*kops.Cluster, finding.Reporter)             {}
func (rack) CheckOrdinaryGroup(*kops.InstanceGroup, finding.Reporter) {}
func (rack) CheckImage(string) error                                  { return nil }
func (rack) CheckNodeClass(map[string]any, cloud.Review)              {}
func (rack) Drift() cloud.Drift                                       { return cloud.Drift{} }
func (rack) Profile() cloud.Profile {
	return cloud.Profile{KopsManager: kops.InstanceManagerCloudGroup}
}
func (rack) RemoveCloudGroups(map[string]fi.CloudupTask, *model.KopsModelContext) {}

func (r rack) NodeClass(g *provider.Group) (*provider.NodeClass, error) {
	class := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"diskImage": g.Images[0].ID, "onBoot": g.Script}}}
	class.SetGroupVersionKind(r.NodeClassKind())
	class.SetName(g.InstanceGroup.Name)
	g.Patch(class)
	return &provider.NodeClass{Object: class, CapacityTypes: g.CapacityTypes()}, nil
}

func (rack) KopsCluster(cluster *kops.Cluster) *kops.Cluster {
	cluster = cluster.DeepCopy()
	cluster.Spec.Karpenter = nil
	return cluster
}

func (rack) Targets(c fi.Cloud) (fi.CloudupTarget, string, error) {
	return metal.NewAPITarget(c.(rackCloud).Cloud, nil), "", nil
}

func (rack) Karpenter(context.Context, *cloud.Graph, *kops.KarpenterConfig) (*cloud.Karpenter, error) {
	objects, err := addon.ParseObjects(append(slices.Clip(coreapis.NodePoolCRD), `
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: racknodeclasses.karpenter.example.com}
spec:
  group: karpenter.example.com
  names: {kind: RackNodeClass, plural: racknodeclasses}
  versions:
  - name: v1
    served: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, properties: {diskImage: {type: string, maxLength: 10}, onBoot: {type: string}}}
`...))
	return &cloud.Karpenter{Objects: objects}, err
}

func (r rack) Catalog(context.Context, fi.Cloud, *kops.Cluster) (provider.Catalog, error) {
	return r, nil
}

func (rack) Image(_ context.Context, name string) (provider.Image, error) {
	return provider.Image{ID: name, Architecture: "amd64"}, nil
}

func (rack) MachineType(context.Context, string) (provider.MachineType, error) {
	return provider.MachineType{Architecture: "amd64"}, nil
}

// rackSimulator lets the test run with no network.
type rackSimulator struct{}

type rackCloud struct{ *metal.Cloud }

func (rackSimulator) ID() kops.CloudProviderID              { return kops.CloudProviderMetal }
func (rackSimulator) Bucket(*kops.Cluster) (string, string) { return "s3", "" }
func (rackSimulator) CompleteNetwork(cloud.World)           {}
func (rackSimulator) TypeArchitecture(string) string        { return "amd64" }
func (rackSimulator) Forget()                               {}
func (rackCloud) AssumeLoadBalancer(context.Context) error  { return nil }

func (rackSimulator) NewCloud(context.Context, cloud.World) (cloud.Simulated, error) {
	return rackCloud{&metal.Cloud{}}, nil
}

func rackSpec(t *testing.T, image string) ops.Spec {
	return parseSpec(t, []byte(`
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.example.com, labels: {alpha.kops.k8s.io/cloud: metal}}
spec:
  api: {dns: {}}
  masterPublicName: 192.0.2.1
  authorization: {rbac: {}}
  channel: none
  configBase: s3://state/shop.example.com
  etcdClusters:
  - {name: main, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  - {name: events, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  karpenter: {enabled: true}
  kubernetesVersion: 1.34.3
  networkCIDR: 10.0.0.0/16
  networking: {cni: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  subnets: [{name: main, zone: main, type: Public, cidr: 10.0.0.0/24}]
  topology: {dns: {type: None}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: control-plane}
spec: {role: Master, image: base, machineType: large, minSize: 1, maxSize: 1, subnets: [main]}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: general}
spec: {role: Node, manager: Karpenter, image: `+image+`, machineType: large, subnets: [main]}
`))
}

func TestAThirdCloudIsRenderedPlannedAndPublished(t *testing.T) {
	simulated := must(sim.Start(t.Context(), []cloud.Simulator{rackSimulator{}}, rackSpec(t, "first")))
	t.Cleanup(simulated.Close)
	w := &world{World: simulated, t: t}
	apply := func(registry cloud.Registry, image string) (*ops.UpdateResult, error) {
		w.load(rackSpec(t, image))
		return update.Apply(t.Context(), w.Request(registry, ops.UpdateOptions{Target: stock.TargetDirect}))
	}
	if _, err := apply(drivers.All(), "first"); err == nil || !strings.Contains(err.Error(), `supported on aws and gce, not on "metal"`) {
		t.Fatalf("without its driver: %v", err)
	}

	registry := append(drivers.All(), rack{})
	must(apply(registry, "first"))
	group := w.manifest().Groups["general"]
	if group == nil || group.NodeClass.GetKind() != "RackNodeClass" || len(group.NodePools) != 1 || group.Script() != w.files()[api.ScriptPath("general")] {
		t.Fatalf("the published group is %+v", group)
	}
	if !strings.Contains(w.files()[api.ChannelPath], "kind: RackNodeClass") {
		t.Error("the channel does not prune the cloud's NodeClass")
	}
	if again := must(apply(registry, "first")).Plan; again.HasChanges() {
		t.Errorf("a second update plans %+v", again)
	}
	if changed := must(apply(registry, "second")).Plan.Groups[0]; !changed.ReplacesNodes || !slices.Equal(changed.Reasons, []string{"image changed"}) {
		t.Errorf("a new image plans %+v", changed)
	}
	if _, err := apply(registry, "longer-than-the-crd-allows"); err == nil || !strings.Contains(err.Error(), "InstanceGroup/general: spec.image") {
		t.Errorf("an image that the CRD refuses: %v", err)
	}
}
