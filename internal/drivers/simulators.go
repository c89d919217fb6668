package drivers

import (
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
)

// Simulators returns the simulation of each cloud that has one.
func Simulators() []cloud.Simulator { return []cloud.Simulator{aws.Simulator{}, gce.Simulator{}} }
