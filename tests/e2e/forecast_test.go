//go:build e2e

package e2e

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

var (
	forecastCases = flag.Int("forecast-cases", 4, "how many random changes TestForecast tries")
	forecastSeed  = flag.Uint64("forecast-seed", 1, "the seed of their workloads")
)

// TestForecast forecasts random changes, each to a group of its own, applies them, and compares with what Karpenter and
// kube-scheduler then do. Along the way it puts a taint on the example's ingress group, which every command must see through.
func TestForecast(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS().SellOnly(forecastTypes()...)
	spec := l.Spec().Patch("ingress", `metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}`)
	// The cases are left to Karpenter, in one static pool each. Its trial launches for each NodeClass would take most of the time.
	spec.Patch(lab.ClusterName, `metadata: {annotations: {kops-karpenter/settings: "{rollout: drift, spread: any, controller: {env: {DISABLE_DRY_RUN: 'true'}}}"}}`)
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
	outcome := newForecastOutcome(t, l, cases)

	t.Log("previews that take no node away")
	listed := podLists(t, l)
	l.Run("replace", "-f", spec.Patch("general", "spec: {maxSize: 30}").File()).OK()
	l.Run("update", "cluster").OK().Says("NodePool/general").Omits(" to drain")
	l.Run("rolling-update", "cluster", "--use-kubeconfig").OK().Omits(" to drain")
	if n := podLists(t, l) - listed; n > 0 {
		t.Errorf("they listed pods %d times", n)
	}

	t.Log("the forecast")
	show := func(r lab.Result) { t.Log("\n" + r.Stdout) }
	snapshot := l.WriteFile("snapshot.json", l.Run("snapshot", "--use-kubeconfig").OK().Stdout)
	if podLists(t, l) == listed {
		t.Error("the API server did not count the snapshot's list of pods")
	}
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
	show(l.Run("update", "cluster", "--yes", "--accept-unschedulable").OK().Says("cost:     0.170 USD an hour now, 0.170 after", "Prices are for instances alone, as of 2026-07-20"))
	outcome.apply(forecasts)
	ingress := runningIDs(l, "ingress")
	show(l.Run(rollCommand("--instance-group=ingress")...).Exits(1).Says(stranded))
	show(l.Run("delete", "instancegroup", "ingress", "--use-kubeconfig", "--yes").Exits(1).Says("2 pods of Deployment default/edge would find no node"))
	show(l.Run("explain", "node", ingress[0], "--use-kubeconfig").OK().Says("It drifted", "rollout: manual", "it is static"))
	expectRunning(t, l, "ingress", ingress)

	pending := outcome.await(forecasts)
	compareForecasts(t, l, cases, forecasts, pending)

	t.Log("the pods that are left")
	pod := pending[cases[0].name][0]
	show(l.Run("explain", "pod", pod.Namespace+"/"+pod.Name, "--use-kubeconfig").OK().Says("cannot run", "the pod does not tolerate the taint new:NoSchedule (spec.taints)"))
	show(l.Run("validate", "cluster", "--use-kubeconfig").OK().Says("no group can hold them", "of Deployment "+cases[0].name+"/"))
	show(l.Run("status", "--use-kubeconfig").OK().Says("ingress has 2 stale nodes", "No group can hold"))
}

// podLists is how often the API server has been asked to list pods.
func podLists(t *testing.T, l *lab.Lab) int {
	t.Helper()
	metrics, err := l.Kube.Clientset.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return sumOf(regexp.MustCompile(`(?m)^apiserver_request_total\{.*,resource="pods",.*verb="LIST".*\} (\d+)$`), string(metrics))
}

func forecastsOf(t *testing.T, r lab.Result) ops.Forecasts {
	t.Helper()
	var plan struct {
		Groups []struct {
			Name     string
			Forecast *ops.Forecast
		}
	}
	if err := json.Unmarshal([]byte(r.Stdout), &plan); err != nil {
		t.Fatal(err)
	}
	result := ops.Forecasts{}
	for _, g := range plan.Groups {
		if g.Forecast != nil {
			result[g.Name] = g.Forecast
		}
	}
	return result
}

func compareForecasts(t *testing.T, l *lab.Lab, cases []*forecastCase, forecasts ops.Forecasts, pending map[string][]corev1.Pod) {
	var strands, falseFits, falseAlarms, unknown, exact, offCost int
	var forecastCost, launchedCost, costError, worst float64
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
		costError += math.Abs(g.HourlyCost.After - cost)
		if off := math.Abs(g.HourlyCost.After-cost) / max(cost, 0.001); off > 0.15 {
			offCost, worst = offCost+1, max(worst, off)
		}
		slices.Sort(types)
		t.Logf("%s (%s): forecast %d of %d pods stranded, %v unknown, %.3f an hour with %v; found %d stranded, %.3f with %v",
			c.name, c.title, unschedulable, *g.Moved, g.Unknown, g.HourlyCost.After, g.Launches, left, cost, types)
	}
	// A group that is forecast too high does not make up for one that is too low.
	off := costError / launchedCost
	t.Logf("%d changes, of which %d strand pods: %d false fits, %d false alarms, %d unknown, %d with the very number of pods", len(cases), strands, falseFits, falseAlarms, unknown, exact)
	t.Logf("cost: forecast %.3f, launched %.3f, the groups' errors add up to %.1f%%; %d groups are off by more than 15%%, the worst by %.0f%%", forecastCost, launchedCost, 100*off, offCost, 100*worst)
	if falseFits > 0 || falseAlarms > 1 || unknown > len(cases)/8 || off > 0.15 || strands < len(cases)/2 {
		t.Error("the forecasts are not good enough, or too few changes strand pods")
	}
}

func readText(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
