package groups

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/revision"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update/plan"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// revisionOf returns the revision that a group has as long as nothing moves it.
func (in Input) revisionOf(ig *kops.InstanceGroup) revision.Number {
	if in.Renderer.Compatible(ig) {
		return revision.First
	}
	if number := in.Assume.Revisions[ig.Name]; number != 0 {
		return number
	}
	if number, ours := in.Running.Revision(ig.Name); ours {
		return number
	}
	return revision.Latest
}

// behind reports whether a later revision is open to the group.
func (in Input) behind(r *rendering) bool {
	return r.group != nil && r.group.Revision() < revision.Latest && !in.Renderer.Compatible(r.ig)
}

// replacedAnyway returns the groups that are behind, and whose nodes the update replaces to the last one.
func (in Input) replacedAnyway(renderings []*rendering) (replaced map[string]bool, err error) {
	replaced = map[string]bool{}
	change := plan.Input{
		Driver: in.Driver, Default: in.Validator.Default,
		Old: plan.Side{Manifest: in.Running.Manifest}, New: plan.Side{Manifest: &published.Manifest{Groups: map[string]*published.Group{}}},
	}
	for _, r := range renderings {
		if in.behind(r) && !r.unchanged && in.Running.Manifest.Groups[r.ig.Name] != nil {
			change.New.Manifest.Groups[r.ig.Name] = r.group
		}
	}
	if len(change.New.Manifest.Groups) == 0 {
		return replaced, nil
	}
	if change.Facts, err = in.Ask(plan.Ask(in.Driver, change.Old.Manifest, change.New.Manifest)); err != nil {
		return nil, err
	}
	for name := range change.New.Manifest.Groups {
		// Objects that cannot be read are admission's to report.
		all, err := plan.ReplacesAll(change, name)
		replaced[name] = all && err == nil
	}
	return replaced, nil
}

// missedFixes returns the fixes of later revisions that would change a rendering, which has those in given already.
func (in Input) missedFixes(r *rendering, given ...revision.Fix) (missed []revision.Fix, err error) {
	asked := r.fixes.Missed()
	for _, fix := range asked {
		more := append(slices.Clip(given), fix)
		fixed, err := in.render(r.ig, r.group.Revision(), more...)
		if err != nil {
			return nil, err
		}
		if fixed.group == nil || reflect.DeepEqual(fixed.group, r.group) {
			continue
		}
		missed = append(missed, fix)
		// One fix may bring another into play.
		fixed.fixes.Forget(asked)
		further, err := in.missedFixes(fixed, more...)
		if err != nil {
			return nil, err
		}
		missed = append(missed, further...)
	}
	return slices.Compact(slices.Sorted(slices.Values(missed))), nil
}

// advance moves a group that is behind to the latest revision if that is asked for or costs no node, and else says what it misses.
func (in Input) advance(r *rendering, replacedAnyway bool) (*rendering, error) {
	missed, err := in.missedFixes(r)
	if err != nil {
		return nil, err
	}
	var faults, causes []string
	for _, fix := range missed {
		faults, causes = append(faults, fix.Row().Fault), append(causes, fix.Row().Cause)
	}
	options := in.sourceOf(r.ig.Name).Settings
	if replacedAnyway || options.LatestRevision {
		latest, err := in.render(r.ig, revision.Latest)
		if err != nil {
			return nil, err
		}
		latest.taken, latest.unchanged = plan.Fixes{Causes: causes, Without: r.group, Config: r.config}, r.unchanged && len(missed) == 0
		return latest, nil
	}
	if len(missed) > 0 {
		var note finding.List
		note.For(api.KindInstanceGroup, r.ig.Name).Note(settings.Field(api.SettingsAnnotation, "revision"),
			fmt.Sprintf("the group stays at revision %d, so that its nodes stay. At that revision, %s", r.group.Revision(), strings.Join(faults, "; ")),
			"The next change that replaces all its nodes corrects this. To correct it now, which may replace them, add the setting revision: latest")
		r.findings = append(r.findings, options.Accepted(note)...)
	}
	return r, nil
}

// Tolerate turns into warnings the errors that an earlier release did not raise, for the groups that the update leaves as they are published.
func (a *Addon) Tolerate(findings finding.List) finding.List {
	var kept finding.List
	for _, f := range findings {
		name, ofGroup := strings.CutPrefix(f.Object, api.KindInstanceGroup+"/")
		if options, unchanged := a.unchanged[name]; ofGroup && unchanged {
			kept = append(kept, tolerate(finding.List{f}, options)...)
		} else {
			kept = append(kept, f)
		}
	}
	return kept
}

func tolerate(findings finding.List, options func() settings.Group) (kept finding.List) {
	for _, f := range findings {
		if !f.Recent || f.Severity != finding.Error {
			kept = append(kept, f)
			continue
		}
		f.Severity = finding.Warning
		f.Cause += " (this is published already, and stops the next change to the group)"
		kept = append(kept, options().Accepted(finding.List{f})...)
	}
	return kept
}

// AssumeBefore returns what a diff takes to be published. It cannot know a group's revision,
// so it takes the first for one that the change asks to move to the latest, and the latest for all others.
func AssumeBefore(from *kops.Cluster, fromGroups []*kops.InstanceGroup, to *kops.Cluster, toGroups []*kops.InstanceGroup) Assumption {
	a := Assumption{Published: true, Revisions: map[string]revision.Number{}, Static: map[string]bool{}}
	for _, ig := range toGroups {
		a.Static[ig.Name] = fi.ValueOf(ig.Spec.MinSize) > 0
	}
	if from == nil || to == nil {
		return a
	}
	before := askForLatest(from, fromGroups)
	for name := range askForLatest(to, toGroups) {
		if !before[name] {
			a.Revisions[name] = revision.First
		}
	}
	return a
}

func askForLatest(cluster *kops.Cluster, groups []*kops.InstanceGroup) map[string]bool {
	names := map[string]bool{}
	defaults, _ := settings.ForCluster(cluster)
	for _, ig := range groups {
		if options, _ := defaults.ForGroup(ig); options.LatestRevision {
			names[ig.Name] = true
		}
	}
	return names
}
