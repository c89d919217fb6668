package update

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Findings returns all findings, the gravest first.
func (p *Prepared) Findings() finding.List {
	if p.addon == nil {
		return p.findings.Sorted()
	}
	return joinFindings(p.findings, p.addon.Findings).Sorted()
}

// Manifest returns what the update publishes, which is nothing for a cluster without Karpenter.
func (p *Prepared) Manifest() *published.Manifest { return p.side().Manifest }

// Objects returns the NodeClasses and NodePools, by group.
func (p *Prepared) Objects() []*unstructured.Unstructured { return p.Manifest().GroupObjects() }

// Files returns every file that the update would write to the cluster's folder, keys and secrets aside.
func (p *Prepared) Files(ctx context.Context) (map[string][]byte, error) {
	if p.graph == nil {
		return nil, nil
	}
	files, err := p.graph.Files(ctx, p.Retries(p.Target))
	if err != nil || p.addon == nil {
		return files, err
	}
	own, err := p.addonFiles(ctx)
	maps.Copy(files, own.ByLocation())
	return files, err
}

// addonFiles returns the files of stage 2. The other addons' tasks must have run.
func (p *Prepared) addonFiles(ctx context.Context) (addonFiles, error) {
	files, err := p.addon.files()
	if err != nil {
		return nil, err
	}
	return files.WithChannel(ctx, p.addon.channel, p.addon.Manifest.Entry(p.driver.Traits().NodeClass))
}

func (p *Prepared) side() planner.Side {
	if p.addon == nil {
		return planner.Side{Manifest: &published.Manifest{}}
	}
	return planner.Side{Manifest: p.addon.Manifest, Configs: p.addon.Configs}
}

// managers tells for each group whether Karpenter manages it. One that a partial update keeps counts as managed.
func (p *Prepared) managers() map[string]bool {
	managed := map[string]bool{}
	for _, ig := range p.InstanceGroups {
		managed[ig.Name] = api.IsKarpenter(ig)
	}
	for name := range p.addon.Manifest.Groups {
		managed[name] = true
	}
	return managed
}

// publisher is who brings the addon in line with the spec.
type publisher int

const (
	// nobody: there is no addon, or the phase skips it.
	nobody publisher = iota
	// kopsChecks: a lifecycle leaves the addon as it is, and kOps's tasks only compare it.
	kopsChecks
	// terraform writes the files that the tasks hand to it.
	terraform
	// laterRun: this one is a dry run.
	laterRun
	thisProcess
)

func choosePublisher(target stock.Target, lifecycle fi.Lifecycle) publisher {
	switch {
	case lifecycle == fi.LifecycleIgnore:
		return nobody
	case lifecycle != fi.LifecycleSync:
		return kopsChecks
	case target == stock.TargetDryRun:
		return laterRun
	case target == stock.TargetTerraform && featureflag.TerraformManagedFiles.Enabled():
		return terraform
	}
	return thisProcess
}

// publishes reports whether the addon changes with the spec, so that there is a plan.
func (p *Prepared) publishes() bool { return p.publisher >= terraform }

// Render returns what an update would publish, and writes nothing.
func Render(ctx context.Context, r Request, withFiles bool) (*ops.RenderResult, error) {
	r.Target = stock.TargetDryRun
	prepared, err := Prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	result := &ops.RenderResult{Objects: prepared.Objects(), Findings: prepared.Findings()}
	if withFiles {
		result.Files, err = prepared.Files(ctx)
	}
	return result, err
}
