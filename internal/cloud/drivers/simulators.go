package drivers

import (
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	awssim "github.com/kops-karpenter/kops-karpenter/internal/cloud/aws/simulated"
	gcesim "github.com/kops-karpenter/kops-karpenter/internal/cloud/gce/simulated"
)

// Simulators returns the simulation of each cloud that has one.
func Simulators() []cloud.Simulator { return []cloud.Simulator{awssim.Simulator{}, gcesim.Simulator{}} }
