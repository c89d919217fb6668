package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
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
