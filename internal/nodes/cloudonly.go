package nodes

import (
	"context"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// rollCloudOnly deletes instances with no drain and no wait for their replacements, as kOps does.
func (r *roller) rollCloudOnly(ctx context.Context, old []*live.Machine) (left int, err error) {
	old = live.Alive(old)
	r.Total = len(old)
	old = old[:min(len(old), r.allowance())]
	for len(old) > 0 {
		n := min(r.pace.AtOnce, len(old))
		if r.o.Confirm != nil {
			n = 1
		}
		if err := r.Launched.Delete(ctx, live.InstancesOf(old[:n])); err != nil {
			return 0, err
		}
		r.Done += n
		r.Say("deleted %s without a drain", words.Brief(old[:n], ", "))
		if err := progress.Sleep(ctx, r.o.NodeInterval); err != nil {
			return 0, err
		}
		if old = old[n:]; len(old) > 0 {
			if err := r.confirm(); err != nil {
				return 0, err
			}
		}
	}
	return r.Total - r.Done, nil
}

// judgeByCloud finds the machines whose image or boot script is not the published one.
func judgeByCloud(ctx context.Context, f *live.Fleet, group *live.Group, want *published.Group) error {
	if want == nil || want.NodeClass == nil {
		return nil
	}
	images := f.Driver.PinnedImages(want.NodeClass)
	scripts := map[string]string{}
	for _, m := range live.Alive(group.Machines) {
		if len(images) > 0 && !slices.Contains(images, m.Instance.Image) {
			m.Reason = live.ReasonImage
			continue
		}
		script, known := scripts[m.Instance.BootKey]
		if !known || m.Instance.BootKey == "" {
			var err error
			if script, err = f.Launched.BootScript(ctx, *m.Instance); err != nil {
				return err
			}
			scripts[m.Instance.BootKey] = script
		}
		if strings.TrimSpace(script) != strings.TrimSpace(want.Script()) {
			m.Reason = live.ReasonScript
		}
	}
	return nil
}
