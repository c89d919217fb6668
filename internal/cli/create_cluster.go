package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/clusteraddons"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/pkg/wellknownoperators"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/utils"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

type createClusterOptions struct {
	store.ClusterOptions
	edits        fieldEdits
	dryRun       dryRunFlags
	yes          bool
	target       cloudup.Target
	outDir       string
	sshPublicKey string
	addonPaths   []string
}

func (a *app) newCreateClusterCommand() *cobra.Command {
	o := &createClusterOptions{target: cloudup.TargetDirect}
	o.InitDefaults()
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Create a cluster from flags",
		Long: `Makes a Cluster and its InstanceGroups from the flags, checks them, stores them and runs "update cluster".
With --instance-manager=karpenter, the nodes are one group, "nodes", that Karpenter manages.`,
		Example: `  kops-karpenter create cluster shop.example.com --cloud aws --zones us-east-1a,us-east-1b \
    --instance-manager karpenter --discovery-store s3://discovery --yes

  kops-karpenter create cluster shop.example.com --cloud gce --project shop --zones us-central1-a,us-central1-b \
    --instance-manager karpenter --set spec.karpenter.image=registry.example.com/karpenter-provider-gcp:v1 --yes`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.ClusterName, err = a.explicitClusterName(args); err != nil {
				return err
			}
			// An unset shell variable must not pick gcloud's default project.
			if cmd.Flags().Changed("project") && o.Project == "" {
				return errors.New("--project is empty; name a project, or leave the flag out to use gcloud's default")
			}
			o.Sets, o.Unsets = o.edits.sets, o.edits.unsets
			return a.createCluster(cmd.Context(), o)
		},
	}
	o.addFlags(cmd)
	completeFlag(cmd, "zones", a.completeZone(&o.CloudProvider))
	completeFlag(cmd, "control-plane-zones", a.completeZone(&o.CloudProvider))
	return cmd
}

func (a *app) createCluster(ctx context.Context, o *createClusterOptions) error {
	if err := errors.Join(o.dryRun.check(), input.CheckName(o.ClusterName)); err != nil {
		return err
	}
	clientset, err := a.clientset()
	if err != nil {
		return err
	}
	change, err := a.openCluster(ctx, o.ClusterName)
	if err != nil {
		return err
	}
	if change.Stored.Cluster != nil {
		return fmt.Errorf(`cluster %q already exists; apply it with "update cluster"`, o.ClusterName)
	}

	made, err := store.NewCluster(clientset, drivers.All(), o.ClusterOptions)
	if err != nil {
		return err
	}
	change.Cluster, change.Groups = made.Cluster, made.InstanceGroups
	if change.SSHCredentials, err = o.sshCredentials(change.Cluster); err != nil {
		return err
	}
	// The update that follows prints the warnings.
	findings, err := change.Check(ctx, store.Populated)
	if err = errors.Join(err, findings.Err()); err != nil {
		return err
	}
	if err := a.addAddons(ctx, change, made.Channel, o.addonPaths); err != nil {
		return err
	}
	if o.dryRun.enabled {
		a.Findings(findings)
		return o.dryRun.print(a.out, objectsOf(change)...)
	}
	if err := store.Write(ctx, change); err != nil {
		return err
	}

	update := &updateOptions{UpdateOptions: ops.UpdateOptions{Target: o.target, OutDir: o.outDir}, yes: o.yes, output: planOutput{app: a}}
	a.name, update.kubeconfig.Admin = o.ClusterName, kubeconfig.DefaultKubecfgAdminLifetime
	if err := a.updateCluster(ctx, nil, update, programName+" update cluster --name "+o.ClusterName+" --admin --yes"); err != nil {
		fmt.Fprintf(a.errOut, "Cluster %s is stored, but its update failed. Mend the cause and run \"update cluster\".\n", o.ClusterName)
		return err
	}
	if o.target == cloudup.TargetDryRun || (o.target == cloudup.TargetDirect && !o.yes) {
		fmt.Fprintf(a.errOut, "\nCluster %s is stored. Change it with \"edit cluster\" and \"edit instancegroup\".\n", o.ClusterName)
	}
	return nil
}

// sshCredentials reads --ssh-public-key. On clouds whose machines need a key, it falls back on the user's own.
func (o *createClusterOptions) sshCredentials(cluster *kops.Cluster) ([]*kops.SSHCredential, error) {
	paths := []string{o.sshPublicKey}
	if o.sshPublicKey == "" {
		if _, err := drivers.All().For(cluster); o.dryRun.enabled || err == nil {
			return nil, nil
		}
		paths = []string{"~/.ssh/id_ed25519.pub", "~/.ssh/id_rsa.pub"}
	}
	for _, path := range paths {
		key, err := os.ReadFile(utils.ExpandPath(path))
		if errors.Is(err, fs.ErrNotExist) && o.sshPublicKey == "" {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading the SSH public key: %w", err)
		}
		return []*kops.SSHCredential{{
			ObjectMeta: metav1.ObjectMeta{Name: fi.SecretNameSSHPrimary, Labels: map[string]string{kops.LabelClusterName: cluster.Name}},
			Spec:       kops.SSHCredentialSpec{PublicKey: strings.TrimSpace(string(key))},
		}}, nil
	}
	return nil, nil
}

// addAddons adds the objects that the channel prescribes, and those of --add.
func (a *app) addAddons(ctx context.Context, change *store.Change, channel *kops.Channel, paths []string) error {
	populated, err := change.PopulatedCluster(ctx)
	if err != nil {
		return err
	}
	version, err := util.ParseKubernetesVersion(populated.Spec.KubernetesVersion)
	if err != nil {
		return err
	}
	objects, err := wellknownoperators.CreateAddons(channel, version, populated)
	if err != nil {
		return fmt.Errorf("reading the channel's addons: %w", err)
	}
	for _, path := range paths {
		addon, err := clusteraddons.LoadClusterAddon(a.factory().VFSContext(), path)
		if err != nil {
			return fmt.Errorf("--add %s: %w", path, err)
		}
		objects = append(objects, addon.Objects...)
	}
	for _, object := range objects {
		change.Additional = append(change.Additional, object.ToUnstructured())
	}
	return nil
}

func objectsOf(change *store.Change) []runtime.Object {
	objects := []runtime.Object{change.Cluster}
	for _, group := range change.Groups {
		objects = append(objects, group)
	}
	for _, credential := range change.SSHCredentials {
		objects = append(objects, credential)
	}
	for _, object := range change.Additional {
		objects = append(objects, object)
	}
	return objects
}
