package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// updateFromFiles plans spec files against the cluster, and if the update writes, stores them under its lock.
func (a *app) updateFromFiles(ctx context.Context, args []string, o *updateOptions, options *update.Options) (*update.Result, error) {
	if o.target == stock.TargetTerraform && !o.yes {
		return nil, errors.New("--target terraform has no preview, and with -f it stores the specs: add --yes")
	}
	specs, err := a.loadForUpdate(ctx, o.files, args)
	if err != nil {
		return nil, err
	}
	o.output.cluster = specs.ClusterName
	digest, err := specDigest(ctx, *options, specs.ClusterName)
	if err != nil {
		return nil, err
	}
	change, err := store.Open(ctx, store.Env{Clusters: store.Clusters{Clientset: options.Clientset, Drivers: drivers.All()}}, specs.ClusterName)
	if err != nil {
		return nil, err
	}
	change.Cluster, change.Groups, change.SSHCredentials, change.Additional = specs.Cluster, specs.Groups, specs.SSHCredentials, specs.Others
	if err := cmp.Or(storeMode{create: true, replace: true}.check(change, specs.ClusterName).Err(), change.KeepAssignments()); err != nil {
		return nil, located(specs, err)
	}
	findings, err := change.Check(ctx, store.AsWritten)
	if err := cmp.Or(findings.Err(), err); err != nil {
		return nil, located(specs, err)
	}
	findings = slices.Concat(findings, change.ErasedAnnotations(o.output.style.Secrets), notInFiles(change, specs.ClusterName))
	pending, err := change.Pending()
	if err != nil {
		return nil, err
	}

	options.Clientset, options.Cluster, options.InstanceGroups, o.output.specs = pending.Clientset, pending.Cluster, pending.Groups, pending.Changes
	if options.Cloud, err = change.Cloud(); err != nil {
		return nil, err
	}
	request, err := a.updateRequest(ctx, o, *options, digest)
	if err != nil {
		return nil, err
	}
	stored := false
	if options.Target != stock.TargetDryRun {
		request.Store = func(ctx context.Context) (func(context.Context) error, error) {
			err := store.Write(ctx, change)
			stored = err == nil && len(pending.Changes) > 0
			return func(ctx context.Context) error {
				// Without its Cluster, what has been made for a new one could not be deleted.
				if change.Stored.Cluster == nil {
					return nil
				}
				stored = false
				fmt.Fprintln(a.errOut, "The cloud resources have been updated, but the Karpenter groups are refused, so the stored specs are put back.")
				return change.Undo(ctx)
			}, err
		}
	}
	result, err := update.Apply(ctx, request)
	if err != nil {
		if stored {
			fmt.Fprintln(a.errOut, "The specs are stored, but not all is applied. Mend the cause and run the command again.")
		}
		return nil, located(specs, err)
	}
	result.Changed = result.Changed || len(pending.Changes) > 0
	result.Findings, result.Refusals = append(specs.Locate(append(result.Findings, findings...)), specs.Findings...), specs.Locate(result.Refusals)
	return result, nil
}

// loadForUpdate reads the files, and makes sure that they are of the cluster that the command names, if it names one.
func (a *app) loadForUpdate(ctx context.Context, files, args []string) (*input.Specs, error) {
	var names []string
	for _, arg := range args {
		// The shell makes arguments of all but the first file of -f *.yaml.
		if strings.Contains(arg, "/") || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(arg))) {
			files = append(files, arg)
		} else {
			names = append(names, arg)
		}
	}
	specs, err := input.Load(ctx, files, a.in)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		a.name = cmp.Or(a.name, specs.ClusterName)
	}
	name, err := a.explicitClusterName(names)
	if err != nil {
		return nil, err
	}
	if specs.ClusterName = cmp.Or(specs.ClusterName, name); specs.ClusterName != name {
		return nil, fmt.Errorf("the files describe cluster %q, but the argument, --name or KOPS_CLUSTER_NAME names %q", specs.ClusterName, name)
	}
	for _, group := range specs.Groups {
		group.Labels = labels.Merge(group.Labels, labels.Set{kops.LabelClusterName: name})
	}
	return specs, input.CheckName(name)
}

// notInFiles names the stored groups that the files lack. Nothing removes a group unasked.
func notInFiles(change *store.Change, clusterName string) (findings finding.List) {
	for _, group := range change.Stored.Groups {
		if !slices.ContainsFunc(change.Groups, func(g *kops.InstanceGroup) bool { return g.Name == group.Name }) {
			findings.For(api.KindInstanceGroup, group.Name).Warning("", "it is stored but not in the files, and stays",
				fmt.Sprintf("To remove it: %s delete instancegroup %s --name %s --yes", programName, group.Name, clusterName))
		}
	}
	return findings
}
