package cloudup

import (
	"cmp"
	"fmt"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
)

// lifecycles are those that kOps gives the tasks of each phase.
type lifecycles struct {
	security, cluster fi.Lifecycle
	overrides         map[string]fi.Lifecycle
	dryRun            bool
}

func lifecyclesOf(phase stock.Phase, target stock.Target, overrides map[string]fi.Lifecycle) lifecycles {
	l := lifecycles{security: fi.LifecycleSync, cluster: fi.LifecycleSync, overrides: overrides, dryRun: target == stock.TargetDryRun}
	switch phase {
	case stock.PhaseNetwork:
		l.security, l.cluster = fi.LifecycleIgnore, fi.LifecycleIgnore
	case stock.PhaseSecurity:
		l.cluster = fi.LifecycleIgnore
	case stock.PhaseCluster:
		l.security = fi.LifecycleExistsAndValidates
		if l.dryRun {
			l.security = fi.LifecycleExistsAndWarnIfChanges
		}
	}
	return l
}

// relaxForDryRun lets a dry run of the cluster phase go on past what earlier phases have not made.
// kOps does this itself only when it knows that the target is a dry run.
func (l lifecycles) relaxForDryRun(tasks map[string]fi.CloudupTask) {
	for _, task := range tasks {
		phased, ok := task.(fi.HasLifecycle)
		if ok && l.dryRun && phased.GetLifecycle() == fi.LifecycleExistsAndValidates && l.overrides[fi.TypeNameForTask(task)] == "" {
			phased.SetLifecycle(fi.LifecycleExistsAndWarnIfChanges)
		}
	}
}

// ofStage2 returns the lifecycle of the tasks that stage 2 stands in for. They must agree:
// a node whose script holds the hash of another config cannot join, and channels trusts the channel's hash.
func (l lifecycles) ofStage2() (fi.Lifecycle, error) {
	files := cmp.Or(l.overrides["ManagedFile"], l.cluster)
	for _, task := range []string{"AddonManifest", "BootstrapChannel", "BootstrapScript"} {
		// A script is computed under any lifecycle but Ignore.
		own := cmp.Or(l.overrides[task], l.cluster)
		if own != files && (task != "BootstrapScript" || own == fi.LifecycleIgnore) {
			return "", fmt.Errorf("the lifecycle overrides give ManagedFile %s and %s %s, which would publish a Karpenter group's config apart from its NodeClass, "+
				"and its new nodes could not join. Give ManagedFile, AddonManifest and BootstrapChannel the same lifecycle", files, task, own)
		}
	}
	return files, nil
}
