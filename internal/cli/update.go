package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/utils"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

type updateOptions struct {
	ops.UpdateOptions
	output planOutput

	yes                                      bool
	sshPublicKey, phase                      string
	files, groups, roles, lifecycleOverrides []string
	kubeconfig                               kubeconfig.CreateKubecfgOptions
}

func (a *app) newUpdateClusterCommand() *cobra.Command {
	o := &updateOptions{Target: stock.TargetDirect, output: planOutput{app: a}}
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Apply the stored spec to the cloud, and publish the Karpenter groups",
		Long: `Apply a cluster as kOps does. A group with "manager: Karpenter" gets a bootstrap script, a NodeClass and
a NodePool in place of an autoscaling group or managed instance group. Without --yes this is a preview.

The output opens with a plan that says which nodes will be replaced, and why. With --yes the command replaces some of them itself,
until every workload has run on a new node, and leaves the rest to Karpenter. If a workload fails on the new nodes, it rolls
the change back and exits 1. If it is interrupted, Karpenter replaces no further node, and the same command carries on.

With -f the specs come from files. A preview stores nothing, and --yes stores and applies them under one lock.
Groups that are stored but not in the files stay.`,
		Example: `  kops-karpenter update cluster shop.example.com
  kops-karpenter update cluster shop.example.com --yes
  kops-karpenter update cluster -f specs/ -o markdown
  kops-karpenter update cluster shop.example.com --target terraform --out infra/`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.updateCluster(cmd.Context(), args, o, withYes(cmd))
		},
	}
	flags := cmd.Flags()
	addYes(cmd, &o.yes, "apply the changes, rather than preview them")
	flags.StringSliceVarP(&o.files, "filename", "f", nil, filesUsage)
	flags.Var(&o.Target, "target", "direct or terraform")
	flags.StringVar(&o.OutDir, "out", "", "the folder for Terraform's files (default out/terraform)")
	flags.StringVar(&o.sshPublicKey, "ssh-public-key", "", "a file with an SSH public key to store first (deprecated: use create sshpublickey)")
	flags.BoolVar(&o.AllowKopsDowngrade, "allow-kops-downgrade", false, "go ahead although a newer kOps last updated the cluster")
	flags.BoolVar(&o.IgnoreKubeletVersionSkew, "ignore-kubelet-version-skew", false, "give nodes the spec's Kubernetes version, whatever the control plane runs")
	flags.BoolVar(&o.Prune, "prune", false, "also delete the old revisions of cloud resources that an upgrade kept")
	a.addGroups(cmd, &o.groups, "update only these groups")
	flags.StringSliceVar(&o.roles, "instance-group-roles", nil, "update only the groups of these roles")
	flags.StringVar(&o.phase, "phase", "", "run only one phase: "+strings.Join(stock.Phases.List(), ", "))
	flags.StringSliceVar(&o.lifecycleOverrides, "lifecycle-overrides", nil, "lifecycles by type of task, as in SecurityGroup=Ignore (default $KOPS_LIFECYCLE_OVERRIDES)")
	addConsent(cmd, &o.Consent, true)
	addSoak(cmd, &o.Soak)
	flags.BoolVar(&o.Wait, "wait", false, "keep watching the workloads until Karpenter has replaced the last old node")
	o.output.addFlags(cmd)

	flags.BoolVar(&o.kubeconfig.CreateKubecfg, "create-kube-config", true, "add the cluster to your kubeconfig")
	flags.DurationVar(&o.kubeconfig.Admin, "admin", 0, "also export an admin credential with this lifetime")
	flags.Lookup("admin").NoOptDefVal = kubeconfig.DefaultKubecfgAdminLifetime.String()
	flags.StringVar(&o.kubeconfig.User, "user", "", "the kubeconfig user for the cluster's context; implies --create-kube-config")
	flags.BoolVar(&o.kubeconfig.Internal, "internal", false, "reach the API by its internal name; implies --create-kube-config")
	o.kubeconfig.AddCommonFlags(flags)
	completeFlag(cmd, "target", oneOf(string(stock.TargetDirect), string(stock.TargetTerraform)))
	completeFlag(cmd, "phase", oneOf(stock.Phases.List()...))
	return cmd
}

// updateCluster takes the command line that would apply a preview as next.
func (a *app) updateCluster(ctx context.Context, args []string, o *updateOptions, next string) error {
	if err := o.parse(); err != nil {
		return err
	}
	result, failure := a.runUpdate(ctx, args, o)
	if result == nil {
		return o.output.fail(failure)
	}
	o.output.rollouts = result.Rollouts
	plan := cmp.Or(result.Plan, &ops.Plan{})
	end := outcome{changed: result.Changed || plan.HasChanges(), applied: o.Target != stock.TargetDryRun, findings: result.Findings, refusals: result.Refusals}
	switch {
	case !end.applied:
		if end.next = next; plan.AwaitsRollingUpdate() {
			end.next += " && " + programName + " rolling-update cluster --name " + result.Cluster.Name + " --yes"
		}
		return o.output.finish(end)
	case o.Target == stock.TargetTerraform:
		end.words = []string{"Terraform's files are in " + o.OutDir + "."}
	case failure != nil:
		a.Findings(end.findings)
		findings := append(end.findings, finding.Finding{Severity: finding.Error, Cause: failure.Error()})
		return errors.Join(failure, o.output.printDocument(end.changed, "Failed.", findings))
	case len(result.Rollouts) > 0:
		end.words = []string{"Applied. " + strings.Join(lo.Map(result.Rollouts, func(r ops.Rollout, _ int) string { return r.String() }), " ")}
	default:
		end.words = []string{fmt.Sprintf("Applied. To see how the cluster is, and which nodes are out of date: %s status --name %s", programName, result.Cluster.Name)}
	}
	exported := a.exportKubeconfig(ctx, result.Cluster, result.Cloud, o.kubeconfig)
	return errors.Join(o.output.finish(end), exported)
}

// runUpdate returns both a result and an error if the change was published and its rollout failed.
func (a *app) runUpdate(ctx context.Context, args []string, o *updateOptions) (_ *ops.UpdateResult, err error) {
	specs := &input.Specs{}
	if len(o.files) > 0 {
		if specs, err = a.loadForUpdate(ctx, o.files, args); err != nil {
			return nil, err
		}
		o.Objects, o.ShowSecrets, args = &specs.Objects, o.output.style.Secrets, []string{specs.ClusterName}
	}
	a.access = o.kubeconfig
	c, err := a.client(args)
	if err == nil && o.sshPublicKey != "" {
		err = storeSSHPublicKey(ctx, c, o.sshPublicKey)
	}
	if err != nil {
		return nil, err
	}
	result, err := o.output.watch(c).Update(ctx, o.UpdateOptions)
	if result == nil {
		return nil, located(specs, err)
	}
	result.Findings, result.Refusals = append(specs.Locate(result.Findings), specs.Findings...), specs.Locate(result.Refusals)
	return result, err
}

// parse checks the flags against each other, and turns their text into options.
func (o *updateOptions) parse() (err error) {
	if o.OutDir, o.Phase = cmp.Or(o.OutDir, "out/terraform"), stock.Phase(strings.ToLower(o.phase)); o.Phase == "iam" {
		o.Phase = stock.PhaseSecurity
	}
	switch {
	case o.Phase != "" && !stock.Phases.Has(string(o.Phase)):
		return fmt.Errorf("--phase is one of %s, not %q", strings.Join(stock.Phases.List(), ", "), o.phase)
	case len(o.files) > 0 && o.sshPublicKey != "":
		return errors.New("--ssh-public-key stores a key even in a preview: with -f, put an SSHCredential in the files")
	case len(o.files) > 0 && o.Target == stock.TargetTerraform && !o.yes:
		return o.output.fail(errors.New("--target terraform has no preview, and with -f it stores the specs: add --yes"))
	case o.Target == stock.TargetTerraform && (o.Wait || o.Soak != 0):
		return errors.New("--target terraform replaces no node, so it takes neither --wait nor --soak. After terraform apply, run rolling-update cluster")
	case o.kubeconfig.Admin != 0 && o.kubeconfig.User != "":
		return errors.New("--admin and --user exclude each other")
	case o.Target == stock.TargetDirect && !o.yes:
		o.Target = stock.TargetDryRun
	}
	if o.LifecycleOverrides, err = parseLifecycleOverrides(o.lifecycleOverrides); err != nil {
		return err
	}
	// As in kOps, names win over roles.
	roles, err := parseRoles(o.roles)
	if len(o.groups) > 0 {
		o.GroupFilter = func(ig *kops.InstanceGroup) bool { return slices.Contains(o.groups, ig.Name) }
	} else if len(roles) > 0 {
		o.GroupFilter = func(ig *kops.InstanceGroup) bool { return slices.Contains(roles, ig.Spec.Role) }
	}
	return err
}

func parseLifecycleOverrides(entries []string) (map[string]fi.Lifecycle, error) {
	if len(entries) == 0 {
		entries = strings.FieldsFunc(os.Getenv("KOPS_LIFECYCLE_OVERRIDES"), func(r rune) bool { return r == ',' || r == ' ' })
	}
	overrides := map[string]fi.Lifecycle{}
	for _, entry := range entries {
		task, name, _ := strings.Cut(entry, "=")
		lifecycle, known := fi.LifecycleNameMap[name]
		if !known {
			return nil, fmt.Errorf("--lifecycle-overrides: %q is not Task=Lifecycle with one of %s", entry, strings.Join(fi.Lifecycles.List(), ", "))
		}
		overrides[task] = lifecycle
	}
	return overrides, nil
}

// loadForUpdate reads the files, and makes sure that they are of the cluster that the command names, if it names one.
func (a *app) loadForUpdate(ctx context.Context, files, args []string) (*input.Specs, error) {
	// The shell makes arguments of all but the first file of -f *.yaml.
	more, names := lo.FilterReject(args, func(arg string, _ int) bool {
		return strings.Contains(arg, "/") || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(arg)))
	})
	specs, err := input.Load(ctx, append(files, more...), a.in)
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
	return specs, input.CheckName(name)
}

func storeSSHPublicKey(ctx context.Context, c *cloudup.Client, file string) error {
	key, err := os.ReadFile(utils.ExpandPath(file))
	if err != nil {
		return fmt.Errorf("--ssh-public-key: %w", err)
	}
	keys, err := sshKeys(ctx, c)
	if err == nil {
		err = keys.AddSSHPublicKey(ctx, key)
	}
	if err != nil {
		return fmt.Errorf("storing the SSH public key: %w", err)
	}
	return nil
}

func sshKeys(ctx context.Context, c *cloudup.Client) (fi.SSHCredentialStore, error) {
	cluster, err := c.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	return c.Clientset.SSHCredentialStore(cluster)
}

func (a *app) exportKubeconfig(ctx context.Context, cluster *kops.Cluster, cloud fi.Cloud, o kubeconfig.CreateKubecfgOptions) error {
	clientset, err := a.clientset()
	if err != nil || !o.CreateKubecfg && o.Admin == 0 && o.User == "" && !o.Internal {
		return err
	}
	keys, keysErr := clientset.KeyStore(cluster)
	secrets, secretsErr := clientset.SecretStore(cluster)
	if err := errors.Join(keysErr, secretsErr); err != nil {
		return fmt.Errorf("exporting the kubeconfig: %w", err)
	}
	// A first update with --phase=network makes no keys. BuildKubecfg reports a failure to read them.
	if ca, err := keys.FindKeyset(ctx, fi.CertificateIDCA); err == nil && ca == nil {
		a.Say("No kubeconfig was exported, as the cluster has no CA yet.")
		return nil
	}
	files := clientcmd.NewDefaultPathOptions()
	config, err := kubeconfig.BuildKubecfg(ctx, cluster, keys, secrets, cloud, o, a.factory().KopsStateStore())
	if err == nil {
		err = config.WriteKubecfg(files)
	}
	if err != nil {
		return fmt.Errorf("exporting the kubeconfig: %w", err)
	}
	if written, err := files.GetStartingConfig(); err == nil && o.Admin == 0 && o.User == "" {
		user := lo.FromPtr(written.AuthInfos[lo.FromPtr(written.Contexts[cluster.Name]).AuthInfo])
		if user.ClientCertificateData == nil && user.Exec == nil && user.Token == "" {
			a.Say("No credentials were exported. If the kubeconfig has none yet, add them with `kops export kubeconfig --admin`.")
		}
	}
	return nil
}

func (a *app) newReconcileClusterCommand() *cobra.Command {
	o, output := ops.ReconcileOptions{StepOptions: ops.DefaultStepOptions()}, &planOutput{app: a}
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Update and roll the control plane, then the nodes",
		Long: `Apply the stored spec and replace the nodes that it puts out of date, the control plane first,
so that no kubelet gets ahead of it. Without --yes this shows the plan of the whole change.
With -f the specs come from files, as in "update cluster".`,
		Example: `  kops-karpenter reconcile cluster shop.example.com --yes`,
	}
	addYes(cmd, &o.Yes, "apply the changes and replace the nodes, rather than preview them")
	cmd.Flags().BoolVar(&o.AllowKopsDowngrade, "allow-kops-downgrade", false, "go ahead although a newer kOps last updated the cluster")
	addIntervals(cmd, o.StepOptions)
	addValidateCount(cmd, o.StepOptions)
	addSoak(cmd, &o.Soak)
	addConsent(cmd, &o.Consent, true)
	a.access.AddCommonFlags(cmd.Flags())
	output.addStyleFlags(cmd)
	files := cmd.Flags().StringSliceP("filename", "f", nil, filesUsage)
	cmd.ValidArgsFunction = a.completeClusterName
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		specs := &input.Specs{}
		if len(*files) > 0 {
			if specs, err = a.loadForUpdate(cmd.Context(), *files, args); err != nil {
				return err
			}
			o.Objects, args = &specs.Objects, []string{specs.ClusterName}
		}
		c, err := a.client(args)
		if err != nil {
			return err
		}
		result, err := output.watch(c).Reconcile(cmd.Context(), o)
		if err != nil || o.Yes {
			return a.conclude(located(specs, err), "The cluster is up to date")
		}
		return output.finish(outcome{changed: result.Changed, findings: append(specs.Locate(result.Findings), specs.Findings...), refusals: specs.Locate(result.Refusals), next: withYes(cmd)})
	}
	return cmd
}

const filesUsage = "spec files, folders or URLs to apply in place of the stored specs, or - for stdin"
