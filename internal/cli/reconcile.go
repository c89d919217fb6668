package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// reconciliation is one run of "reconcile cluster".
type reconciliation struct {
	*app
	yes     bool
	access  kubeconfig.CreateKubecfgOptions
	options cloudup.ApplyOptions
	output  planOutput
	roll    nodes.RollOptions
	// planned is the digest of the stored spec that the plan is about.
	planned string
}

func (a *app) newReconcileClusterCommand() *cobra.Command {
	r := &reconciliation{app: a, output: planOutput{app: a}, roll: nodes.DefaultRollOptions()}
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Update and roll the control plane, then the nodes",
		Long: `Apply the stored spec and replace the nodes that it puts out of date, the control plane first,
so that no kubelet gets ahead of it. Without --yes this shows the plan of the whole change.`,
		Example:           `  kops-karpenter reconcile cluster shop.example.com --yes`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if r.options.Cluster, err = a.cluster(cmd.Context(), args); err != nil {
				return err
			}
			if r.options.Clientset, err = a.clientset(); err != nil {
				return err
			}
			return r.run(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&r.yes, "yes", "y", false, "apply the changes and replace the nodes, rather than preview them")
	flags.BoolVar(&r.options.AllowKopsDowngrade, "allow-kops-downgrade", false, "go ahead although a newer kOps last updated the cluster")
	flags.DurationVar(&r.roll.ControlPlaneInterval, "control-plane-interval", r.roll.ControlPlaneInterval, "the pause after a control-plane node has gone")
	flags.DurationVar(&r.roll.NodeInterval, "node-interval", r.roll.NodeInterval, "the pause after a worker has gone")
	flags.IntVar(&r.roll.ValidateCount, "validate-count", r.roll.ValidateCount, "how many validations in a row must pass after a step")
	flags.BoolVar(&r.options.AcceptReplacement, planner.ReplacementFlag, false, acceptReplacementUsage)
	flags.BoolVar(&r.options.AcceptPoolDeletion, planner.PoolDeletionFlag, false, acceptPoolDeletionUsage)
	addAcceptUnschedulable(flags, &r.options.AcceptUnschedulable)
	r.access.AddCommonFlags(flags)
	r.output.addStyleFlags(cmd)
	return cmd
}

func (r *reconciliation) run(cmd *cobra.Command, args []string) (err error) {
	ctx := cmd.Context()
	if r.planned, err = store.Digest(ctx, r.options.Clientset, r.options.Cluster.Name); err != nil {
		return err
	}
	// A refusal must come now, and not between the control plane and the nodes.
	preview := r.options
	preview.Target, preview.IgnoreKubeletVersionSkew = stock.TargetDryRun, true
	preview.RESTConfig = contextAccess(preview.Cluster, r.access.OverrideAPIServer)
	result, err := update.Apply(ctx, r.output.request(update.Options(preview)))
	if err == nil && !preview.AcceptUnschedulable {
		// The nodes that "rollout: manual" holds are rolled too.
		result.Refusals = append(result.Refusals, planner.ForecastOf(result.Plan).Refusals()...)
	}
	switch {
	case err != nil:
		return err
	case !r.yes:
		return r.output.finish(outcome{changed: result.Changed, findings: result.Findings, refusals: result.Refusals, words: previewWords(cmd, args, result.Changed)})
	case len(result.Refusals) > 0:
		return append(result.Findings, result.Refusals...)
	}
	r.report(result.Findings)

	r.roll.Yes, r.roll.Out = true, r.out
	for _, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Updating the control plane", r.updateControlPlane},
		{"Waiting for the Kubernetes API", r.awaitAPI},
		{"Rolling the control plane", func(ctx context.Context) error {
			return r.rollRoles(ctx, kops.InstanceGroupRoleControlPlane, kops.InstanceGroupRoleAPIServer)
		}},
		{"Updating the nodes", func(ctx context.Context) error { return r.updateAll(ctx, false) }},
		{"Rolling the nodes", func(ctx context.Context) error { return r.rollRoles(ctx) }},
		{"Pruning old resources", func(ctx context.Context) error { return r.updateAll(ctx, true) }},
	} {
		if err := r.checkSpec(ctx); err != nil {
			return err
		}
		fmt.Fprintf(r.errOut, "==> %s\n", step.title)
		if err := step.run(ctx); err != nil {
			return err
		}
	}
	fmt.Fprintln(r.out, "The cluster is up to date")
	return nil
}

// checkSpec fails once the spec has been edited. The steps hold the Cluster as it was read, and would undo the edit.
func (r *reconciliation) checkSpec(ctx context.Context) error {
	return store.Unchanged(ctx, r.options.Clientset, r.options.Cluster.Name, r.planned)
}

func runsControlPlane(ig *kops.InstanceGroup) bool {
	return ig.Spec.Role.HasControlPlane() || ig.Spec.Role.HasAPIServer()
}

// quietUpdate returns the options of an update whose plan is shown only if it takes nodes away.
func (r *reconciliation) quietUpdate(ctx context.Context) cloudup.ApplyOptions {
	options := r.options
	options.Target = stock.TargetDirect
	options.Announce = func(p *planner.Plan) error {
		// The update itself notices only the edits that come after it has begun.
		if err := r.checkSpec(ctx); err != nil || !p.LosesNodes() {
			return err
		}
		return r.output.announce(p)
	}
	return options
}

func (r *reconciliation) updateControlPlane(ctx context.Context) error {
	options := r.quietUpdate(ctx)
	options.GroupFilter = runsControlPlane
	_, err := cloudup.Apply(ctx, options)
	return err
}

func (r *reconciliation) awaitAPI(ctx context.Context) error {
	f, err := r.openFleet(ctx, r.options.Cluster, r.access)
	if err != nil {
		return err
	}
	result, err := nodes.Validate(ctx, f,
		nodes.ValidateOptions{Filter: runsControlPlane, FilterPods: func(*corev1.Pod) bool { return false }},
		nodes.Wait{Timeout: 10 * time.Minute, Interval: 10 * time.Second})
	if err != nil {
		return fmt.Errorf("waiting for the Kubernetes API: %w", err)
	}
	if len(result.Failures) > 0 {
		return fmt.Errorf("the control plane is not ready: %s", result.Failures[0].Message)
	}
	return nil
}

func (r *reconciliation) rollRoles(ctx context.Context, roles ...kops.InstanceGroupRole) error {
	f, err := r.openFleet(ctx, r.options.Cluster, r.access)
	if err != nil {
		return err
	}
	options := r.roll
	options.Forecast = podCheck{r.app, r.out, true, r.options.AcceptUnschedulable}.replacing(f)
	for _, role := range roles {
		options.Roles = append(options.Roles, role.ToLowerString())
	}
	return nodes.Roll(ctx, f, options)
}

// updateAll reads the control plane's version the way the roller reached it, so that it does not depend on a kubeconfig.
func (r *reconciliation) updateAll(ctx context.Context, prune bool) (err error) {
	options := r.quietUpdate(ctx)
	options.Prune = prune
	if options.RESTConfig, err = r.factory().RESTConfig(ctx, options.Cluster, r.access); err != nil {
		return fmt.Errorf("finding the way to the API server: %w", err)
	}
	if options.ControlPlaneRunningVersion, err = readControlPlaneVersion(ctx, options.Cluster, options.RESTConfig); err != nil {
		return fmt.Errorf("reading the control plane's version: %w", err)
	}
	if running, wanted := options.ControlPlaneRunningVersion, options.Cluster.Spec.KubernetesVersion; running != wanted {
		return fmt.Errorf("a control-plane node still runs %s, so the nodes cannot go to %s. Replace it with rolling-update cluster --force, and run this again", running, wanted)
	}
	_, err = cloudup.Apply(ctx, options)
	return err
}
