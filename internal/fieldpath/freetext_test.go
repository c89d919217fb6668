package fieldpath

import "testing"

func TestAt(t *testing.T) {
	for path, want := range map[string]bool{
		"spec.hooks[0].execContainer.command[1]":        true,
		"Hooks[0][0].execContainer.environment.DB":      true,
		"spec.etcdClusters[0].manager.env[0].value":     true,
		"spec.etcdClusters[0].manager.env[0].name":      false,
		"controller.env.name":                           true,
		"spec.containers[controller].env[LOG_LEVEL]":    true,
		"spec.networking.cilium.extraConfig.key":        true,
		"spec.metadata.ssh-keys":                        true,
		"spec.template.metadata.labels.tier":            false,
		"spec.hooks[0].execContainer.image":             false,
		"spec.fileAssets[0].path":                       false,
		"metadata.annotations[kops-karpenter/settings]": true,
		"spec.kubelet.maxPods":                          false,
	} {
		if got := MayBeSecret(Split(path)); got != want {
			t.Errorf("%s: got %v", path, got)
		}
	}
}

func TestWithoutLogins(t *testing.T) {
	for text, want := range map[string]string{
		"http://me:p@ss@proxy:3128/a@b": "http://(not shown)@proxy:3128/a@b",
		"host: me:pass@proxy":           "host: (not shown)@proxy",
		"https://token@git.example.com": "https://(not shown)@git.example.com",
		"image: r.example.com/a:1@sha":  "image: r.example.com/a:1@sha",
		"email: nodes@example.com":      "email: nodes@example.com",
	} {
		if got := WithoutLogins(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
