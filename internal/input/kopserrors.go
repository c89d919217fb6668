package input

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// FromKops restates the errors of kOps's validation as findings, with the fields spelt as the state store does.
func FromKops(kind, name string, errs field.ErrorList) finding.List {
	// kOps gives some paths a wrong start.
	starts := [][2]string{{name + ".spec.", "spec."}, {"spec.metadata.", "metadata."}, {"objectMeta.", "metadata."}}
	if kind == api.KindInstanceGroup {
		starts = append(starts, [2]string{"spec.networking.", "spec."}, [2]string{"additionalUserData.", "spec.additionalUserData."})
	}
	var findings finding.List
	for _, err := range errs {
		path := err.Field
		for _, start := range starts {
			if rest, found := strings.CutPrefix(path, start[0]); found {
				path = start[1] + rest
			}
		}
		shown := *err
		if fieldpath.MayBeSecret(fieldpath.Split(path)) {
			shown.BadValue = field.OmitValueType{}
		}
		if path == "spec.containerd.nvidia" {
			path = "spec.containerd.nvidiaGPU"
		}
		findings.For(kind, name).Error(respell(kind, v1alpha2, path), fieldpath.WithoutLogins(shown.ErrorBody()), "")
	}
	return findings
}
