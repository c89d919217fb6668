// Package drivers lists the clouds that the project supports.
package drivers

import (
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
)

// All returns a driver for each cloud.
func All() cloud.Registry { return cloud.Registry{aws.Driver{}, gce.Driver{}} }

// External connects to the one cloud that can find a cluster's resources by the cluster's name alone.
func External(region, clusterName string) (cloud.Driver, fi.Cloud, error) {
	client, err := aws.Driver{}.ExternalCloud(region, clusterName)
	return aws.Driver{}, client, err
}

// Simulators returns the simulation of each cloud that has one.
func Simulators() []cloud.Simulator { return []cloud.Simulator{aws.Simulator{}, gce.Simulator{}} }
