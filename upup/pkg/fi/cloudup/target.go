package cloudup

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraform"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraformWriter"
)

func (u *update) newTarget() (fi.CloudupTarget, error) {
	onGCE, isGCE := u.Cloud.(gce.GCECloud)
	switch {
	case u.Target == stock.TargetDryRun:
		return fi.NewCloudupDryRunTarget(u.graph.assets, true, &u.report), nil
	case u.Target == stock.TargetDirect && isGCE:
		return gce.NewGCEAPITarget(onGCE), nil
	case u.Target == stock.TargetDirect:
		return awsup.NewAWSAPITarget(u.Cloud.(awsup.AWSCloud)), nil
	case u.Target != stock.TargetTerraform:
		return nil, fmt.Errorf("unknown target %q", u.Target)
	}
	outputs := map[string]string{"region": u.Cloud.Region(), "cluster_name": u.Cluster.Name}
	if isGCE {
		outputs["project"] = onGCE.Project()
	}
	target := terraform.NewTerraformTarget(u.Cloud, outputs["project"], u.OutDir, u.Cluster.Spec.Target)
	var err error
	for name, value := range outputs {
		err = errors.Join(err, target.AddOutputVariable(name, terraformWriter.LiteralFromStringValue(value)))
	}
	return target, err
}

func (u *update) deletionMode() fi.DeletionProcessingMode {
	switch {
	case u.Target == stock.TargetTerraform:
		return fi.DeletionProcessingModeIgnore
	case u.Prune:
		return fi.DeletionProcessingModeDeleteIncludingDeferred
	}
	return fi.DeletionProcessingModeDeleteIfNotDeferrred
}

// taskContext is the context for running tasks. With no target, it serves those that only compute.
func (u *update) taskContext(ctx context.Context, target fi.CloudupTarget, tasks map[string]fi.CloudupTask) *fi.CloudupContext {
	// The constructor has no way to fail.
	c, _ := fi.NewCloudupContext(ctx, u.deletionMode(), target, u.graph.model.Cluster, u.Cloud, u.keystore, u.secrets, u.base, tasks)
	return c
}
