package update

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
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

// checkDisabling refuses to turn Karpenter off under its pools: channels uninstalls nothing, so they would run on unseen.
func checkDisabling(cluster *kops.Cluster, stored *published.Manifest) (findings finding.List) {
	if cluster.Spec.Karpenter.IsEnabled() {
		return nil
	}
	for name := range stored.Groups {
		findings.For(api.KindCluster, cluster.Name).Error("spec.karpenter.enabled", "is off, while the NodePool of the group "+name+" is still published and its nodes would run on",
			"Turn it back on, remove the group and update, and then turn it off")
	}
	return findings
}

// CheckPoolKinds refuses to turn a published pool from static to dynamic, or back. It is for an edit, which has no CRDs to admit the objects by.
func CheckPoolKinds(stored *published.Manifest, objects []*unstructured.Unstructured) (findings finding.List) {
	isStatic := func(pool *unstructured.Unstructured) bool { return fieldpath.Get(pool.Object, "spec.replicas") != nil }
	for _, pool := range objects {
		group := published.OwnerOf(pool)
		for _, old := range fi.ValueOf(stored.Groups[group]).NodePools {
			// An update keeps a published static pool static when maxSize is 0. This rendering was made without the published pools, so it shows a dynamic one.
			emptied := isStatic(old) && fieldpath.Text(pool.Object, "spec.limits.nodes") == "0"
			if published.Key(old) == published.Key(pool) && isStatic(old) != isStatic(pool) && !emptied {
				to := map[bool]string{true: "static", false: "dynamic"}[isStatic(pool)]
				findings.For(api.KindInstanceGroup, group).Error("spec.minSize", "the API server would refuse to make the published pool "+to,
					fmt.Sprintf(`Leave the sizes, and run "kops-karpenter migrate --instance-group %s --to %s"`, words.Shell(group), to))
			}
		}
	}
	return findings
}

// checkLegacyAddon refuses to replace Karpenter v0.x: no later release drains its nodes or clears their finalizers.
func checkLegacyAddon(cluster *kops.Cluster, groups []*kops.InstanceGroup, stored *published.Manifest) (findings finding.List) {
	legacy := slices.ContainsFunc(stored.Controller, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Provisioner" || strings.HasSuffix(o.GetKind(), "NodeTemplate")
	})
	migrating := slices.ContainsFunc(groups, func(ig *kops.InstanceGroup) bool { return ig.Annotations[api.MigrationAnnotation] != "" })
	if legacy && !migrating {
		findings.For(api.KindCluster, cluster.Name).Error("spec.karpenter", "the cluster runs Karpenter v0.x, whose nodes a later controller would abandon",
			fmt.Sprintf("Run kops-karpenter migrate --name %s", cluster.Name))
	}
	return findings
}

// checkIssuer warns when the API server will stop accepting the tokens that pods hold now, as it does when a running cluster
// gains the discovery store that Karpenter needs. completed is the Cluster with kOps's defaults.
func checkIssuer(ctx context.Context, completed *kops.Cluster, base vfs.Path) (findings finding.List, err error) {
	data, err := base.Join(registry.PathClusterCompleted).ReadFile(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	// Both API versions spell these fields alike.
	var running struct {
		Spec struct {
			KubeAPIServer struct {
				ServiceAccountIssuer string `json:"serviceAccountIssuer"`
			} `json:"kubeAPIServer"`
		} `json:"spec"`
	}
	if err == nil {
		err = yaml.Unmarshal(data, &running)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the spec that the cluster runs on: %w", err)
	}
	server := fi.ValueOf(completed.Spec.KubeAPIServer)
	was, is := running.Spec.KubeAPIServer.ServiceAccountIssuer, fi.ValueOf(server.ServiceAccountIssuer)
	if was != "" && was != is && !slices.Contains(server.AdditionalServiceAccountIssuers, was) {
		findings.For(api.KindCluster, completed.Name).Warning("spec.serviceAccountIssuerDiscovery",
			fmt.Sprintf("the service account issuer changes from %s to %s, so once the control plane is rolled, the tokens that running pods hold stop working", was, is),
			fmt.Sprintf("First add %s to spec.kubeAPIServer.additionalServiceAccountIssuers, then update and roll the control plane, and remove it a day later, when all tokens have been renewed", was))
	}
	return findings, nil
}

// checkKubeletSkew refuses to raise a group's kubelets, and is for when the control plane's version is unknown. configs holds the new nodeup configs.
// kOps carries on in that case, but an ordinary group's nodes wait for a rolling update, and Karpenter's do not.
func checkKubeletSkew(ctx context.Context, cluster *kops.Cluster, base vfs.Path, stored *published.Manifest, configs map[string][]byte) (findings finding.List, err error) {
	for _, old := range stored.SortedGroups() {
		config := configs[old.Name]
		if hash, err := published.ConfigHash(old.Script()); config == nil || err == nil && hash == published.HashOfConfig(config) {
			continue
		}
		oldConfig, err := base.Join(api.ConfigPath(old.Name)).ReadFile(ctx)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("reading the published config of group %s: %w", old.Name, err)
		}
		if from, to := kubeletVersion(oldConfig), kubeletVersion(config); rises(from, to) {
			findings.For(api.KindCluster, cluster.Name).Error("spec.kubernetesVersion",
				fmt.Sprintf("Karpenter would start kubelets %s in place of %s at once, and the control plane's running version could not be read", to, from),
				"Make the cluster reachable through your kubeconfig and run reconcile cluster, or pass --ignore-kubelet-version-skew")
			break
		}
	}
	return findings, nil
}

// kubeletVersion is empty for a config that cannot be read, which the update is about to replace.
func kubeletVersion(config []byte) string {
	var parsed nodeup.Config
	if yaml.Unmarshal(config, &parsed) != nil {
		return ""
	}
	return parsed.KubernetesVersion
}

func rises(from, to string) bool {
	if from == "" {
		return false
	}
	old, oldErr := util.ParseKubernetesVersion(from)
	next, nextErr := util.ParseKubernetesVersion(to)
	return oldErr == nil && nextErr == nil && next.GT(*old)
}
