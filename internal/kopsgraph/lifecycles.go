package kopsgraph

import (
	"cmp"
	"fmt"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
)

// setLifecycles works out the lifecycles that kOps gives the tasks of each phase.
func (g *Graph) setLifecycles() {
	dryRun := g.Options.Target == stock.TargetDryRun
	g.SecurityLifecycle, g.ClusterLifecycle = fi.LifecycleSync, fi.LifecycleSync
	switch g.Options.Phase {
	case stock.PhaseNetwork:
		g.SecurityLifecycle, g.ClusterLifecycle = fi.LifecycleIgnore, fi.LifecycleIgnore
	case stock.PhaseSecurity:
		g.ClusterLifecycle = fi.LifecycleIgnore
	case stock.PhaseCluster:
		g.SecurityLifecycle = fi.LifecycleExistsAndValidates
		if dryRun {
			g.SecurityLifecycle = fi.LifecycleExistsAndWarnIfChanges
		}
	}
	// A dry run of the cluster phase goes on past what earlier phases have not made.
	// kOps sees to that only when it knows that the target is a dry run.
	for _, task := range g.Tasks {
		phased, ok := task.(fi.HasLifecycle)
		if ok && dryRun && phased.GetLifecycle() == fi.LifecycleExistsAndValidates && g.LifecycleOverrides[fi.TypeNameForTask(task)] == "" {
			phased.SetLifecycle(fi.LifecycleExistsAndWarnIfChanges)
		}
	}
}

// AddonLifecycle returns the lifecycle of the tasks that stage 2 replaces. They must agree:
// a node whose script holds the hash of another config cannot join, and channels trusts the channel's hash.
func (g *Graph) AddonLifecycle() (fi.Lifecycle, error) {
	files := cmp.Or(g.LifecycleOverrides["ManagedFile"], g.ClusterLifecycle)
	for _, task := range []string{"AddonManifest", "BootstrapChannel", "BootstrapScript"} {
		// A script is computed under any lifecycle but Ignore.
		own := cmp.Or(g.LifecycleOverrides[task], g.ClusterLifecycle)
		if own != files && (task != "BootstrapScript" || own == fi.LifecycleIgnore) {
			return "", fmt.Errorf("the lifecycle overrides give ManagedFile %s and %s %s, which would publish a Karpenter group's config apart from its NodeClass, "+
				"and its new nodes could not join. Give ManagedFile, AddonManifest and BootstrapChannel the same lifecycle", files, task, own)
		}
	}
	return files, nil
}
