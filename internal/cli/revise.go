package cli

import (
	"context"
	"fmt"

	"github.com/kops-karpenter/kops-karpenter/internal/revision"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// openRevision starts a change to the cluster that clusterName finds, which must exist.
func (a *app) openRevision(ctx context.Context, args []string) (*revision.Revision, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	clientset, err := a.clientset()
	if err != nil {
		return nil, err
	}
	r, err := revision.Open(ctx, clientset, name)
	if err == nil && r.Stored.Cluster == nil {
		return nil, fmt.Errorf("cluster %q not found", name)
	}
	return r, err
}

// revise reads the cluster afresh, since an editor may have been open for long, and checks and stores a change to it.
func (a *app) revise(ctx context.Context, clusterName string, findings finding.List, change func(*revision.Revision) error) error {
	r, err := a.openRevision(ctx, []string{clusterName})
	if err != nil {
		return err
	}
	if err := change(r); err != nil {
		return err
	}
	if err := a.checkRevision(ctx, r, withoutLines(findings)); err != nil {
		return err
	}
	return revision.Write(ctx, r)
}

// checkRevision returns the revision's findings and the given ones if any is an error, and else prints them.
func (a *app) checkRevision(ctx context.Context, r *revision.Revision, findings finding.List) error {
	own, err := a.check(ctx, r, revision.Populated)
	if err != nil {
		return err
	}
	findings = append(own, findings...)
	if !findings.HasErrors() {
		a.report(findings)
	}
	return findings.Err()
}

// check runs the revision's checks without kOps's log, which would speak of the simulated cloud as if it were real.
func (a *app) check(ctx context.Context, r *revision.Revision, depth revision.Depth) (finding.List, error) {
	defer a.quietLogs()()
	return r.Check(ctx, depth)
}
