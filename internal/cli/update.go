package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/utils"

	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
)

const (
	acceptReplacementUsage  = "replace the nodes of groups that are taken over from stock kOps, or that this release renders differently"
	acceptPoolDeletionUsage = "delete NodePools that still have nodes, and so drain these all at once"
)

type updateOptions struct {
	acceptReplacement, acceptPoolDeletion  bool
	acceptUnschedulable                    bool
	output                                 planOutput
	yes, prune, allowDowngrade, ignoreSkew bool
	target                                 stock.Target
	outDir, sshPublicKey, phase            string
	groups, roles, lifecycleOverrides      []string
	files                                  []string
	kubeconfig                             kubeconfig.CreateKubecfgOptions
}

func (a *app) newUpdateClusterCommand() *cobra.Command {
	o := &updateOptions{target: stock.TargetDirect, output: planOutput{app: a}}
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Apply the stored spec to the cloud, and publish the Karpenter groups",
		Long: `Apply a cluster as kOps does. A group with "manager: Karpenter" gets a bootstrap script, a NodeClass and
a NodePool in place of an autoscaling group or managed instance group. Without --yes this is a preview.

Karpenter acts on a change at once, so the output opens with a plan that says which nodes will be replaced, and why.

With -f the specs come from files. A preview stores nothing, and --yes stores and applies them under one lock.
Groups that are stored but not in the files stay.`,
		Example: `  kops-karpenter update cluster shop.example.com
  kops-karpenter update cluster shop.example.com --yes
  kops-karpenter update cluster -f specs/ -o markdown
  kops-karpenter update cluster shop.example.com --target terraform --out infra/`,
		ValidArgsFunction: a.completeClusterName,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.updateCluster(cmd, args, o) },
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.yes, "yes", "y", false, "apply the changes, rather than preview them")
	flags.StringSliceVarP(&o.files, "filename", "f", nil, "spec files, folders or URLs to apply in place of the stored specs, or - for stdin")
	flags.Var(&o.target, "target", "direct or terraform")
	flags.StringVar(&o.outDir, "out", "", "the folder for Terraform's files (default out/terraform)")
	flags.StringVar(&o.sshPublicKey, "ssh-public-key", "", "a file with an SSH public key to store first (deprecated: use create sshpublickey)")
	flags.BoolVar(&o.allowDowngrade, "allow-kops-downgrade", false, "go ahead although a newer kOps last updated the cluster")
	flags.BoolVar(&o.ignoreSkew, "ignore-kubelet-version-skew", false, "give nodes the spec's Kubernetes version, whatever the control plane runs")
	flags.BoolVar(&o.prune, "prune", false, "also delete the old revisions of cloud resources that an upgrade kept")
	flags.StringSliceVar(&o.groups, "instance-group", nil, "update only these groups")
	flags.StringSliceVar(&o.roles, "instance-group-roles", nil, "update only the groups of these roles")
	flags.StringVar(&o.phase, "phase", "", "run only one phase: "+strings.Join(stock.Phases.List(), ", "))
	flags.StringSliceVar(&o.lifecycleOverrides, "lifecycle-overrides", nil, "lifecycles by type of task, as in SecurityGroup=Ignore (default $KOPS_LIFECYCLE_OVERRIDES)")
	flags.BoolVar(&o.acceptReplacement, planner.ReplacementFlag, false, acceptReplacementUsage)
	flags.BoolVar(&o.acceptPoolDeletion, planner.PoolDeletionFlag, false, acceptPoolDeletionUsage)
	addAcceptUnschedulable(flags, &o.acceptUnschedulable)
	o.output.addFlags(cmd)

	flags.BoolVar(&o.kubeconfig.CreateKubecfg, "create-kube-config", true, "add the cluster to your kubeconfig")
	flags.DurationVar(&o.kubeconfig.Admin, "admin", 0, "also export an admin credential with this lifetime")
	flags.Lookup("admin").NoOptDefVal = kubeconfig.DefaultKubecfgAdminLifetime.String()
	flags.StringVar(&o.kubeconfig.User, "user", "", "the kubeconfig user for the cluster's context; implies --create-kube-config")
	flags.BoolVar(&o.kubeconfig.Internal, "internal", false, "reach the API by its internal name; implies --create-kube-config")
	o.kubeconfig.AddCommonFlags(flags)

	completeFlag(cmd, "target", oneOf(string(stock.TargetDirect), string(stock.TargetTerraform)))
	completeFlag(cmd, "phase", oneOf(stock.Phases.List()...))
	completeFlag(cmd, "instance-group", a.completeGroupName)
	return cmd
}

func (a *app) updateCluster(cmd *cobra.Command, args []string, o *updateOptions) error {
	ctx := cmd.Context()
	options, err := o.applyOptions()
	if err != nil {
		return err
	}
	if options.Clientset, err = a.clientset(); err != nil {
		return o.output.fail(err)
	}
	run := a.updateFromStore
	if len(o.files) > 0 {
		run = a.updateFromFiles
	}
	result, err := run(ctx, args, o, &options)
	if err != nil {
		return o.output.fail(err)
	}

	end := outcome{
		changed: result.Changed || result.Plan != nil && result.Plan.HasChanges(), applied: options.Target != stock.TargetDryRun,
		findings: result.Findings, refusals: result.Refusals,
	}
	switch {
	case !end.applied:
		if end.words = previewWords(cmd, args, end.changed); planner.Held(result.Plan) {
			end.words = append(end.words, "Then: "+programName+" rolling-update cluster --name "+options.Cluster.Name+" --yes")
		}
		return o.output.finish(end)
	case options.Target == stock.TargetTerraform:
		end.words = []string{"Terraform's files are in " + options.OutDir + "."}
	default:
		end.words = []string{fmt.Sprintf("Applied. Check the cluster with `%s validate cluster --wait 10m`, and see which nodes are out of date with `%[1]s rolling-update cluster`.", programName)}
	}
	exported := a.exportKubeconfig(ctx, options.Clientset, options.Cluster, result.Cloud, o.kubeconfig)
	return errors.Join(o.output.finish(end), exported)
}

// updateFromStore applies the stored specs, and leaves the Cluster in the options.
func (a *app) updateFromStore(ctx context.Context, args []string, o *updateOptions, options *update.Options) (*update.Result, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	digest, err := specDigest(ctx, *options, name)
	if err != nil {
		return nil, err
	}
	if options.Cluster, err = a.cluster(ctx, args); err != nil {
		return nil, err
	}
	request, err := a.updateRequest(ctx, o, *options, digest)
	if err != nil {
		return nil, err
	}
	return update.Apply(ctx, request)
}

// specDigest is taken before any spec is read, so that an update notices every change after that. A preview needs none.
func specDigest(ctx context.Context, options update.Options, clusterName string) (string, error) {
	if options.Target == stock.TargetDryRun {
		return "", nil
	}
	return store.Digest(ctx, options.Clientset, clusterName)
}

func (a *app) updateRequest(ctx context.Context, o *updateOptions, options update.Options, digest string) (update.Request, error) {
	if options.RESTConfig = contextAccess(options.Cluster, o.kubeconfig.OverrideAPIServer); !o.ignoreSkew {
		options.ControlPlaneRunningVersion = controlPlaneVersion(ctx, options.Cluster, options.RESTConfig)
	}
	request := o.output.request(options)
	request.SpecDigest = digest
	return request, storeSSHPublicKey(ctx, options.Clientset, options.Cluster, o.sshPublicKey)
}

// contextAccess returns the kubeconfig's way to the cluster, or nil. As in kOps, an update makes no credential of its own.
func contextAccess(cluster *kops.Cluster, server string) *rest.Config {
	config, err := kubeconfigContext("", cluster, server)
	if err != nil {
		klog.V(2).Infof("The cluster cannot be reached: %v", err)
		return nil
	}
	return config
}

func (o *updateOptions) applyOptions() (update.Options, error) {
	options := update.Options{
		Target: o.target, OutDir: cmp.Or(o.outDir, "out/terraform"), Phase: stock.Phase(strings.ToLower(o.phase)),
		Prune: o.prune, AllowKopsDowngrade: o.allowDowngrade, IgnoreKubeletVersionSkew: o.ignoreSkew,
		AcceptReplacement: o.acceptReplacement, AcceptPoolDeletion: o.acceptPoolDeletion, AcceptUnschedulable: o.acceptUnschedulable,
	}
	if o.target == stock.TargetDirect && !o.yes {
		options.Target = stock.TargetDryRun
	}
	if options.Phase == "iam" {
		options.Phase = stock.PhaseSecurity
	}
	if options.Phase != "" && !stock.Phases.Has(string(options.Phase)) {
		return options, fmt.Errorf("--phase is one of %s, not %q", strings.Join(stock.Phases.List(), ", "), o.phase)
	}
	if len(o.files) > 0 && o.sshPublicKey != "" {
		return options, errors.New("--ssh-public-key stores a key even in a preview: with -f, put an SSHCredential in the files")
	}
	if o.kubeconfig.Admin != 0 && o.kubeconfig.User != "" {
		return options, errors.New("--admin and --user exclude each other")
	}
	var err error
	if options.LifecycleOverrides, err = parseLifecycleOverrides(o.lifecycleOverrides); err != nil {
		return options, err
	}
	options.GroupFilter, err = groupFilter(o.groups, o.roles)
	return options, err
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

// groupFilter is nil for all groups. As in kOps, names win over roles.
func groupFilter(names, roleNames []string) (predicates.Predicate[*kops.InstanceGroup], error) {
	switch roles, err := nodes.ParseRoles(roleNames); {
	case err != nil:
		return nil, err
	case len(names) > 0:
		return func(ig *kops.InstanceGroup) bool { return slices.Contains(names, ig.Name) }, nil
	case len(roles) > 0:
		return func(ig *kops.InstanceGroup) bool { return slices.Contains(roles, ig.Spec.Role) }, nil
	}
	return nil, nil
}

func storeSSHPublicKey(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster, file string) error {
	if file == "" {
		return nil
	}
	key, err := os.ReadFile(utils.ExpandPath(file))
	if err != nil {
		return fmt.Errorf("--ssh-public-key: %w", err)
	}
	store, err := clientset.SSHCredentialStore(cluster)
	if err == nil {
		err = store.AddSSHPublicKey(ctx, key)
	}
	if err != nil {
		return fmt.Errorf("storing the SSH public key: %w", err)
	}
	return nil
}

func (a *app) exportKubeconfig(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster, cloud fi.Cloud, o kubeconfig.CreateKubecfgOptions) error {
	if !o.CreateKubecfg && o.Admin == 0 && o.User == "" && !o.Internal {
		return nil
	}
	keys, keysErr := clientset.KeyStore(cluster)
	secrets, secretsErr := clientset.SecretStore(cluster)
	if err := errors.Join(keysErr, secretsErr); err != nil {
		return fmt.Errorf("exporting the kubeconfig: %w", err)
	}
	// A first update with --phase=network makes no keys. BuildKubecfg reports a failure to read them.
	if ca, err := keys.FindKeyset(ctx, fi.CertificateIDCA); err == nil && ca == nil {
		fmt.Fprintln(a.errOut, "No kubeconfig was exported, as the cluster has no CA yet.")
		return nil
	}
	config, err := kubeconfig.BuildKubecfg(ctx, cluster, keys, secrets, cloud, o, a.factory().KopsStateStore())
	if err == nil {
		err = config.WriteKubecfg(clientcmd.NewDefaultPathOptions())
	}
	if err != nil {
		return fmt.Errorf("exporting the kubeconfig: %w", err)
	}
	if access := fi.ValueOf(contextAccess(cluster, "")); o.Admin == 0 && o.User == "" && access.CertData == nil && access.ExecProvider == nil && access.BearerToken == "" {
		fmt.Fprintln(a.errOut, "No credentials were exported. If the kubeconfig has none yet, add them with `kops export kubeconfig --admin`.")
	}
	return nil
}
