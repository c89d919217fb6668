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
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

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
			// A published static pool with maxSize 0 stays static, which a rendering that does not know it cannot show.
			emptied := isStatic(old) && fieldpath.Text(pool.Object, "spec.limits.nodes") == "0"
			if published.Key(old) == published.Key(pool) && isStatic(old) != isStatic(pool) && !emptied {
				to := map[bool]string{true: "static", false: "dynamic"}[isStatic(pool)]
				findings.For(api.KindInstanceGroup, group).Error("spec.minSize", "the API server would refuse to make the published pool "+to,
					fmt.Sprintf(`Leave the sizes, and run "kops-karpenter migrate --instance-group %s --to %s"`, group, to))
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
