package settings

import (
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// checkOverrides reports the fields of the group that a patch takes the effect from.
func (d *decoder) checkOverrides(g Group, table provider.Fields, annotation string, p patch, before, after map[string]any) {
	if g.written == nil {
		return
	}
	whose := "the"
	if p.at.onCluster() {
		whose = "the Cluster's"
	}
	for _, field := range table.Overridden(g.written, before, after) {
		d.report(finding.Warning, place{api.KindInstanceGroup + "/" + g.written.Name, field},
			whose+" annotation "+annotation+" overrides it, so editing it may have no effect", "Keep the value in the field, and take it out of the patch")
	}
}
