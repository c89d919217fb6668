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
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/state/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update/publish"
	"github.com/kops-karpenter/kops-karpenter/internal/update/redact"
)

// lock keeps other runs out, and makes sure that none has come between the plan and now. A run that writes no addon gets a nil lease.
func lock(ctx context.Context, p *Prepared) (*published.Lease, error) {
	if !p.writesAddon() {
		return nil, nil
	}
	lease, err := published.Lock(ctx, p.graph.Base, p.graph.Model.Cluster)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(lease.Confirm(ctx, p.stored), store.Unchanged(ctx, p.Clientset, p.Cluster.Name, p.specDigest)); err != nil {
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
	report := &bytes.Buffer{}
	target, err := p.graph.NewTarget(report)
	if err == nil {
		err = p.graph.Run(ctx, target, p.Retries(p.Target), lease)
	}
	return stage1{target, report}, err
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

// runStage2 publishes the addon. It reports whether a dry run found a file to change.
func runStage2(ctx context.Context, p *Prepared, current planned, lease *published.Lease, target fi.CloudupTarget) (bool, error) {
	if !p.touchesAddon() {
		return false, nil
	}
	files, err := p.addonFiles(ctx)
	if err != nil {
		return false, err
	}
	if !p.publishes() || p.Target == stock.TargetTerraform && !p.writesAddon() {
		return false, files.AsTasks(ctx, p.graph, target, p.addon.lifecycle)
	}
	current.state.WantChannel(files.ByLocation()[api.ChannelPath])
	if p.Target == stock.TargetDirect {
		if err := keepHistory(ctx, p, current); err != nil {
			return false, err
		}
	}
	if p.writesAddon() {
		if err := lease.Publish(ctx, current.state); err != nil {
			return false, err
		}
		return false, setBack(ctx, p, current.edits)
	}
	publish.Preview(p.Out, current.state.Changes)
	return len(current.state.Changes)+len(current.edits) > 0, nil
}

// finish ends the target, and prints a dry run's report less what may be secret.
func finish(ctx context.Context, p *Prepared, ran stage1) error {
	if err := p.graph.Finish(ctx, ran.target); err != nil {
		return err
	}
	report, err := redact.Report(ran.report.String(), func(task string) ([]string, error) { return p.graph.FileVersions(ctx, task) })
	if err == nil {
		_, err = io.WriteString(p.Out, report)
	}
	if err != nil {
		return fmt.Errorf("printing the preview: %w", err)
	}
	return nil
}
