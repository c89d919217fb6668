package update

import (
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// checkSpec makes the checks that need no cloud. The renderer is nil unless the Cluster is sound enough to go on with.
func checkSpec(driver cloud.Driver, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*render.Renderer, finding.List) {
	enabled, used := cluster.Spec.Karpenter.IsEnabled(), slices.ContainsFunc(groups, api.IsKarpenter)
	renderer, findings := render.New(driver, cluster, groups)
	if used && !enabled {
		findings.For(api.KindCluster, cluster.Name).Error("spec.karpenter.enabled", "is not true, so nothing would launch the nodes of the groups with manager: Karpenter", "Set it to true")
		return nil, findings
	}
	copied := driver.KopsCluster(cluster)
	if copied.Spec.IAM == nil {
		// kOps's check of karpenter.enabled would panic.
		copied.Spec.IAM = &kops.IAMSpec{}
	}
	faults := validation.ValidateCluster(copied, false, vfs.Context)
	// The provider has said what is missing, and where.
	own := faults.Filter(func(err error) bool { return strings.HasPrefix(err.Error(), "spec.karpenter.enabled:") })
	findings = joinFindings(findings, input.FromKops(api.KindCluster, cluster.Name, own))
	if len(faults) > 0 {
		return nil, findings
	}
	return renderer, findings
}

// checkUnknownCloud refuses Karpenter on a cloud that has no driver. A cluster there that does not use Karpenter is kOps's to update.
func checkUnknownCloud(cause error, cluster *kops.Cluster, groups []*kops.InstanceGroup) (findings finding.List) {
	if cluster.Spec.Karpenter.IsEnabled() || slices.ContainsFunc(groups, api.IsKarpenter) {
		findings.For(api.KindCluster, cluster.Name).Error("spec.cloudProvider", cause.Error(), "Remove spec.karpenter, and spec.manager from the groups")
	}
	return findings
}

// checkGroups makes kOps's own checks group by group, where kOps stops at the first that fails and does not name it.
func checkGroups(driver cloud.Driver, client fi.Cloud, cluster *kops.Cluster, groups []*kops.InstanceGroup) (findings finding.List) {
	cluster = driver.KopsCluster(cluster)
	for i, copied := range kopsgraph.KopsGroups(driver, groups) {
		karpenter, asked := api.IsKarpenter(groups[i]), client
		if !karpenter && (copied.Spec.Image == "" || copied.Spec.MachineType == "") {
			// The cloud's checks would trip over what kOps has yet to fill in.
			asked = nil
		}
		faults := input.FromKops(api.KindInstanceGroup, copied.Name, validation.CrossValidateInstanceGroup(copied, cluster, asked, false))
		if findings = append(findings, faults...); !karpenter || len(faults) > 0 {
			continue
		}
		report := findings.For(api.KindInstanceGroup, copied.Name)
		context := &model.KopsModelContext{IAMModelContext: iam.IAMModelContext{Cluster: cluster}}
		if _, err := context.GatherSubnets(copied); err != nil {
			report.Error("spec.subnets", err.Error(), "List subnets of one type")
		} else if driver.Profile().RegionalSubnets && len(copied.Spec.Subnets) > 1 {
			report.Error("spec.subnets", "a group on "+strings.ToUpper(string(driver.ID()))+" has one subnet", "Keep one, and spread the nodes with spec.zones")
		}
	}
	return findings
}

// checkFilter warns of an update that is limited to no group at all.
func checkFilter(cluster *kops.Cluster, groups []*kops.InstanceGroup, filter func(*kops.InstanceGroup) bool) (findings finding.List) {
	if filter != nil && !slices.ContainsFunc(groups, filter) {
		findings.For(api.KindCluster, cluster.Name).Warning("", "the update is limited to groups that the cluster does not have", "Check the names and roles")
	}
	return findings
}

// joinFindings joins two lists, less the errors of the second about a field that has one in the first.
func joinFindings(first, second finding.List) finding.List {
	type place struct{ object, field string }
	refused := map[place]bool{}
	for _, f := range first {
		if f.Severity == finding.Error {
			refused[place{f.Object, f.Field}] = true
		}
	}
	return slices.Concat(first, slices.DeleteFunc(slices.Clone(second), func(f finding.Finding) bool { return refused[place{f.Object, f.Field}] }))
}
