//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// plantMarkers puts a marker, which names the field, into each field that takes free text.
func plantMarkers(spec *lab.Spec, version string) {
	const onEveryNode = `
		fileAssets: [{name: key, path: /etc/key, content: "first\nhush-asset-$\nlast\n"}, {name: line, path: /etc/line, content: hush-line-$}],
		hooks: [
			{name: login.service, manifest: "Type=oneshot\nExecStart=/bin/login hush-unit-$"},
			{name: run, execContainer: {image: busybox, command: [login, hush-command-$], environment: {DB_PASS: hush-environment-$}}}],
		containerd: {configAdditions: {plugins.a.b: hush-containerd-$}}`
	const group = `{
		metadata: {annotations: {owner: hush-annotation-$}},
		spec: {additionalUserData: [{name: a.sh, type: text/x-shellscript, content: "echo hush-userdata-$"}], ` + onEveryNode + `}}`
	patch := func(name, text string) { spec.Patch(name, strings.NewReplacer("$", version, "\t", "").Replace(text)) }
	patch("ingress", group)
	patch("control-plane", group)
	patch("ingress", `metadata: {annotations: {kops-karpenter/nodepool: "spec: {template: {metadata: {annotations: {owner: hush-patch-$}}}}"}}`)
	patch(lab.ClusterName, `{
		metadata: {annotations: {
			owner: hush-annotation-$,
			kops-karpenter/settings: "{rollout: drift, controller: {env: {MY_SECRET_KEY: hush-controller-$, LOG_OUTPUT_PATHS: /hush-path-$}}}"}},
		spec: {`+onEveryNode+`,
			egressProxy: {httpProxy: {host: "me:hush-proxy-$@proxy.example.com", port: 3128}},
			etcdClusters: [
				{name: main, etcdMembers: [{name: a, instanceGroup: control-plane}], manager: {env: [{name: DB_PASS, value: hush-etcd-$}]}},
				{name: events, etcdMembers: [{name: a, instanceGroup: control-plane}]}],
			kubeAPIServer: {env: [{name: PIN, value: hush-apiserver-$}]},
			kubeDNS: {provider: CoreDNS, externalCoreFile: ".:53 { hush-corefile-$ }", nodeLocalDNS: {enabled: true, additionalConfig: hush-localdns-$}},
			networking: {cilium: {extraConfig: {key: hush-cilium-$}}},
			target: {terraform: {providerExtraConfig: {key: hush-terraform-$}}}}}`)
}

// noCommandPrintsSecrets runs every command but those that print a spec or an object for another program to read.
func noCommandPrintsSecrets(t *testing.T, l *lab.Lab, spec *lab.Spec) {
	marker := regexp.MustCompile(`.*hush-.*`)
	run := func(code int, args ...string) lab.Result {
		t.Helper()
		r := l.Run(args...).Exits(code)
		if found := marker.FindAllString(r.Output(), -1); found != nil {
			t.Errorf("%s printed:\n%s", strings.Join(args, " "), strings.Join(found, "\n"))
		}
		return r
	}
	plantMarkers(spec, "old")
	text, err := os.ReadFile(spec.File())
	if err != nil {
		t.Fatal(err)
	}
	old := l.WriteFile("old.yaml", string(text))
	run(0, "update", "cluster", "-f", old, "--details")
	run(0, "update", "cluster", "-f", old, "--yes")

	plantMarkers(spec, "new")
	file := spec.File()
	run(0, "diff", "--from", old, "-f", file, "--details")
	run(0, "update", "cluster", "-f", file, "--details", "-o", "markdown")
	shown := l.Run("update", "cluster", "-f", file, "--show-secrets").OK()
	for _, field := range regexp.MustCompile(`hush-\w+`).FindAllString(string(text), -1) {
		shown.Says(field + "-new")
	}
	run(0, "replace", "-f", file)
	run(0, "update", "cluster", "--details", "-o", "json")
	run(0, "reconcile", "cluster", "--details")
	run(0, "update", "cluster", "--yes")
	run(0, "rollback", "cluster", "--details")
	node := l.Kube.Nodes("ingress")[0].Name
	for _, line := range []string{
		"rolling-update cluster", "status", "snapshot", "explain node " + node, "get instances -o json", "delete instance " + node, "pause cluster",
	} {
		run(0, append(strings.Fields(line), "--use-kubeconfig")...)
	}
	run(1, "delete", "instancegroup", "ingress").Says("would find no node")
	run(2, "validate", "cluster", "--use-kubeconfig")
	for _, line := range []string{"get assets", "get history -o yaml", "delete cluster", "edit instancegroup ingress --set spec.maxSize=9"} {
		run(0, strings.Fields(line)...)
	}
	if r := l.Run("render").OK(); marker.MatchString(r.Stderr) {
		t.Errorf("render printed beside its objects:\n%s", r.Stderr)
	}

	spec.Patch(lab.ClusterName, "metadata: {annotations: null}")
	run(0, "replace", "-f", spec.File()).Says("replacing it erases it")
	spec.Patch(lab.ClusterName, `{metadata: {annotations: {kops-karpenter/settings: "controller: {env: A=hush-1}"}}, spec: {additionalPolicies: {node: hush-2}}}`)
	run(1, "replace", "-f", spec.File()).Says("controller.env", "additionalPolicies")
	spec.Patch(lab.ClusterName, `spec: {hooks: [{execContainer: {command: hush-3}}]}`)
	run(1, "replace", "-f", spec.File()).Says("execContainer.command")
}
