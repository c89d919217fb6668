// Package drivers lists the clouds that the project supports.
package drivers

import (
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
)

// All returns a driver for each cloud.
func All() cloud.Registry { return cloud.Registry{aws.Driver{}, gce.Driver{}} }
