//go:build e2e && long

package e2e

import (
	"slices"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// TestReshape takes a static group to zero and back, and then through three migrations under a workload's budget.
func TestReshape(t *testing.T) {
	l := lab.New(t)
	l.StartAWS()
	g := ingressGroup{Lab: l, t: t, spec: l.Spec().Patch("ingress", "spec: {taints: null}"), size: 2}
	l.Run("create", "-f", g.spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()
	l.FollowChannel()

	t.Log("to zero and back")
	c := g.beginChange()
	t.Log(g.publish("spec: {minSize: 0, maxSize: 0}").Output())
	expectRunning(t, l, "ingress", nil)
	g.publish("spec: {minSize: 2, maxSize: 2}")
	c.expectCost(2, 2)
	l.Settle()

	t.Log("an edit cannot make it dynamic")
	stored := l.State("instancegroup/ingress")
	t.Log(l.Run("edit", "instancegroup", "ingress", "--unset=spec.minSize").Exits(1).Says("migrate --instance-group ingress --to dynamic").Output())
	if l.State("instancegroup/ingress") != stored {
		t.Error("the edit was stored")
	}

	m := migration{t, l}
	for _, move := range []struct {
		from, to, flag string
		static         bool
	}{
		{"ingress", "edge", "--new-name=edge", true},
		{"edge", "edge-dynamic", "--to=dynamic", false},
		{"edge-dynamic", "edge", "--to=static", true},
	} {
		stop := m.guard("shop", "kops.k8s.io/instancegroup: ingress")
		old := m.nodes("tier=ingress")
		t.Log(l.Run(migrateArgs(move.flag, "--instance-group", move.from, "--yes")...).OK().Output())
		stop()
		m.wantGone(old)
		m.wantGroups(move.to, move.from)
		m.wantNo("karpenter.k8s.aws/v1", "EC2NodeClass", move.from)
		for _, name := range slices.DeleteFunc(l.Kube.NodePoolNames(), func(name string) bool { return name == "general" }) {
			if pool := l.Kube.NodePool(name); pool.Spec.Template.Spec.NodeClassRef.Name != move.to || (pool.Spec.Replicas != nil) != move.static {
				t.Errorf("after %s there is NodePool %s, with replicas %v", move.flag, name, pool.Spec.Replicas)
			}
		}
	}
}
