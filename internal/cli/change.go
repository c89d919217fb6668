package cli

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/kops/pkg/client/simple"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// openCluster starts a change to a cluster that need not exist.
func (a *app) openCluster(ctx context.Context, name string) (*store.Change, error) {
	clientset, err := a.clientset()
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, store.Env{Clusters: store.Clusters{Clientset: clientset, Drivers: drivers.All()}, Validate: func(ctx context.Context, stored store.Stored) finding.List {
		return validateOffline(ctx, clientset, stored)
	}}, name)
}

// validateOffline renders a spec on the simulated cloud, and refuses a pool that could not take the place of the published one.
func validateOffline(ctx context.Context, clientset simple.Clientset, stored store.Stored) finding.List {
	spec := ops.Spec{Cluster: stored.Cluster, InstanceGroups: stored.Groups}
	for _, object := range stored.Additional {
		spec.AdditionalObjects = append(spec.AdditionalObjects, object.ToUnstructured())
	}
	if !stored.Cluster.Spec.Karpenter.IsEnabled() {
		return cloudup.Validate(ctx, spec)
	}
	result, err := cloudup.Render(ctx, spec)
	if findings, refused := errors.AsType[finding.List](err); refused {
		return findings
	} else if err != nil {
		return finding.List{{Severity: finding.Error, Cause: err.Error()}}
	}
	// An addon that cannot be read stops an update, and must not stop the edit that would correct its address.
	if base, err := clientset.ConfigBaseFor(stored.Cluster); err == nil {
		if manifest, err := published.ReadManifest(ctx, base); err == nil {
			return append(result.Findings, update.CheckPoolKinds(manifest, result.Objects)...)
		}
	}
	return result.Findings
}

// openChange starts a change to the cluster that clusterName finds, which must exist.
func (a *app) openChange(ctx context.Context, args []string) (*store.Change, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	change, err := a.openCluster(ctx, name)
	if err == nil && change.Stored.Cluster == nil {
		return nil, fmt.Errorf("cluster %q not found", name)
	}
	return change, err
}

// storeChange reads the cluster afresh, since an editor may have been open for long, and checks and stores a change to it.
func (a *app) storeChange(ctx context.Context, clusterName string, findings finding.List, set func(*store.Change) error) error {
	change, err := a.openChange(ctx, []string{clusterName})
	if err != nil {
		return err
	}
	if err := set(change); err != nil {
		return err
	}
	if err := a.checkChange(ctx, change, withoutLines(findings)); err != nil {
		return err
	}
	return store.Write(ctx, change)
}

// checkChange returns the change's findings and the given ones if any is an error, and else prints them.
func (a *app) checkChange(ctx context.Context, change *store.Change, findings finding.List) error {
	own, err := change.Check(ctx, store.Populated)
	if err != nil {
		return err
	}
	findings = append(own, findings...)
	if !findings.HasErrors() {
		a.Findings(findings)
	}
	return findings.Err()
}
