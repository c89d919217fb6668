package settings

import (
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

func TestWithEarlierNodes(t *testing.T) {
	const settings, pool, class = api.SettingsAnnotation, api.NodePoolAnnotation, api.NodeClassAnnotation
	for _, c := range []struct{ key, now, earlier, want string }{
		{settings, "rollout: manual # mine", "", "rollout: manual # mine"},
		{settings, "", "rollout: drift", ""},
		{settings, "followImage: true", "followImage: false # mine", "followImage: false # mine"},
		{settings, "{rollout: manual, followImage: true}", "{rollout: drift, images: [a]}", "images:\n- a\nrollout: manual\n"},
		{class, "spec: {a: 2}", "", ""},
		{pool, "spec: {weight: 2, template: {a: 2}}", "spec: {weight: 1, template: {a: 1}}", "spec:\n  template:\n    a: 1\n  weight: 2\n"},
		{pool, "[{path: /spec/weight}, {path: /spec/template/a}]", "", "- path: /spec/weight\n"},
		{"example.com/owner", "ann", "bob", "ann"},
	} {
		if got := WithEarlierNodes(map[string]string{c.key: c.now}, map[string]string{c.key: c.earlier})[c.key]; got != c.want {
			t.Errorf("%s, now %q and earlier %q: got %q, want %q", c.key, c.now, c.earlier, got, c.want)
		}
	}
}
