package forecast_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	onEdge    = `nodeSelector: {tier: edge}`
	oneAHost  = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}`
	oneAZone  = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: web}}}]}}`
	overZones = `topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]`
)

func spec(parts ...string) string { return "{" + strings.Join(parts, ", ") + "}" }

var (
	small   = []string{"c5.large"}
	edge    = group{name: "edge", types: small, replicas: 2, label: "edge"}
	general = group{name: "general"}
)

func (g group) with(edit func(*group)) group {
	edit(&g)
	return g
}

func total(list []ops.Pods) (n int) {
	for _, p := range list {
		n += p.Pods
	}
	return n
}

func (c *cluster) forecast(changes ...forecast.GroupChange) ops.Forecasts {
	c.t.Helper()
	s := c.stored()
	before := must(json.Marshal(s))
	result, err := forecast.Run(c.t.Context(), s, c.driver, forecast.Change{Cluster: c.spec, Groups: changes})
	if err != nil {
		c.t.Fatal(err)
	}
	if string(before) != string(must(json.Marshal(s))) {
		c.t.Error("the forecast changed its snapshot")
	}
	return result
}

func TestForecasts(t *testing.T) {
	var text strings.Builder
	for _, s := range slices.Concat(scenarios, kinds) {
		t.Run(s.name, func(t *testing.T) {
			c := newCluster(t)
			change := s.build(c)
			result := c.forecast(change)
			if g := result[change.Name]; total(g.Unschedulable) != s.unschedulable || total(g.Unknown) != s.unknown {
				t.Errorf("want %d unschedulable and %d unknown, got:\n%s", s.unschedulable, s.unknown, result)
			}
			if refusals, _ := result.Findings(false); refusals.HasErrors() != (s.unschedulable > 0) {
				t.Errorf("the refusals are %v", refusals)
			}
			fmt.Fprintf(&text, "# %s\n%s", s.name, strings.TrimPrefix(result.String(), "Forecast\n"))
		})
	}
	expectGolden(t, "forecasts.txt", text.String())
}

func TestForecastAsJSON(t *testing.T) {
	c := newCluster(t)
	result := c.forecast(onStatic("1", spec(onEdge), func(g *group) { g.taint, g.zones = "team:NoSchedule", []string{zoneA} })(c))
	result["unreachable"] = ops.UnknownForecasts(errors.New("the cluster could not be read: listing pods: forbidden"), "unreachable")["unreachable"]
	expectGolden(t, "forecast.json", string(must(json.MarshalIndent(result, "", "  ")))+"\n")
}

func TestHeldNodesOnlyWarn(t *testing.T) {
	c := newCluster(t)
	change := onStatic("1", spec(onEdge), func(g *group) { g.label = "" })(c)
	change.AwaitsRollingUpdate = true
	if refusals, warnings := c.forecast(change).Findings(false); len(refusals) > 0 || len(warnings) != 1 || warnings.HasErrors() {
		t.Errorf("got %v and %v", refusals, warnings)
	}
}

func TestALargeChangeLaunchesTheCheaperTypesThatItAllows(t *testing.T) {
	c := newCluster(t)
	nodes := c.add(general.with(func(g *group) { g.types = []string{"c5.2xlarge"} }), "c5.2xlarge", slices.Repeat([]string{zoneA}, 50)...)
	c.run("web", "1", spec(oneAHost), nodes...)
	change := c.replace(general)
	change.Widens = true
	want := []ops.Launch{{InstanceType: "c5.large", CapacityType: "on-demand", Zone: zoneA, Count: 50}}
	if result := c.forecast(change); !slices.Equal(result["general"].Launches, want) {
		t.Errorf("want %v, got:\n%s", want, result)
	}
}

func TestNoNodeGoes(t *testing.T) {
	c := newCluster(t)
	c.add(edge, "c5.large", zoneA, zoneB)
	if result := c.forecast(forecast.GroupChange{Name: "edge", Objects: edge.with(func(g *group) { g.replicas = 3 }).objects(t)}); len(result) > 0 {
		t.Errorf("got %s", result)
	}
}

func TestACancelledForecastIsUnknown(t *testing.T) {
	c := newCluster(t)
	change := forecast.Change{Cluster: c.spec, Groups: []forecast.GroupChange{onStatic("1", "{}", same)(c)}}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	g := forecast.Try(ctx, c.Snapshot, c.driver, change, "edge")["edge"]
	if g.Moved != nil || len(g.Unknown) != 1 || !strings.Contains(g.Unknown[0].Reason, "did not finish") {
		t.Errorf("got %+v", g)
	}
}

func TestANodeThatTwoGroupsClaimIsDrainedOnce(t *testing.T) {
	c := newCluster(t)
	nodes := c.add(edge, "c5.large", zoneA, zoneB)
	result := c.forecast(c.replace(edge), forecast.GroupChange{Name: "other", Nodes: []string{nodes[0].Name}, Deleted: true})
	if got := result.String(); !strings.Contains(got, "edge: 1 node to drain") || !strings.Contains(got, "other: 1 node to drain") {
		t.Error(got)
	}
}

func TestWhatCouldNotBeReadIsNamed(t *testing.T) {
	for part, kind := range map[string]string{forecast.PartBudgets: "PodDisruptionBudgets", forecast.PartDeployments: "Deployments", forecast.PartBuffers: "CapacityBuffers"} {
		c := newCluster(t)
		c.Unread[part] = "forbidden"
		if got := c.forecast(onStatic("1", "{}", same)(c)).String(); !strings.Contains(got, "the "+kind+" could not be read (forbidden)") {
			t.Error(got)
		}
		notes := must(forecast.StatusOf(t.Context(), c.Snapshot, c.driver, nil, true)).Notes
		if slices.Contains(notes, "Headroom is left out: the CapacityBuffers could not be read (forbidden).") != (part == forecast.PartBuffers) {
			t.Errorf("without %s, the status has the notes %q", kind, notes)
		}
	}
}
