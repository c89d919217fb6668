package cloudup

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

const (
	kindCluster = "Cluster"
	kindGroup   = "InstanceGroup"
)

// providerFor returns nil for a cloud that Karpenter is not supported on.
func providerFor(cluster *kops.Cluster) cloud.Driver {
	driver, _ := drivers.All().For(cluster)
	return driver
}

func isKarpenter(ig *kops.InstanceGroup) bool {
	return ig.Spec.Manager == kops.InstanceManagerKarpenter
}

// checkSpec makes the checks that need no cloud. The renderer is nil unless the Cluster is sound enough to go on with.
func checkSpec(p cloud.Driver, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*render.Renderer, finding.List) {
	var findings finding.List
	enabled, used := cluster.Spec.Karpenter.IsEnabled(), slices.ContainsFunc(groups, isKarpenter)
	if p == nil {
		if enabled || used {
			findings.For(kindCluster, cluster.Name).Error("spec.cloudProvider",
				fmt.Sprintf("Karpenter is supported on aws and gce, not on %q", cluster.GetCloudProvider()), "Remove spec.karpenter, and spec.manager from the groups")
		}
		return nil, findings
	}
	renderer, findings := render.New(p, cluster, groups)
	if used && !enabled {
		findings.For(kindCluster, cluster.Name).Error("spec.karpenter.enabled", "is not true, so nothing would launch the nodes of the groups with manager: Karpenter", "Set it to true")
		return nil, findings
	}
	view := StockView(cluster)
	if view.Spec.IAM == nil {
		// kOps's check of karpenter.enabled would panic.
		view.Spec.IAM = &kops.IAMSpec{}
	}
	faults := validation.ValidateCluster(view, false, vfs.Context)
	// The provider has said what is missing, and where.
	own := faults.Filter(func(err error) bool { return strings.HasPrefix(err.Error(), "spec.karpenter.enabled:") })
	findings = withoutRepeats(findings, input.FromKops(kindCluster, cluster.Name, own))
	if len(faults) > 0 {
		return nil, findings
	}
	return renderer, findings
}

// checkGroupView makes kOps's own checks group by group, where kOps stops at the first that fails and does not name it.
func checkGroupView(cluster *kops.Cluster, view *kops.InstanceGroup, karpenter bool, cloud fi.Cloud) finding.List {
	if !karpenter && (view.Spec.Image == "" || view.Spec.MachineType == "") {
		// The cloud's checks would trip over what kOps has yet to fill in.
		cloud = nil
	}
	findings := input.FromKops(kindGroup, view.Name, validation.CrossValidateInstanceGroup(view, cluster, cloud, false))
	if !karpenter || len(findings) > 0 {
		return findings
	}
	report := findings.For(kindGroup, view.Name)
	context := &model.KopsModelContext{IAMModelContext: iam.IAMModelContext{Cluster: cluster}}
	if _, err := context.GatherSubnets(view); err != nil {
		report.Error("spec.subnets", err.Error(), "List subnets of one type")
	} else if cluster.GetCloudProvider() == kops.CloudProviderGCE && len(view.Spec.Subnets) > 1 {
		report.Error("spec.subnets", "a group on GCE has one subnet", "Keep one, and spread the nodes with spec.zones")
	}
	return findings
}
