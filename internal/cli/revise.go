package cli

import (
	"context"
	"fmt"

	"github.com/kops-karpenter/kops-karpenter/internal/ops/edit"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// openChange starts a change to the cluster that clusterName finds, which must exist.
func (a *app) openChange(ctx context.Context, args []string) (*edit.Change, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	clientset, err := a.clientset()
	if err != nil {
		return nil, err
	}
	r, err := edit.Open(ctx, clientset, name)
	if err == nil && r.Stored.Cluster == nil {
		return nil, fmt.Errorf("cluster %q not found", name)
	}
	return r, err
}

// revise reads the cluster afresh, since an editor may have been open for long, and checks and stores a change to it.
func (a *app) revise(ctx context.Context, clusterName string, findings finding.List, change func(*edit.Change) error) error {
	r, err := a.openChange(ctx, []string{clusterName})
	if err != nil {
		return err
	}
	if err := change(r); err != nil {
		return err
	}
	if err := a.checkChange(ctx, r, withoutLines(findings)); err != nil {
		return err
	}
	return edit.Write(ctx, r)
}

// checkChange returns the change's findings and the given ones if any is an error, and else prints them.
func (a *app) checkChange(ctx context.Context, r *edit.Change, findings finding.List) error {
	own, err := a.check(ctx, r, edit.Populated)
	if err != nil {
		return err
	}
	findings = append(own, findings...)
	if !findings.HasErrors() {
		a.report(findings)
	}
	return findings.Err()
}

// check runs the change's checks without kOps's log, which would speak of the simulated cloud as if it were real.
func (a *app) check(ctx context.Context, r *edit.Change, depth edit.Depth) (finding.List, error) {
	defer a.quietLogs()()
	return r.Check(ctx, depth)
}
