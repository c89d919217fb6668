//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

var (
	forecastCases = flag.Int("forecast-cases", 0, "how many random changes TestForecast tries")
	forecastSeed  = flag.Uint64("forecast-seed", 1, "the seed of their workloads")
)

// TestForecast forecasts random changes, each to a group of its own, applies them, and compares with what Karpenter and
// kube-scheduler then do. Along the way it puts a taint on the example's ingress group, which every command must see through.
func TestForecast(t *testing.T) {
	if *forecastCases == 0 {
		t.Skip("make prove-forecast runs this. What Karpenter launches depends on timing, so it needs an idle machine")
	}
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	spec := l.Spec().Patch("ingress", `metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}`)
	var cases []*forecastCase
	for i := range *forecastCases {
		c := newForecastCase(i, *forecastSeed)
		spec.Copy("general", c.name).Patch(c.name, c.before)
		cases = append(cases, c)
	}
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()
	l.Kube.Deploy("edge", "ingress", 2)
	for _, c := range cases {
		l.Kube.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + c.name + "}}")
		l.Kube.Apply("# " + c.title + "\n" + strings.Join(c.manifests, "\n---\n"))
	}
	l.Settle()

	t.Log("the forecast")
	show := func(r lab.Result) { t.Log("\n" + r.Stdout) }
	snapshot := l.WriteFile("snapshot.json", l.Run("snapshot", "--use-kubeconfig").OK().Stdout)
	old := l.WriteFile("old.yaml", readText(t, spec.File()))
	spec.Patch("ingress", `spec: {taints: ["tier=ingress:NoSchedule", "team=edge:NoSchedule"]}`)
	for _, c := range cases {
		spec.Patch(c.name, c.after)
	}
	l.Run("replace", "-f", spec.File()).OK()
	const stranded = "2 pods of Deployment default/edge would find no node: in ingress, the pod does not tolerate the taint team=edge:NoSchedule"
	published := l.State(api.ManifestPath)
	refused := l.Run("update", "cluster", "--yes", "-o", "json").Exits(1).Says("error: InstanceGroup/case00", "--accept-unschedulable", "warning: InstanceGroup/ingress", stranded)
	if l.State(api.ManifestPath) != published {
		t.Error("an update that was refused published its manifest")
	}
	forecasts := forecastsOf(t, refused)
	offline := forecastsOf(t, l.Run("diff", "--from", old, "-f", spec.File(), "--snapshot", snapshot, "-o", "json").OK().Says("The snapshot of shop.example.com is", stranded))
	for name, live := range forecasts {
		if got := offline[name]; got == nil || len(got.Unschedulable) != len(live.Unschedulable) {
			t.Errorf("%s: the diff forecasts %+v, and the update %+v", name, got, live)
		}
	}

	t.Log("the change")
	show(l.Run("update", "cluster", "--yes", "--accept-unschedulable").OK().Says("cost:     0.170 USD an hour now, 0.170 after", "Karpenter's built-in table for us-east-1"))
	l.ApplyChannel()
	ingress := runningIDs(l, "ingress")
	show(l.Run(rollCommand("--instance-group=ingress")...).Exits(1).Says(stranded))
	show(l.Run("delete", "instancegroup", "ingress", "--use-kubeconfig", "--yes").Exits(1).Says("2 pods of Deployment default/edge would find no node"))
	show(l.Run("explain", "node", ingress[0], "--use-kubeconfig").OK().Says("It drifted", "rollout: manual", "it is static"))
	expectRunning(t, l, "ingress", ingress)

	pending := awaitOutcome(t, l, cases)
	compareForecasts(t, l, cases, forecasts, pending)

	t.Log("the pods that are left")
	pod := pending[cases[0].name][0]
	show(l.Run("explain", "pod", pod.Namespace+"/"+pod.Name, "--use-kubeconfig").OK().Says("cannot run", "the pod does not tolerate the taint new:NoSchedule (spec.taints)"))
	show(l.Run("validate", "cluster", "--use-kubeconfig").OK().Says("no group can hold them", "of Deployment "+cases[0].name+"/"))
	show(l.Run("status", "--use-kubeconfig").OK().Says("ingress has 2 stale nodes", "No group can hold"))
}

func forecastsOf(t *testing.T, r lab.Result) forecast.Result {
	t.Helper()
	var plan struct {
		Groups []struct {
			Name     string
			Forecast *forecast.Group
		}
	}
	if err := json.Unmarshal([]byte(r.Stdout), &plan); err != nil {
		t.Fatal(err)
	}
	result := forecast.Result{}
	for _, g := range plan.Groups {
		if g.Forecast != nil {
			result[g.Name] = g.Forecast
		}
	}
	return result
}

// quiet is how long a group must stay as it is before Karpenter is taken to have done all that it will. Its batches last 10 seconds.
const quiet = 12 * time.Second

// awaitOutcome waits until every old node has gone and nothing moves, and returns the pods without a node by case.
// Karpenter keeps a drifted node of a dynamic pool whose pods would fit nowhere. Like a rolling update or expiry, this takes it anyway.
func awaitOutcome(t *testing.T, l *lab.Lab, cases []*forecastCase) (pending map[string][]corev1.Pod) {
	states, since := map[string]string{}, map[string]time.Time{}
	l.Wait("the changes to play out", func() error {
		var pods corev1.PodList
		if err := l.Kube.Client.List(t.Context(), &pods); err != nil {
			return err
		}
		claims := l.Kube.NodeClaims("")
		var busy []error
		pending = map[string][]corev1.Pod{}
		for _, c := range cases {
			var state []string
			var drifted *karpv1.NodeClaim
			moving := false
			for _, claim := range claims {
				if conditions := claim.StatusConditions(); claim.Labels[kops.NodeLabelInstanceGroup] == c.name {
					state = append(state, claim.Name)
					moving = moving || claim.DeletionTimestamp != nil || !conditions.Root().IsTrue() || conditions.IsTrue(karpv1.ConditionTypeDisruptionReason)
					if conditions.IsTrue(karpv1.ConditionTypeDrifted) {
						drifted = &claim
					}
				}
			}
			for _, pod := range pods.Items {
				if pod.Namespace == c.name && pod.Status.Phase != corev1.PodFailed {
					if state = append(state, pod.Name+pod.Spec.NodeName); pod.Spec.NodeName == "" {
						pending[c.name] = append(pending[c.name], pod)
					}
				}
			}
			if now := strings.Join(state, " "); moving || now != states[c.name] {
				states[c.name], since[c.name] = now, time.Now()
			}
			still := time.Since(since[c.name]) > quiet
			if still && drifted != nil {
				busy = append(busy, client.IgnoreNotFound(l.Kube.Client.Delete(t.Context(), drifted)))
			}
			// While a claim of any group has yet to launch, Karpenter makes no other. So the last look counts only if all stay quiet for longer.
			if time.Since(since[c.name]) < 3*quiet || drifted != nil {
				busy = append(busy, fmt.Errorf("%s (%s) is under way", c.name, c.title))
			}
		}
		return errors.Join(busy...)
	})
	return pending
}

func compareForecasts(t *testing.T, l *lab.Lab, cases []*forecastCase, forecasts forecast.Result, pending map[string][]corev1.Pod) {
	var strands, falseFits, falseAlarms, unknown, exact, offCost int
	var forecastCost, launchedCost, worst float64
	nodes := l.Kube.Nodes("")
	for _, c := range cases {
		g, cost, unschedulable := forecasts[c.name], 0.0, 0
		if g == nil || g.HourlyCost == nil {
			t.Errorf("%s (%s) has the forecast %+v", c.name, c.title, g)
			continue
		}
		var types []string
		for _, node := range nodes {
			if name := node.Labels[corev1.LabelInstanceTypeStable]; node.Labels[kops.NodeLabelInstanceGroup] == c.name {
				types, cost = append(types, name), cost+pricing.InitialOnDemandPricesAWS["us-east-1"][ec2types.InstanceType(name)]
			}
		}
		for _, p := range g.Unschedulable {
			unschedulable += p.Pods
		}
		left := len(pending[c.name])
		switch {
		case unschedulable == 0 && len(g.Unknown) > 0:
			unknown++
		case unschedulable == 0 && left > 0:
			falseFits++
		case unschedulable > 0 && left == 0:
			falseAlarms++
		case unschedulable == left:
			exact++
		}
		strands += min(left, 1)
		forecastCost, launchedCost = forecastCost+g.HourlyCost.After, launchedCost+cost
		if off := math.Abs(g.HourlyCost.After-cost) / max(cost, 0.001); off > 0.15 {
			offCost, worst = offCost+1, max(worst, off)
		}
		slices.Sort(types)
		t.Logf("%s (%s): forecast %d of %d pods stranded, %v unknown, %.3f an hour with %v; found %d stranded, %.3f with %v",
			c.name, c.title, unschedulable, *g.Moved, g.Unknown, g.HourlyCost.After, g.Launches, left, cost, types)
	}
	off := math.Abs(forecastCost-launchedCost) / launchedCost
	t.Logf("%d changes, of which %d strand pods: %d false fits, %d false alarms, %d unknown, %d with the very number of pods", len(cases), strands, falseFits, falseAlarms, unknown, exact)
	t.Logf("cost: forecast %.3f, launched %.3f, off by %.1f%%; %d groups are off by more than 15%%, the worst by %.0f%%", forecastCost, launchedCost, 100*off, offCost, 100*worst)
	if falseFits > 0 || falseAlarms > 1 || unknown > len(cases)/8 || off > 0.15 || strands < len(cases)/2 {
		t.Error("the forecasts are not good enough, or too few changes strand pods")
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
