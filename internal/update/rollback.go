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
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Rollback publishes again what groups had before their last replacing change, and stores the specs that they had then.
// With no names it takes every group that has an earlier version. It runs none of kOps's tasks, and previews as Apply does.
func Rollback(ctx context.Context, request Request, names []string) (*ops.UpdateResult, error) {
	request, stored, err := read(ctx, request)
	if err != nil {
		return nil, err
	}
	versions, err := readVersions(ctx, request, stored, names)
	if err != nil {
		return nil, err
	}
	prepared, err := prepareRollback(ctx, request, versions)
	if err != nil {
		return nil, err
	}
	current, err := announce(ctx, prepared, nil)
	if err != nil {
		return nil, err
	}
	if request.Target == stock.TargetDirect {
		if err := publishRollback(ctx, prepared, versions, current.edits); err != nil {
			return nil, err
		}
	}
	return &ops.UpdateResult{
		Findings: prepared.Findings(), Objects: prepared.Objects(), Plan: current.Plan, Refusals: current.refusals,
		Changed: request.dryRun(), Cluster: prepared.Cluster, Cloud: prepared.Cloud,
	}, nil
}

// version is a group's earlier version, parsed.
type version struct {
	*published.Earlier
	group *published.Group
	// spec is nil if it is not known.
	spec *kops.InstanceGroup
	// undone are the fields of the stored spec that go back. Some may never have been published, so the plan would not show them.
	undone []string
}

func (v version) describe() string {
	text := "it goes back to the version that was replaced on " + v.Replaced.Format(time.RFC1123)
	if len(v.undone) > 0 {
		text += ", and so does its stored spec, in " + strings.Join(v.undone, ", ")
	}
	return text
}

func readVersions(ctx context.Context, r Request, stored *published.Manifest, names []string) (map[string]version, error) {
	base, err := r.Clientset.ConfigBaseFor(r.Cluster)
	if err != nil {
		return nil, err
	}
	kept, err := published.ReadEarlier(ctx, base, slices.Sorted(maps.Keys(stored.Groups)))
	if err != nil {
		return nil, err
	}
	versions := map[string]version{}
	for _, ig := range api.KarpenterGroups(r.InstanceGroups) {
		v := version{Earlier: kept[ig.Name]}
		if v.Earlier == nil || len(names) > 0 && !slices.Contains(names, ig.Name) {
			continue
		}
		if v.group, err = v.Group(ig.Name); err == nil {
			v.spec, err = earlierSpec(ig, v.Earlier)
		}
		if err == nil {
			v.undone, err = changedSince(v.InstanceGroup, ig)
		}
		if versions[ig.Name] = v; err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		switch {
		case stored.Groups[name] == nil:
			return nil, fmt.Errorf("%w of %q, as no Karpenter group of that name is published", ErrNoEarlierVersion, name)
		case versions[name].Earlier == nil:
			return nil, fmt.Errorf("%w of %s: it has been rolled back already, or no update has replaced its nodes", ErrNoEarlierVersion, name)
		}
	}
	if len(versions) == 0 {
		return nil, fmt.Errorf("%w of any Karpenter group: each has been rolled back already, or no update has replaced its nodes", ErrNoEarlierVersion)
	}
	return versions, nil
}

// ErrNoEarlierVersion is the error of a rollback that has nothing to go back to.
var ErrNoEarlierVersion = errors.New("there is no earlier version")

// prepareRollback renders the earlier specs for the cluster as it is now, to check the earlier versions against, and then puts those in their place.
func prepareRollback(ctx context.Context, r Request, versions map[string]version) (*Prepared, error) {
	r.InstanceGroups = slices.Clone(r.InstanceGroups)
	for i, ig := range r.InstanceGroups {
		if v, found := versions[ig.Name]; found {
			r.InstanceGroups[i] = cmp.Or(v.spec, ig)
		}
	}
	r.GroupFilter = func(ig *kops.InstanceGroup) bool { return versions[ig.Name].Earlier != nil }
	fresh, err := Prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	restored := &Addon{
		Manifest: &published.Manifest{Controller: fresh.stored.Controller, Groups: maps.Clone(fresh.stored.Groups)},
		Configs:  map[string][]byte{}, Scripts: map[string][]byte{},
	}
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		v := versions[name]
		v.group.KeepPause(fresh.stored)
		findings, err := checkVersion(ctx, fresh, v)
		if err := errors.Join(err, raisePodLimits(v.group, fresh.stored.Groups[name])); err != nil {
			return nil, err
		}
		findings.For(api.KindInstanceGroup, name).Note("", v.describe(), "")
		restored.Manifest.Groups[name], restored.Configs[name], restored.Scripts[name] = v.group, []byte(v.Config), []byte(v.Script)
		restored.Findings = append(restored.Findings, findings...)
	}
	p := *fresh
	p.addonOnly, p.findings, p.addon = true, nil, fresh.addon.with(restored)
	return &p, p.Findings().Err()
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

// publishRollback stores the specs first and drops the earlier versions last, so that a run that is killed can be run again.
func publishRollback(ctx context.Context, p *Prepared, versions map[string]version, edits []live.Comparison) error {
	lock, err := takeLock(ctx, p)
	if err != nil {
		return err
	}
	defer lock.Release()
	history := published.History{Manifest: p.addon.Manifest, Sources: map[string]published.Source{}}
	for name, v := range versions {
		history.Sources[name], history.Dropping = v.Source, append(history.Dropping, name)
		if v.spec == nil {
			continue
		}
		if err := store.UpdateGroup(ctx, p.Clientset, p.Cluster, v.spec); err != nil {
			return err
		}
	}
	state, err := inspect(ctx, p)
	if err == nil {
		err = errors.Join(state.WantStoredChannel(), state.WantHistory(ctx, p.graph.Base, history))
	}
	if err == nil {
		err = lock.Publish(ctx, state)
	}
	if err != nil {
		return err
	}
	return setBack(ctx, p, edits)
}

// maxKubeletSkew is how many minor versions a kubelet may be behind the API server.
const maxKubeletSkew = 3

// earlierSpec returns the stored group with the spec, labels and annotations that it had in the earlier version, or nil if they are not known.
func earlierSpec(stored *kops.InstanceGroup, earlier *published.Earlier) (*kops.InstanceGroup, error) {
	if earlier.InstanceGroup == nil {
		return nil, nil
	}
	object, _, err := kopscodecs.Decode(earlier.InstanceGroup, nil)
	old, ok := object.(*kops.InstanceGroup)
	if err != nil || !ok {
		return nil, fmt.Errorf("reading the InstanceGroup in %s: %w", api.EarlierPath(stored.Name), cmp.Or(err, errors.New("it is of another kind")))
	}
	restored := stored.DeepCopy()
	restored.Spec, restored.Labels, restored.Annotations = old.Spec, old.Labels, old.Annotations
	return restored, nil
}

// raisePodLimits makes the earlier pools' limits on pods hold as many nodes as they are meant to while nodes of the published
// version, which may take more pods, are still there. Karpenter would otherwise find no room to replace those.
func raisePodLimits(earlier, current *published.Group) error {
	limit := func(pool *unstructured.Unstructured, name string) int {
		value, _ := strconv.Atoi(fieldpath.Text(pool.Object, "spec.limits."+name)) // A limit that a patch wrote with a unit stays.
		return value
	}
	for _, pool := range earlier.NodePools {
		i := slices.IndexFunc(current.NodePools, func(other *unstructured.Unstructured) bool { return other.GetName() == pool.GetName() })
		if i < 0 || limit(pool, "pods") == 0 || limit(current.NodePools[i], "nodes") == 0 {
			continue
		}
		if pods := limit(current.NodePools[i], "pods") / limit(current.NodePools[i], "nodes") * limit(pool, "nodes"); pods > limit(pool, "pods") {
			if err := unstructured.SetNestedField(pool.Object, strconv.Itoa(pods), "spec", "limits", "pods"); err != nil {
				return err
			}
		}
	}
	return nil
}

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
