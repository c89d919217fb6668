package update

import (
	"cmp"
	"context"
	"fmt"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// ApplyObjects is Apply for a request with Objects. If the update writes, it stores them under its lock.
func ApplyObjects(ctx context.Context, r Request, clusterName string) (*ops.UpdateResult, error) {
	change, err := store.Open(ctx, store.Env{Clientset: r.Clientset, Drivers: r.Drivers}, clusterName)
	if err != nil {
		return nil, err
	}
	change.Objects = *r.Objects
	if err := cmp.Or(change.CheckNames(clusterName, true, true).Err(), change.KeepAssignments()); err != nil {
		return nil, err
	}
	findings, err := change.Check(ctx, store.AsWritten)
	if err := cmp.Or(findings.Err(), err); err != nil {
		return nil, err
	}
	findings = append(findings, change.ErasedAnnotations(r.ShowSecrets)...)
	for _, name := range lo.Without(api.NamesOf(change.Stored.Groups), api.NamesOf(change.Groups)...) {
		findings.For(api.KindInstanceGroup, name).Warning("", "it is stored but not in the files, and stays",
			fmt.Sprintf("To remove it: kops-karpenter delete instancegroup %s --name %s --yes", name, clusterName))
	}
	pending, err := change.Pending()
	if err != nil {
		return nil, err
	}
	r.Clientset, r.Cluster, r.InstanceGroups, r.specChanges = pending.Clientset, pending.Cluster, pending.Groups, pending.Changes
	if r.Cloud == nil {
		if r.Cloud, err = change.Cloud(); err != nil {
			return nil, err
		}
	}
	r.AskRunningVersion(ctx)

	stored := false
	undo := func(ctx context.Context) error {
		// Without its Cluster, what has been made for a new one could not be deleted.
		if change.Stored.Cluster == nil {
			return nil
		}
		stored = false
		progress.Say(ctx, "The cloud resources have been updated, but the Karpenter groups are refused, so the stored specs are put back.")
		return change.Undo(ctx)
	}
	if !r.dryRun() {
		r.Store = func(ctx context.Context) (func(context.Context) error, error) {
			err := store.Write(ctx, change)
			stored = err == nil && len(pending.Changes) > 0
			return undo, err
		}
	}
	result, err := Apply(ctx, r)
	if err != nil {
		if stored {
			progress.Say(ctx, "The specs are stored, but not all is applied. Mend the cause and run the command again.")
		}
		return nil, err
	}
	result.Findings = append(result.Findings, findings...)
	return result, nil
}
