package kopsgraph

import (
	"context"
	"slices"
	"strings"

	kopsbase "k8s.io/kops"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// versionMark is what kops-version.txt holds for a cluster with Karpenter groups: a version above every patch release of our kOps.
// Stock kOps then refuses to update the cluster, which would drop pauses, prune NodePools and replace nodes.
func versionMark() string {
	return kopsbase.KOPS_RELEASE_VERSION[:strings.LastIndex(kopsbase.KOPS_RELEASE_VERSION, ".")] + ".999+kops-karpenter"
}

// AllowOwnMark lets kOps's check for a downgrade pass if the cluster bears our own mark. It still refuses what a newer kOps wrote.
func (o *Options) AllowOwnMark(ctx context.Context, base vfs.Path) {
	// kOps reads the file again, and reports an error.
	stored, _ := base.Join(registry.PathKopsVersionUpdated).ReadFile(ctx)
	o.AllowKopsDowngrade = o.AllowKopsDowngrade || strings.TrimSpace(string(stored)) == versionMark()
}

func (g *Graph) lockOutStock(groups []*kops.InstanceGroup) {
	if file, ok := g.Tasks["ManagedFile/"+registry.PathKopsVersionUpdated].(*fitasks.ManagedFile); ok && slices.ContainsFunc(groups, api.IsKarpenter) {
		file.Contents = fi.NewStringResource(versionMark())
	}
}
