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

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// ErrNoEarlierVersion is the error of a rollback that has nothing to go back to.
var ErrNoEarlierVersion = errors.New("there is no earlier version")

// Failure is a canary that has failed.
type Failure struct {
	// Update is the history's entry for the change, and Group the one whose new nodes did not pass.
	Update       int
	Group, Cause string
}

// Rollback publishes again what the groups' nodes were made from before their last replacing change, and stores that in their specs.
// With no names it takes back the last update that replaced nodes. It runs none of kOps's tasks, and previews as Apply does.
func Rollback(ctx context.Context, request Request, names []string) (*ops.UpdateResult, error) {
	request, found, err := read(ctx, request)
	if err == nil && len(names) == 0 {
		names, err = found.lastReplaced()
	}
	if err != nil {
		return nil, err
	}
	return rollBack(ctx, request, found, names, nil)
}

// GoBack is Rollback for the group whose canary has failed, and for those that the same update still holds. It leaves them held, and names them.
func GoBack(ctx context.Context, request Request, failure Failure) ([]string, error) {
	request, found, err := read(ctx, request)
	if err != nil {
		return nil, err
	}
	names := predicates.Filter(slices.Sorted(maps.Keys(found.earlier)), func(name string) bool {
		hold := fi.ValueOf(found.stored.Groups[name].Hold())
		return found.earlier[name].Update == failure.Update && (name == failure.Group || hold.Update == failure.Update && hold.Canary)
	})
	if !slices.Contains(names, failure.Group) {
		return nil, fmt.Errorf("%w of %s from before this change, as another command has changed the group meanwhile", ErrNoEarlierVersion, failure.Group)
	}
	// Nobody is there to be asked, and what ran before is the best that is known.
	request.Consent = ops.Consent{AcceptReplacement: true, AcceptPoolDeletion: true, AcceptUnschedulable: true}
	_, err = rollBack(ctx, request, found, names, &failure)
	return names, err
}

// lastReplaced names the groups that the last update to replace nodes has changed, less those that have been rolled back since.
func (p past) lastReplaced() ([]string, error) {
	compare := func(a, b *published.Earlier) int {
		return cmp.Or(cmp.Compare(a.Update, b.Update), a.Replaced.Compare(b.Replaced))
	}
	kept := slices.Sorted(maps.Keys(p.earlier))
	if len(kept) == 0 {
		return nil, fmt.Errorf("%w of any Karpenter group: each has been rolled back already, or no update has replaced its nodes", ErrNoEarlierVersion)
	}
	newest := slices.MaxFunc(lo.Values(p.earlier), compare)
	// A file that is damaged does not say which update it is of.
	names := predicates.Filter(kept, func(name string) bool {
		return p.earlier[name].Err != nil && p.history.Of(p.history.LastReplacing, name).Group != "" ||
			compare(p.earlier[name], newest) == 0 && newest.Update >= p.history.LastReplacing && (newest.Update > 0 || !newest.Replaced.Before(p.history.Undone))
	})
	if len(names) == 0 {
		return nil, fmt.Errorf("%w from before the last update that replaced nodes: it has been rolled back already. "+
			"To take back an older update, name its groups with --instance-group. These have an earlier version: %s", ErrNoEarlierVersion, strings.Join(kept, ", "))
	}
	return names, nil
}

func rollBack(ctx context.Context, request Request, found past, names []string, failure *Failure) (*ops.UpdateResult, error) {
	versions, err := readVersions(ctx, request, found, names)
	if err != nil {
		return nil, err
	}
	prepared, err := prepareRollback(ctx, request, found, versions)
	if err != nil {
		return nil, err
	}
	if prepared.failure = failure; failure != nil && fi.ValueOf(found.stored.Groups[failure.Group].Hold()).Failure == "" &&
		found.stored.Groups[failure.Group].SameNodes(prepared.addon.Manifest.Groups[failure.Group]) {
		return nil, fmt.Errorf("%w of %s that makes other nodes", ErrNoEarlierVersion, failure.Group)
	}
	current, err := announce(ctx, prepared, nil)
	if err == nil {
		prepared, current, err = withHolds(ctx, prepared, current)
	}
	if err == nil && request.Target == stock.TargetDirect {
		err = publishRollback(ctx, prepared, versions, current)
	}
	if err != nil {
		return nil, err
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
	// toStore is the stored spec with the earlier nodes. toPublish is the same for the spec that was last published, so that a rollback
	// sets off no edit that has only been stored. Both are nil if the earlier spec is not known.
	toStore, toPublish *kops.InstanceGroup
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

func readVersions(ctx context.Context, r Request, found past, names []string) (map[string]version, error) {
	base, err := r.Clientset.ConfigBaseFor(r.Cluster)
	if err != nil {
		return nil, err
	}
	sources, err := published.ReadSources(ctx, base, found.stored)
	if err != nil {
		return nil, err
	}
	versions := map[string]version{}
	for _, name := range names {
		stored := api.GroupNamed(api.KarpenterGroups(r.InstanceGroups), name)
		switch {
		case stored == nil || found.stored.Groups[name] == nil:
			return nil, fmt.Errorf("%w of %q, as no Karpenter group of that name is published", ErrNoEarlierVersion, name)
		case found.earlier[name] == nil:
			return nil, fmt.Errorf("%w of %s: it has been rolled back already, or no update has replaced its nodes", ErrNoEarlierVersion, name)
		}
		if versions[name], err = parseVersion(found.earlier[name], stored, sources[name]); err != nil {
			return nil, fmt.Errorf("%s cannot be rolled back: %w. Revert its spec and update the cluster, and name any other group to roll back with --instance-group", name, err)
		}
	}
	return versions, nil
}

func parseVersion(earlier *published.Earlier, stored *kops.InstanceGroup, source published.Source) (v version, err error) {
	v.Earlier = earlier
	if v.group, err = earlier.Group(stored.Name); err != nil {
		return v, err
	}
	if hash, _ := published.ConfigHash(v.group.Script()); hash != published.HashOfConfig([]byte(earlier.Config)) {
		return v, fmt.Errorf("the nodeup config in %s is not the one that its script expects, so no node could join", api.EarlierPath(stored.Name))
	}
	old, oldErr := parseGroup(earlier.InstanceGroup)
	current, currentErr := parseGroup(source.InstanceGroup)
	if err := cmp.Or(oldErr, currentErr); err != nil || old == nil {
		return v, err
	}
	v.toStore, v.toPublish = withEarlierNodes(stored, old), withEarlierNodes(cmp.Or(current, stored), old)
	before, err := kopscodecs.ToVersionedJSON(stored)
	if err == nil {
		v.undone, err = changedSince(before, v.toStore)
	}
	return v, err
}

// prepareRollback renders the restored specs for the cluster as it is now, checks the earlier versions against that, and puts their nodes in it.
func prepareRollback(ctx context.Context, r Request, found past, versions map[string]version) (*Prepared, error) {
	r.InstanceGroups = lo.Map(r.InstanceGroups, func(ig *kops.InstanceGroup, _ int) *kops.InstanceGroup {
		return cmp.Or(versions[ig.Name].toPublish, ig)
	})
	r.goingBack, r.GroupFilter = true, func(ig *kops.InstanceGroup) bool { return versions[ig.Name].Earlier != nil }
	fresh, err := prepare(ctx, r, found)
	if err != nil {
		return nil, err
	}
	if keepOnePool(r.InstanceGroups, versions, fresh.addon.Manifest) {
		if fresh, err = prepare(ctx, r, found); err != nil {
			return nil, err
		}
	}
	restored := &Addon{
		Manifest: &published.Manifest{Controller: found.stored.Controller, Groups: maps.Clone(found.stored.Groups)},
		Configs:  map[string][]byte{}, Scripts: map[string][]byte{},
	}
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		v := versions[name]
		findings, err := checkVersion(ctx, fresh, v)
		if err != nil {
			return nil, err
		}
		findings.For(api.KindInstanceGroup, name).Note("", v.describe(), "")
		restored.Manifest.Groups[name] = withEarlierTemplates(fresh.addon.Manifest.Groups[name], v.group)
		restored.Configs[name], restored.Scripts[name], restored.Findings = []byte(v.Config), []byte(v.Script), append(restored.Findings, findings...)
	}
	p := *fresh
	p.restored, p.findings, p.addon = lo.MapValues(versions, func(v version, _ string) time.Time { return v.Replaced }), nil, fresh.addon.with(restored)
	return &p, p.Findings().Err()
}

// keepOnePool gives "spread: any" to the groups whose earlier version had one static pool by an earlier release's default. It reports whether there is any.
func keepOnePool(groups []*kops.InstanceGroup, versions map[string]version, today *published.Manifest) (changed bool) {
	for i, ig := range groups {
		v := versions[ig.Name]
		if v.group == nil || len(v.group.StaticPools()) != 1 || len(today.Groups[ig.Name].StaticPools()) < 2 {
			continue
		}
		groups[i], changed = ig.DeepCopy(), true
		for _, spec := range lo.Compact([]*kops.InstanceGroup{groups[i], v.toStore, v.toPublish}) {
			draft.SetSetting(spec, "spread", settings.SpreadAny)
		}
	}
	return changed
}

// publishRollback stores the specs first and drops the earlier versions last, so that a run that is killed can be run again.
func publishRollback(ctx context.Context, p *Prepared, versions map[string]version, current planned) error {
	lock, err := takeLock(ctx, p)
	if err != nil {
		return err
	}
	defer lock.Release()
	kept := published.Versions{Manifest: p.addon.Manifest, Sources: map[string]published.Source{}, Dropping: lo.Keys(versions)}
	for name, v := range versions {
		source := published.Source{Cluster: v.Cluster}
		if v.toStore != nil {
			// A program may hold groups that it has not stored.
			if err := store.UpdateGroup(ctx, p.Clientset, p.Cluster, v.toStore); client.IgnoreNotFound(err) != nil {
				return err
			}
			if source.InstanceGroup, err = kopscodecs.ToVersionedJSON(v.toPublish); err != nil {
				return err
			}
		}
		kept.Sources[name] = source
	}
	if current.state, err = inspect(ctx, p); err != nil {
		return err
	}
	noteRollback(p, versions, current)
	if err := errors.Join(current.state.WantStoredChannel(), current.state.WantVersions(ctx, p.graph.Base, kept)); err != nil {
		return err
	}
	if err := lock.Publish(ctx, current.state); err != nil {
		return err
	}
	return setBack(ctx, p, current.edits)
}
