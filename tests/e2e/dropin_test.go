//go:build e2e

package e2e

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	awsdriver "github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

const dropInPublicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g test\n"

var storedTimestamp = regexp.MustCompile(`(?m)^  creationTimestamp: .*\n`)

// sameAsStock runs a command that changes nothing with both programs, and wants the same output.
func sameAsStock(t *testing.T, l *lab.Lab, args ...string) {
	t.Helper()
	ours := l.Run(args...).OK().Stdout
	if diff := cmp.Diff(l.Kops(args...).OK().Stdout, ours); diff != "" {
		t.Errorf("%s (-stock +ours):\n%s", args, diff)
	}
}

func TestDropInOnAWS(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	aws := l.StartAWS()
	create := strings.Fields(`create cluster --cloud aws --zones us-east-1a,us-east-1b --channel none --kubernetes-version 1.34.3
		--dns none --control-plane-size m5.large --image ` + lab.AMI)
	karpenter := strings.Fields("--instance-manager karpenter --discovery-store s3://discovery")

	// Flags make the same specs as in stock, but for a limit on a Karpenter group's nodes.
	args := slices.Concat(create, karpenter, strings.Fields("--node-size c5.large,m5.large --dry-run -o yaml"))
	lifecycleSame(t, "the specs", strings.Split(l.Kops(args...).OK().Stdout, "\n"), strings.Split(strings.Replace(l.Run(args...).OK().Says("  maxSize: 20\n").Stdout, "  maxSize: 20\n", "", 1), "\n"))
	l.Run(slices.Concat(create, karpenter, strings.Fields("--node-count 2 --dry-run -o yaml"))...).OK().Says("minSize: 2", "maxSize: 2")
	sameAsStock(t, l, slices.Concat(create, strings.Fields(`--dry-run -o yaml --node-size c5.large --node-count 3 --topology private
		--networking calico --set spec.networking.calico.bpfEnabled=true --unset spec.sshAccess --master-volume-size 40
		--node-volume-type gp2 --node-tenancy dedicated --node-security-groups sg-1,sg-2 --associate-public-ip=false
		--encrypt-etcd-storage=false --network-cidr 10.1.0.0/16,10.2.0.0/16 --disable-subnet-tags --admin-access 192.0.2.0/24
		--cloud-labels team=web,note="a=b" --kubernetes-feature-gates -A,+B --ssh-public-key`), []string{l.WriteFile("key.pub", dropInPublicKey)})...)

	// A write that fails takes the earlier ones back.
	file := l.Spec().File()
	heal := aws.Fail(hooks.Object(http.MethodPut, "instancegroup/ingress"), hooks.Fault{Status: http.StatusForbidden, Code: "AccessDenied"})
	l.Run("create", "-f", file).Exits(1).Says("AccessDenied", "No Cluster or InstanceGroup was changed")
	if keys := l.StateKeys(); len(keys) > 0 {
		t.Errorf("a failed create left %q", keys)
	}
	heal()

	// The state store holds what stock would have put there, and "get" reaches stock.
	stored := func() string {
		return storedTimestamp.ReplaceAllString(l.Run("get", "all", "-o", "yaml").OK().Stdout, "")
	}
	l.Kops("create", "-f", file).OK()
	want := stored()
	l.Run("delete", "cluster", "--unregister", "--yes").OK()
	l.Run("create", "-f", file).OK()
	if diff := cmp.Diff(want, stored()); diff != "" {
		t.Errorf("stored objects (-stock +ours):\n%s", diff)
	}
	l.Run("create", "ig", "batch", "--manager", "Karpenter", "--edit=false").OK()
	l.Run("edit", "ig", "ingress", "--set", "spec.machineType=c5.huge").Exits(1).Says("spec.machineType", "c5.huge")
	// Karpenter runs in the patch release that this project is built with.
	patched := regexp.MustCompile(`(karpenter/controller:)[\d.]+`).ReplaceAllString(l.Kops("get", "assets").OK().Stdout, "${1}"+awsdriver.KarpenterVersion)
	if diff := cmp.Diff(patched, l.Run("get", "assets").OK().Stdout); diff != "" {
		t.Errorf("the assets (-stock +ours):\n%s", diff)
	}
	l.Run("delete", "-f", l.WriteFile("batch.yaml", l.Run("get", "ig", "batch", "-o", "yaml").OK().Stdout), "--yes").OK()
	l.Run("get", "ig").OK().Says("ingress").Omits("batch")
	l.Run("delete", "cluster", "--unregister", "--yes").OK()

	l.Run(slices.Concat(create, karpenter, []string{"--yes"})...).OK()
	if manifest := l.State("addons/karpenter.sh/k8s-1.19.yaml"); !strings.Contains(manifest, "kops-karpenter/instance-group: nodes") {
		t.Error("create cluster --yes published no NodePool for the group nodes")
	}
}

func TestDropInOnGCE(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	gce := l.StartGCE()
	const image = "registry.example.com/karpenter-provider-gcp:v1"
	channel := l.WriteFile("channel.yaml", "spec: {images: [{providerID: gce, name: "+fakegce.Image+"}]}")
	create := strings.Fields(`create cluster --cloud gce --zones us-central1-a,us-central1-b --kubernetes-version 1.34.3
		--dns none --project ` + fakegce.Project + " --channel file://" + channel)
	sameAsStock(t, l, append(create, "--dry-run", "-o", "yaml")...)

	create = append(create, "--instance-manager", "karpenter")
	l.Run(append(create, "--yes")...).Exits(1).Says("spec.karpenter.image")
	if keys := l.StateKeys(); len(keys) > 0 {
		t.Errorf("a refused create left %q", keys)
	}
	l.Run(append(create, "--set", "spec.karpenter.image="+image, "--yes")...).OK()
	if manifest := l.State("addons/karpenter.sh/k8s-1.19.yaml"); !strings.Contains(manifest, "kops-karpenter/instance-group: nodes") {
		t.Error("create cluster --yes published no NodePool for the group nodes")
	}
	l.Run("get", "assets", "-o", "json").OK().Says(`{"canonical":"` + image)

	sameAsStock(t, l, strings.Fields("create ig plain --zone us-central1-a --dry-run -o yaml")...)

	// Stock reads the cluster, and refuses to change it.
	l.Run("get", "ig", "nodes", "-o", "yaml").OK().Says("manager: Karpenter").Omits("machineType")
	gce.Reset()
	l.Kops("update", "cluster", "--yes").Exits(1)
	l.Kops("edit", "cluster", "--set", "spec.kubernetesVersion=1.34.4").Exits(1)
	l.Kops("upgrade", "cluster", "--kubernetes-version", "1.34.4", "--yes").Exits(1)
	if writes := gce.Requests(func(r hooks.Request) bool {
		return !regexp.MustCompile(`(?i)get|list|head|token`).MatchString(r.Action)
	}); len(writes) > 0 {
		t.Errorf("stock wrote %+v", writes)
	}

	// "delete -f" takes Karpenter's VMs too, and only with --yes.
	gce.AddInstance("us-central1-a", fakegce.KarpenterVM(lab.ClusterName, "nodes", "karpenter-nodes-1"))
	file := l.WriteFile("all.yaml", l.Run("get", "all", "-o", "yaml").OK().Stdout)
	l.Run("delete", "-f", file).OK().Says("karpenter-nodes-1")
	l.State("config")
	l.Run("delete", "-f", file, "--yes").OK()
	if vms, keys := gce.Instances(), l.StateKeys(); len(vms)+len(keys) > 0 {
		t.Errorf("%d VMs and the files %q are left", len(vms), keys)
	}
}
