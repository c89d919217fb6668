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

// touchesAddon reports whether there is an addon, and the phase does not skip it.
func (p *Prepared) touchesAddon() bool {
	return p.addon != nil && p.addon.lifecycle != fi.LifecycleIgnore
}

// publishes reports whether the update brings the addon in line with the spec, or would if it were no dry run.
func (p *Prepared) publishes() bool { return p.addon != nil && p.addon.lifecycle == fi.LifecycleSync }

// writesAddon reports whether this process writes the addon to the store, rather than Terraform or nobody.
func (p *Prepared) writesAddon() bool {
	return p.publishes() && (p.Target == stock.TargetDirect || p.Target == stock.TargetTerraform && !featureflag.TerraformManagedFiles.Enabled())
}
