package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// running stands for a cloud with an instance in each of the pools.
func running(pools ...string) func(context.Context, cloud.Driver, fi.Cloud, string) ([]provider.Instance, error) {
	return func(context.Context, cloud.Driver, fi.Cloud, string) ([]provider.Instance, error) {
		return lo.Map(pools, func(pool string, _ int) provider.Instance {
			return provider.Instance{NodePool: pool, State: provider.InstanceRunning}
		}), nil
	}
}

// blindly runs an update of a cluster that has nodes in the pools, and whose API server does not answer.
func (w *storedWorld) blindly(o ops.UpdateOptions, pools ...string) (*ops.UpdateResult, error) {
	request := w.request(cmp.Or(o.Target, stock.TargetDirect))
	request.Consent, request.NoCluster, request.Instances = o.Consent, false, running(pools...)
	request.Reach = func() (*live.API, error) { return nil, errors.New("the API server is down") }
	return update.Apply(w.t.Context(), request)
}

func (w *storedWorld) history() (entries []string) {
	for _, e := range must(published.ReadHistory(w.t.Context(), must(w.Clientset.ConfigBaseFor(w.Cluster)))).Entries {
		for _, g := range e.Groups {
			entries = append(entries, fmt.Sprint(e.ID, " ", e.Action, " ", g.Group, " ", g.Outcome))
		}
	}
	return entries
}

func (w *storedWorld) rollBack(names ...string) (*ops.UpdateResult, error) {
	return update.Rollback(w.t.Context(), w.request(stock.TargetDirect), names)
}

func expectError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("want an error with %q, got: %v", text, err)
		}
	}
}

var regardless = ops.UpdateOptions{AcceptUnschedulable: true}

const generalSysctl = `general: {spec: {sysctlParameters: [a=1]}}`

func TestTheWriteThatPublishesAChangeHoldsIt(t *testing.T) {
	for _, cloudName := range []string{"aws", "gce"} {
		t.Run(cloudName, func(t *testing.T) {
			w := startStored(t, cloudName)
			w.store(generalSysctl, swappiness("1"))
			must(w.blindly(regardless, "general"))
			general := w.manifest().Groups["general"]
			if hold := general.Hold(); hold == nil || !hold.Canary || !api.HoldsDrift(must(api.As[karpv1.NodePool](general.NodePools[0]))) {
				t.Errorf("the group with a node is not held: %v", general.NodePools[0])
			}
			if w.manifest().Groups["ingress"].Hold() != nil {
				t.Error("a group without instances is held")
			}

			preview := must(w.blindly(ops.UpdateOptions{Target: stock.TargetDryRun}, "general"))
			if !preview.Changed || !strings.Contains(preview.Plan.String(), "of general have been held since") {
				t.Errorf("a preview does not say that the rollout has yet to finish:\n%s", preview.Plan)
			}
			w.store(generalSysctl, swappiness("1"), `general: {spec: {maxSize: 7}}`)
			if must(w.blindly(regardless, "general")); !w.manifest().Groups["general"].Hold().Is(general.Hold()) {
				t.Error("a change of size has ended the hold")
			}

			w.store(generalSysctl, swappiness("1"), `general: {metadata: {annotations: {kops-karpenter/settings: "rollout: drift"}}}`)
			if plan := must(w.blindly(regardless, "general")).Plan; w.manifest().Groups["general"].Hold() != nil || !strings.Contains(plan.String(), "ends without a canary") {
				t.Errorf("rollout: drift leaves the hold, or ends it unannounced:\n%s", plan)
			}
		})
	}
}

func TestAnUpdateFailsClosed(t *testing.T) {
	w := startStored(t, "aws")
	w.store(generalSysctl)
	before := w.files()
	_, err := w.blindly(ops.UpdateOptions{}, "general")
	if expectError(t, err, "InstanceGroup/general", "the API server is down", "--accept-unschedulable"); !maps.Equal(before, w.files()) {
		t.Error("the refused update wrote to the state store")
	}

	w.store(generalSysctl, `general: {metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}}`)
	if findings := must(w.blindly(ops.UpdateOptions{}, "general")).Findings; !strings.Contains(findings.Error(), "the API server is down") {
		t.Errorf("under rollout: manual, the warnings are: %v", findings)
	}

	request := w.request(stock.TargetDirect)
	request.NoCluster, request.Instances = false, running("general")
	if _, err := update.Rollback(t.Context(), request, nil); err != nil {
		t.Errorf("a rollback needs a forecast: %v", err)
	}
}

func TestARolledBackVersionIsNotPublishedUnasked(t *testing.T) {
	w := startStored(t, "gce")
	w.change(swappiness("1"))
	must(w.rollBack())

	w.store(swappiness("1"), `ingress: {spec: {minSize: 4}}`)
	_, err := w.blindly(ops.UpdateOptions{})
	expectError(t, err, "InstanceGroup/ingress: this version was rolled back at 2026-01-01T00:00:00Z (by simulation)", "--accept-rolled-back")
	must(w.blindly(ops.UpdateOptions{AcceptRolledBack: true}))
	// The flag is needed once.
	w.change(swappiness("2"))
	w.change(swappiness("1"))

	want := []string{"1 update general applied", "1 update ingress applied", "2 update ingress rolledBack", "3 rollback ingress drift"}
	if got := w.history(); !slices.Equal(got[:len(want)], want) {
		t.Errorf("the history is %q", got)
	}
}

func TestRollbackTakesBackTheLastUpdateAlone(t *testing.T) {
	w := startStored(t, "aws")
	w.change(generalSysctl)
	general := w.files()[api.ConfigPath("general")]
	w.change(generalSysctl, swappiness("1"))
	w.change(generalSysctl, swappiness("1"), `general: {spec: {maxSize: 7}}`)

	must(w.rollBack())
	if files := w.files(); files[api.ConfigPath("general")] != general || strings.Contains(files[api.ConfigPath("ingress")], "swappiness") {
		t.Error("another group than that of the last replacing update has gone back")
	}
	_, err := w.rollBack()
	expectError(t, err, "it has been rolled back already", "These have an earlier version: general")
	if must(w.rollBack("general")); w.files()[api.ConfigPath("general")] == general {
		t.Error("a group that was named has not gone back")
	}
}

func TestRollbackKeepsSizesAndSettings(t *testing.T) {
	const since = `general: {metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}, spec: {maxSize: 12, rollingUpdate: {maxSurge: 4}}}`
	for _, cloudName := range []string{"aws", "gce"} {
		t.Run(cloudName, func(t *testing.T) {
			w := startStored(t, cloudName)
			w.change(since, `ingress: {spec: {minSize: 5}}`)
			want := w.published()
			w.change()
			w.change(since, `ingress: {spec: {minSize: 5}}`, generalSysctl, swappiness("1"))
			must(w.rollBack())
			if got := w.published(); !slices.Equal(got, want) {
				t.Errorf("these are not the old nodes with today's sizes and settings:\n%s", got[0][strings.LastIndex(got[0], "kind: NodePool"):])
			}
			if next := must(update.Apply(t.Context(), w.request(stock.TargetDryRun))); next.Changed {
				t.Errorf("the stored specs differ from the published ones:\n%s", next.Plan)
			}
		})
	}
}

func TestRightsStayWhileAVersionIsKept(t *testing.T) {
	w := startStored(t, "aws")
	mayEncrypt := func() bool {
		task := must(update.Apply(t.Context(), w.request(stock.TargetDryRun))).TaskMap["IAMRolePolicy/karpenter.kube-system.sa.shop.example.com"]
		return strings.Contains(must(fi.ResourceAsString(task.(*awstasks.IAMRolePolicy).PolicyDocument)), "kms:CreateGrant")
	}
	// Each version is seen to have rolled out.
	w.claims = []karpv1.NodeClaim{{}}
	w.change(`general: {spec: {rootVolumeEncryption: true, rootVolumeEncryptionKey: "arn:aws:kms:us-east-1:123456789012:key/1"}}`)
	if w.change(); !mayEncrypt() {
		t.Error("Karpenter could launch nothing after a rollback")
	}
	if w.change(generalSysctl); mayEncrypt() {
		t.Error("the right outlasts the version that needed it")
	}
}

func TestStockKopsIsLockedOut(t *testing.T) {
	w := startStored(t, "aws")
	if mark := w.files()[registry.PathKopsVersionUpdated]; mark != "1.37.999+kops-karpenter" {
		t.Errorf("with Karpenter groups the mark is %q", mark)
	}
	base := must(w.Clientset.ConfigBaseFor(w.Cluster))
	for mark, want := range map[string]bool{"1.37.999+kops-karpenter": true, "1.38.0": false, "1.38.999+kops-karpenter": false} {
		w.put(registry.PathKopsVersionUpdated, mark)
		var o kopsgraph.Options
		if o.AllowOwnMark(t.Context(), base); o.AllowKopsDowngrade != want {
			t.Errorf("for %s the check for a downgrade is skipped: %t", mark, !want)
		}
	}
	w.Close()
	plain := start(t, example(t, "aws", `{general: {spec: {manager: CloudGroup, machineType: c5.large}}, ingress: null}`))
	if plain.apply(direct); plain.files()[registry.PathKopsVersionUpdated] != "1.37.0" {
		t.Errorf("without Karpenter groups the mark is %q", plain.files()[registry.PathKopsVersionUpdated])
	}
}

func TestDamagedFilesStopNoUpdate(t *testing.T) {
	w := startStored(t, "gce")
	w.change(generalSysctl, swappiness("1"))
	w.put(api.EarlierPath("general"), "{")
	_, err := w.rollBack()
	expectError(t, err, "general cannot be rolled back", api.EarlierPath("general"))
	must(w.rollBack("ingress"))

	w.put(api.HistoryPath, "{")
	w.store(swappiness("2"))
	if plan := must(w.blindly(ops.UpdateOptions{})).Plan; !strings.Contains(plan.String(), "The history starts anew") || len(w.history()) != 2 {
		t.Errorf("the history is %q, and the plan:\n%s", w.history(), plan)
	}
}

func TestNodesMoveToANewZoneBeforeAnyGoes(t *testing.T) {
	w := startStored(t, "aws")
	w.change(`ingress: {metadata: {annotations: {kops-karpenter/settings: "spread: any"}}}`)
	w.store()
	must(w.blindly(regardless, "ingress", "ingress"))
	replicas := lo.SliceToMap(w.manifest().Groups["ingress"].NodePools, func(pool *unstructured.Unstructured) (string, int) { return pool.GetName(), published.Replicas(pool) })
	if want := map[string]int{"ingress": 2, "ingress-us-east-1b": 1}; !maps.Equal(replicas, want) {
		t.Errorf("the pools are %v, want %v", replicas, want)
	}
}

func TestTheEndOfAHoldLeavesWhatAnUpdateWouldPublish(t *testing.T) {
	w := startStored(t, "aws", `ingress: {spec: {subnets: [a, b]}}`)
	w.store(`ingress: {spec: {subnets: [b]}}`)
	must(w.blindly(regardless, "ingress", "ingress-us-east-1b"))
	lock := must(published.AcquireLock(t.Context(), must(w.Clientset.ConfigBaseFor(w.Cluster)), w.Cluster))
	must(0, lock.EditPools(t.Context(), func(pool *unstructured.Unstructured) {
		hold := published.HoldOf(pool)
		if published.SetHold(pool, nil); hold != nil && hold.Dropped {
			pool.Object = nil
		}
	}, nil))
	lock.Release()
	released := w.files()
	must(w.blindly(regardless, "ingress", "ingress"))
	for path, text := range w.files() {
		if diff := gocmp.Diff(released[path], text); diff != "" {
			t.Errorf("the next update changes %s:\n%s", path, diff)
		}
	}
}
