package update

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update/report"
)

// lock keeps other runs out, and makes sure that none has come between the plan and now. A run that writes neither addon nor spec gets a nil lease.
func lock(ctx context.Context, p *Prepared) (*published.Lease, error) {
	if !p.writesAddon() && p.Store == nil {
		return nil, nil
	}
	lease, err := published.Lock(ctx, p.graph.Base, p.graph.Model.Cluster)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(lease.Confirm(ctx, p.stored), store.Unchanged(ctx, p.Clientset, p.Cluster.Name, p.SpecDigest)); err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

// stage1 is the target on which kOps's tasks have run.
type stage1 struct {
	target fi.CloudupTarget
	// report takes what a dry run's target writes, until its secrets are taken out.
	report *bytes.Buffer
}

// runStage1 runs kOps's tasks, less those of the Karpenter groups, for as long as the lease holds.
func runStage1(ctx context.Context, p *Prepared, lease *published.Lease) (stage1, error) {
	text := &bytes.Buffer{}
	target, err := p.graph.NewTarget(text)
	if err == nil {
		err = p.graph.Run(ctx, target, p.Retries(p.Target), lease)
	}
	return stage1{target, text}, err
}

// catchUp renders again after stage 1, which may have made the CA or a load balancer, and looks at the store under the lock.
func catchUp(ctx context.Context, p *Prepared, earlier planned) (*Prepared, planned, error) {
	if !p.touchesAddon() || p.Target == stock.TargetDryRun {
		return p, earlier, nil
	}
	next, current := *p, earlier
	var err error
	if next.addon, err = awaitAddress(ctx, p); err != nil {
		return nil, current, err
	}
	switch err = next.Findings().Err(); {
	case err != nil:
	case next.addon != p.addon:
		current, err = announce(ctx, &next, &earlier)
	case p.writesAddon():
		current.state, err = inspect(ctx, p)
	}
	return &next, current, err
}

// runStage2 publishes the addon. A dry run returns the files that would change.
func runStage2(ctx context.Context, p *Prepared, current planned, lease *published.Lease, target fi.CloudupTarget) ([]report.File, error) {
	if !p.touchesAddon() {
		return nil, nil
	}
	files, err := p.addonFiles(ctx)
	if err != nil {
		return nil, err
	}
	if !p.publishes() || p.Target == stock.TargetTerraform && !p.writesAddon() {
		return nil, files.AsTasks(ctx, p.graph, target, p.addon.lifecycle)
	}
	current.state.WantChannel(files.ByLocation()[api.ChannelPath])
	if p.Target == stock.TargetDirect {
		if err := keepHistory(ctx, p, current); err != nil {
			return nil, err
		}
	}
	if p.writesAddon() {
		if err := lease.Publish(ctx, current.state); err != nil {
			return nil, err
		}
		return nil, setBack(ctx, p, current.edits)
	}
	var changes []report.File
	for _, path := range current.state.Changes.Paths() {
		changes = append(changes, report.File{Path: path, Old: current.state.File(path), New: current.state.Changes[path]})
	}
	return changes, nil
}

// finish ends the target, and hands over a dry run's report.
func finish(ctx context.Context, p *Prepared, ran stage1, files []report.File) error {
	if err := p.graph.Finish(ctx, ran.target); err != nil || p.Report == nil && p.Out == io.Discard {
		return err
	}
	found, err := report.Parse(ran.report.String(), func(task string) ([]string, error) { return p.graph.FileVersions(ctx, task) })
	if err != nil {
		return fmt.Errorf("printing the preview: %w", err)
	}
	if found.Files = files; p.Report != nil {
		return p.Report(found)
	}
	_, err = io.WriteString(p.Out, found.Text(report.Style{Details: true}))
	return err
}
