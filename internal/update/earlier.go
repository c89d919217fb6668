package update

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// maxKubeletSkew is how many minor versions a kubelet may be behind the API server.
const maxKubeletSkew = 3

// rollbackInput is an earlier version of a group, and the cluster as it is now.
type rollbackInput struct {
	Earlier *published.Earlier
	Group   *published.Group
	// Cluster is as the user wrote it.
	Cluster *kops.Cluster
	// Fresh and FreshConfig are what the group's earlier spec renders to today.
	Fresh       *published.Group
	FreshConfig []byte
	// CA is the certificate that kops-controller's own is signed with, in PEM.
	CA string
	// ImageErrors holds the cloud's answer for each of the group's images that it no longer has.
	ImageErrors map[string]error
}

// checkRollback refuses a version from which no node could join, and warns of what the next update would change again.
func checkRollback(in rollbackInput) (findings finding.List, err error) {
	fields, err := changedSince(in.Earlier.Cluster, in.Cluster)
	if err != nil {
		return nil, err
	}
	report, remedy := findings.For(api.KindInstanceGroup, in.Group.Name), "Correct the spec by hand, and update the cluster"
	if len(fields) > 0 {
		remedy = "Revert " + strings.Join(fields, ", ") + " in the Cluster, or correct the spec by hand, and update the cluster"
	}
	for _, cause := range in.obstacles() {
		report.Error("", "nodes of the earlier version could not join: "+cause, remedy)
	}
	switch same := reflect.DeepEqual(in.Group.NodeClass.Object["spec"], in.Fresh.NodeClass.Object["spec"]); {
	case findings.HasErrors():
	case in.Earlier.InstanceGroup == nil:
		report.Warning("spec", "the earlier version was published without its spec, so the stored spec stays, and the next update would make the change again", "Revert the spec by hand")
	case same:
	case len(fields) > 0:
		findings.For(api.KindCluster, in.Cluster.Name).Warning("spec",
			fmt.Sprintf("a rollback does not change the Cluster, so the next update would replace the nodes of %s again", in.Group.Name), "Revert "+strings.Join(fields, ", "))
	default:
		report.Warning("spec", "the earlier spec renders differently today, as when the name of its image has moved on, so the next update would replace the nodes again",
			"Name the image by its ID, and read the next preview")
	}
	return findings, nil
}

func (in rollbackInput) obstacles() (causes []string) {
	var old, fresh nodeup.Config
	if errors.Join(yaml.Unmarshal([]byte(in.Earlier.Config), &old), yaml.Unmarshal(in.FreshConfig, &fresh)) != nil {
		return []string{"its nodeup config cannot be read"}
	}
	was, is := fi.ValueOf(published.ParseBootConfig(in.Group.Script()).ConfigServer), fi.ValueOf(published.ParseBootConfig(in.Fresh.Script()).ConfigServer)
	// kops-controller refuses a node that expects another keypair than the one that it signs with.
	if !strings.Contains(was.CACertificates, strings.TrimSpace(in.CA)) || old.KeypairIDs[fi.CertificateIDCA] != fresh.KeypairIDs[fi.CertificateIDCA] {
		causes = append(causes, "the cluster's CA has been rotated since")
	}
	if !slices.ContainsFunc(was.Servers, func(server string) bool { return slices.Contains(is.Servers, server) }) {
		causes = append(causes, fmt.Sprintf("the API's address has moved from %s to %s", strings.Join(was.Servers, ", "), strings.Join(is.Servers, ", ")))
	}
	for _, image := range slices.Sorted(maps.Keys(in.ImageErrors)) {
		causes = append(causes, fmt.Sprintf("the image %s is gone (%v)", image, in.ImageErrors[image]))
	}
	kubelet, kubeletErr := util.ParseKubernetesVersion(old.KubernetesVersion)
	server, serverErr := util.ParseKubernetesVersion(in.Cluster.Spec.KubernetesVersion)
	if kubeletErr == nil && serverErr == nil && server.Minor > kubelet.Minor+maxKubeletSkew {
		causes = append(causes, fmt.Sprintf("the kubelet %s is too old for Kubernetes %s", kubelet, server))
	}
	return causes
}

// changedSince lists the fields of a Cluster or an InstanceGroup that differ from those of the earlier version, if that is known.
func changedSince(earlier json.RawMessage, object runtime.Object) ([]string, error) {
	if earlier == nil {
		return nil, nil
	}
	var was, is map[string]any
	now, err := kopscodecs.ToVersionedJSON(object)
	if err := errors.Join(err, json.Unmarshal(earlier, &was), json.Unmarshal(now, &is)); err != nil {
		return nil, fmt.Errorf("comparing the spec with the earlier one: %w", err)
	}
	var fields []string
	for _, path := range []string{"metadata.annotations", "spec"} {
		fields = append(fields, fieldpath.Differences(path, fieldpath.Get(was, path), fieldpath.Get(is, path))...)
	}
	return fields, nil
}

// parseGroup returns nil for a spec that is not known.
func parseGroup(data json.RawMessage) (*kops.InstanceGroup, error) {
	if data == nil {
		return nil, nil
	}
	object, _, err := kopscodecs.Decode(data, nil)
	group, ok := object.(*kops.InstanceGroup)
	if err != nil || !ok {
		return nil, fmt.Errorf("reading a kept InstanceGroup: %w", cmp.Or(err, errors.New("it is of another kind")))
	}
	return group, nil
}

// withEarlierNodes returns a group with all that its nodes are made from as it was earlier. Its sizes, its pace and its settings stay.
func withEarlierNodes(now, earlier *kops.InstanceGroup) *kops.InstanceGroup {
	restored, kept := now.DeepCopy(), now.Spec.DeepCopy()
	restored.Spec, restored.Annotations = *earlier.Spec.DeepCopy(), settings.WithEarlierNodes(now.Annotations, earlier.Annotations)
	spec := &restored.Spec
	spec.MinSize, spec.MaxSize, spec.RollingUpdate = kept.MinSize, kept.MaxSize, kept.RollingUpdate
	spec.Autoscale, spec.AutoscalePriority, spec.InstanceProtection = kept.Autoscale, kept.AutoscalePriority, kept.InstanceProtection
	if spec.MixedInstancesPolicy != nil && kept.MixedInstancesPolicy != nil {
		spec.MixedInstancesPolicy.OnDemandBase = kept.MixedInstancesPolicy.OnDemandBase
	}
	return restored
}

// withEarlierTemplates returns today's pools, each of which launches the nodes that an earlier one did, and the earlier class.
func withEarlierTemplates(today, earlier *published.Group) *published.Group {
	restored := &published.Group{Name: today.Name, NodeClass: earlier.NodeClass, Headroom: today.Headroom}
	for _, own := range today.NodePools {
		pool := own.DeepCopy()
		restored.NodePools = append(restored.NodePools, pool)
		alike := predicates.Filter(earlier.NodePools, func(old *unstructured.Unstructured) bool { return published.IsStatic(old) == published.IsStatic(pool) })
		if len(alike) == 0 {
			continue
		}
		// A static group's pools differ in their zones alone.
		_ = unstructured.SetNestedField(pool.Object, fieldpath.Get(alike[0].Object, "spec.template"), "spec", "template") // A rendered pool has a spec.
		if published.IsStatic(pool) {
			published.SetZones(pool, own)
		}
	}
	return restored
}

func checkVersion(ctx context.Context, fresh *Prepared, v version) (finding.List, error) {
	name := v.group.Name
	in := rollbackInput{
		Earlier: v.Earlier, Group: v.group, Cluster: fresh.Cluster, Fresh: fresh.addon.Manifest.Groups[name], FreshConfig: fresh.addon.Configs[name], ImageErrors: map[string]error{},
	}
	keyset, err := fresh.graph.Keystore.FindKeyset(ctx, fi.CertificateIDCA)
	if err == nil {
		in.CA, err = fi.ValueOf(fi.ValueOf(keyset).Primary).Certificate.AsString()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's CA: %w", err)
	}
	catalog, err := fresh.driver.Catalog(ctx, fresh.Cloud, fresh.Cluster)
	if err != nil {
		return nil, err
	}
	for _, image := range fresh.driver.PinnedImages(v.group.NodeClass) {
		if _, err := catalog.Image(ctx, image); err != nil {
			in.ImageErrors[image] = err
		}
	}
	return checkRollback(in)
}
