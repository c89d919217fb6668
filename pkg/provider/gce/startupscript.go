package gce

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const bootstrapPart = "nodeup.sh"

// startupScript is the bootstrap script, wrapped together with the group's own scripts if it has any.
func startupScript(g *provider.Group) string {
	parts := []kops.UserData{{Name: bootstrapPart, Content: g.Script}}
	for i, part := range g.InstanceGroup.Spec.AdditionalUserData {
		if part.Type != "text/x-shellscript" {
			g.Report.Error(fmt.Sprintf("spec.additionalUserData[%d].type", i),
				part.Type+" needs cloud-init's user-data key, which the GCP provider reserves: it passes only a startup script",
				"Rewrite the part as text/x-shellscript, or use hooks or fileAssets")
			continue
		}
		parts = append(parts, part)
	}
	if len(parts) == 1 {
		return g.Script
	}
	g.NoteUserDataIsReadable()
	return wrap(parts)
}

// wrap runs scripts as cloud-init would on a MIG's node: in the order of their names, once, and past a failure.
// The first, nodeup's, runs at every boot, as it does when it is the whole startup script.
func wrap(parts []kops.UserData) string {
	var script strings.Builder
	script.WriteString("#!/bin/bash\nmkdir -p /etc/kops-karpenter && chmod 700 /etc/kops-karpenter && cd /etc/kops-karpenter || exit\n")
	order := make([]int, len(parts))
	for i, part := range parts {
		order[i] = i
		end := "END_OF_PART"
		for strings.Contains(part.Content, end) {
			end += "_"
		}
		fmt.Fprintf(&script, "cat >part-%d <<'%s'\n%s\n%s\nchmod 700 part-%[1]d\n", i, end, strings.TrimSuffix(part.Content, "\n"), end)
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(parts[a].Name, parts[b].Name) })
	for _, i := range order {
		if i == 0 {
			script.WriteString("./part-0\n")
		} else {
			fmt.Fprintf(&script, "[ -e part-%d.done ] || { touch part-%[1]d.done; ./part-%[1]d; }\n", i)
		}
	}
	return script.String()
}
