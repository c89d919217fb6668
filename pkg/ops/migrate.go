package ops

import (
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Choice says which groups move, and to what.
type Choice struct {
	// To is the manager that groups move to. If it is empty, no group moves.
	To kops.InstanceManager
	// Shape is what Karpenter groups become. If it is empty, they move to Karpenter only to take NewName.
	Shape Shape
	// Names are the groups that move. None means every group of role Node that has the other manager.
	Names []string
	// NewName names the new group, when only one moves.
	NewName string
}

// Shape says whether a Karpenter group has a fixed number of nodes. A NodePool cannot change it, so another group must take over.
type Shape string

// The shapes.
const (
	Static  Shape = "static"
	Dynamic Shape = "dynamic"
)

// MigrateOptions says what to migrate. Without a manager in the Choice, that is the pools that no group owns. Without Yes, nothing changes.
type MigrateOptions struct {
	Yes bool
	Choice
	// Pools chooses among the hand-written pools. None means all.
	Pools []string
	// JoinTimeout is how long new nodes may take to join, by default 15 minutes.
	// DrainTimeout is how long one step of a drain may take. Zero is no limit.
	JoinTimeout, DrainTimeout time.Duration
	AcceptUnschedulable       bool
}

// Migration is what is left to do.
type Migration struct {
	// Groups take over, those of an earlier run included. Findings say what will behave differently.
	Groups   []*kops.InstanceGroup
	Findings finding.List
	// Steps is empty if there is nothing to migrate. CloudGroups then names the groups that could move to Karpenter.
	Steps, CloudGroups []string
}

// String returns the groups as YAML.
func (m *Migration) String() string {
	return strings.Join(lo.Map(m.Groups, func(g *kops.InstanceGroup, _ int) string {
		g = g.DeepCopy()
		delete(g.Annotations, api.MigrationAnnotation)
		// The codecs take any InstanceGroup.
		return string(lo.Must(kopscodecs.ToVersionedYaml(g)))
	}), "---\n")
}
