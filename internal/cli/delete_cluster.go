package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kubeconfig"
	"k8s.io/kops/pkg/resources"
	kopscloudup "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/tables"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/teardown"
)

type deleteClusterOptions struct {
	yes, unregister, external bool
	region                    string
	teardown.Retry
}

func (a *app) newDeleteClusterCommand() *cobra.Command {
	var o deleteClusterOptions
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Delete a cluster, its cloud resources and its state",
		Long: `Stops the control plane, deletes every instance that Karpenter launched, running or not, then the other cloud resources,
and last the cluster's folder in the state store. Nothing is drained, and nothing can be undone.

After a failure the state is still there: run the command again to finish.`,
		Example: `  kops-karpenter delete cluster --name shop.example.com        # list what would go
  kops-karpenter delete cluster --name shop.example.com --yes`,
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := a.explicitClusterName(args)
			if err != nil {
				return err
			}
			return a.deleteCluster(cmd.Context(), name, o)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.yes, "yes", "y", false, "delete, rather than list what would be deleted")
	flags.BoolVar(&o.unregister, "unregister", false, "remove the cluster from the state store and leave the cloud as it is")
	flags.BoolVar(&o.external, "external", false, "delete an AWS cluster that is in no state store, by its tags (needs --region)")
	flags.StringVar(&o.region, "region", "", "the region of an --external cluster")
	flags.DurationVar(&o.Wait, "wait", 10*time.Minute, "how long each of the three stages may take; 0 for no limit")
	flags.IntVar(&o.Count, "count", 0, "give up after this many attempts in a row without progress; 0 for no limit")
	flags.DurationVar(&o.Interval, "interval", 10*time.Second, "the pause between attempts")
	return cmd
}

func (o deleteClusterOptions) check() error {
	switch {
	case o.external && o.region == "":
		return errors.New("--external needs --region")
	case o.external && o.unregister:
		return errors.New("--external leaves the state store alone and --unregister leaves the cloud alone, so together they would do nothing")
	case o.Wait < 0 || o.Count < 0 || o.Interval < 0:
		return errors.New("--wait, --count and --interval must not be negative")
	}
	return nil
}

func (a *app) deleteCluster(ctx context.Context, name string, o deleteClusterOptions) error {
	if err := o.check(); err != nil {
		return err
	}
	cluster := &kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
	var err error
	if !o.external {
		if cluster, err = a.cluster(ctx, []string{name}); err != nil {
			return err
		}
	}
	if !o.unregister {
		if err := a.deleteCloudResources(ctx, cluster, o); err != nil {
			return err
		}
	}
	if !o.yes {
		verb := "delete"
		if o.unregister {
			verb = "unregister"
		}
		fmt.Fprintf(a.out, "\nMust specify --yes to %s the cluster\n", verb)
		return nil
	}
	if !o.external {
		clientset, err := a.clientset()
		if err != nil {
			return err
		}
		if err := teardown.Unregister(ctx, clientset, cluster); err != nil {
			return err
		}
	}
	entry := kubeconfig.NewKubeconfigBuilder()
	entry.Context = name
	if err := entry.DeleteKubeConfig(clientcmd.NewDefaultPathOptions()); err != nil {
		fmt.Fprintf(a.errOut, "The cluster stays in the kubeconfig: %v\n", err)
	}
	fmt.Fprintf(a.out, "\nDeleted cluster: %q\n", name)
	return nil
}

func (a *app) deleteCloudResources(ctx context.Context, cluster *kops.Cluster, o deleteClusterOptions) error {
	deletion, err := a.newTeardown(ctx, cluster, o)
	if err != nil {
		return err
	}
	if o.yes && !o.external {
		// An update at the same time would make again what has been deleted.
		lease, err := a.lockForDeletion(ctx, cluster)
		if err != nil {
			return err
		}
		defer lease.Release()
	}
	plan, err := deletion.Plan(ctx)
	if err != nil {
		return err
	}
	if err := a.printDeletionPlan(plan); err != nil || !o.yes || len(plan.Resources) == 0 {
		return err
	}
	if err := deletion.Run(ctx, plan); err != nil {
		return fmt.Errorf("%w\nThe cluster is partly deleted, and nothing was removed from the state store. Run the command again to finish", err)
	}
	return nil
}

func (a *app) newTeardown(ctx context.Context, cluster *kops.Cluster, o deleteClusterOptions) (*teardown.Teardown, error) {
	options := teardown.Options{Cluster: cluster, Retry: o.Retry, Progress: a.errOut}
	var err error
	if o.external {
		driver, unknown := drivers.All().External()
		if unknown != nil {
			return nil, unknown
		}
		options.Driver = driver
		options.Cloud, err = driver.ExternalCloud(o.region, cluster.Name)
	} else {
		// An update refuses Karpenter on a cloud that has no driver, so kOps's own deletion is all that is needed there.
		options.Driver, _ = drivers.All().For(cluster)
		options.Cloud, err = kopscloudup.BuildCloud(cluster)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting to the cloud: %w", err)
	}
	return teardown.New(ctx, options)
}

func (a *app) lockForDeletion(ctx context.Context, cluster *kops.Cluster) (*published.Lease, error) {
	clientset, err := a.clientset()
	if err != nil {
		return nil, err
	}
	base, err := clientset.ConfigBaseFor(cluster)
	if err != nil {
		return nil, err
	}
	return published.Lock(ctx, base, cluster)
}

func (a *app) printDeletionPlan(plan *teardown.Plan) error {
	for _, spared := range plan.Spared {
		fmt.Fprintf(a.errOut, "Leaving %s %s, which may belong to the cluster %s\n", spared.Type, spared.Name, spared.Cluster)
	}
	if len(plan.Resources) == 0 {
		fmt.Fprintln(a.out, "No cloud resources to delete")
		return nil
	}
	table := &tables.Table{}
	table.AddColumn("TYPE", func(r *resources.Resource) string { return r.Type })
	table.AddColumn("NAME", func(r *resources.Resource) string { return r.Name })
	table.AddColumn("ID", func(r *resources.Resource) string { return r.ID })
	return table.Render(plan.Resources, a.out, "TYPE", "NAME", "ID")
}
