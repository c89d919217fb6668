// Package cloud says what the shared code needs from a cloud. Each cloud is a folder below it, and package drivers lists them.
package cloud

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Driver is all that differs by cloud. Each of its parts serves one layer, and has a file of its name here and in each cloud's folder.
type Driver interface {
	provider.Provider
	// ID is kOps's name for the cloud.
	ID() kops.CloudProviderID
	// NodeClassKind is the kind and version of the cloud's NodeClass.
	NodeClassKind() schema.GroupVersionKind
	// Instances returns the machines that Karpenter launched for a cluster.
	Instances(ctx context.Context, cloud fi.Cloud, clusterName string) (provider.Instances, error)

	Specs
	Updates
	Objects
	Operations
	Migrations
	Forecasts
}

// Registry holds the drivers that a program knows.
type Registry []Driver

// For returns the driver of a cluster's cloud. A cloud that has none is an error.
func (r Registry) For(cluster *kops.Cluster) (Driver, error) {
	var known []string
	for _, driver := range r {
		if driver.ID() == cluster.GetCloudProvider() {
			return driver, nil
		}
		known = append(known, string(driver.ID()))
	}
	return nil, &UnknownError{ID: cluster.GetCloudProvider(), Known: known}
}

// UnknownError is the error for a cloud that has no driver.
type UnknownError struct {
	ID    kops.CloudProviderID
	Known []string
}

func (e *UnknownError) Error() string {
	return fmt.Sprintf("Karpenter is supported on %s, not on %q", strings.Join(e.Known, " and "), e.ID)
}
