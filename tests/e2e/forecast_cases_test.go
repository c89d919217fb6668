//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// forecastCase is a group with random workloads that run nowhere else, and one change to it.
type forecastCase struct {
	name, title, scaling string
	// before and after are patches of the group, and manifests the workloads.
	before, after string
	manifests     []string
	// pods is how many the workloads have in all.
	pods   int
	random *rand.Rand
}

// forecastChange is a kind of change. victim, if not nil, adds a workload that the change is meant to strand.
type forecastChange struct {
	title, scaling, patch string
	victim                func(*forecastCase)
}

const (
	anyScaling     = ""
	staticScaling  = "static"
	dynamicScaling = "dynamic"
	floorScaling   = "floor"
)

// forecastTypes is what the lab's region sells.
func forecastTypes() []string {
	types := []string{"t3.medium", "t3a.medium"}
	for _, family := range []string{"c5", "c5a", "m5", "m5a", "r5", "t3a"} {
		types = append(types, family+".large", family+".xlarge", family+".2xlarge")
	}
	return types
}

func oneAHost(app string) string {
	return fmt.Sprintf("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: %s}}}]}},", app)
}

// forecastChanges alternates between changes that are meant to strand pods and changes that are not. What does is for the cluster to say.
// None lowers a maxSize: the update drains those nodes itself, and here Karpenter is to do the work.
var forecastChanges = []forecastChange{
	{"a new taint", anyScaling, `taints: ["case=NAME:NoSchedule", "new:NoSchedule"]`, func(*forecastCase) {}},
	{"a new sysctl", anyScaling, `sysctlParameters: ["vm.swappiness=10"]`, nil},
	{"a smaller type, for a large pod", anyScaling, `machineType: m5.large`, func(c *forecastCase) { c.deploy("large", 1, 2000, 512, "", "") }},
	{"a smaller type", dynamicScaling, `machineType: m5.large`, nil},
	{"a dropped label", anyScaling, `nodeLabels: {tier: null}`, func(c *forecastCase) { c.deploy("tied", 2, 100, 64, "tier: gold", "") }},
	{"a larger type", anyScaling, `machineType: c5.2xlarge`, nil},
	{"fewer nodes, for pods that want one each", staticScaling, `minSize: 1`, func(c *forecastCase) { c.deploy("apart", 2, 100, 64, "", oneAHost("apart")) }},
	{"any type", dynamicScaling, `machineType: null, nodeLabels: {round: two}`, nil},
	{"a dropped zone, with a volume in it", dynamicScaling, `subnets: [a]`, func(c *forecastCase) { c.withVolume("us-east-1b") }},
	{"a dropped zone", staticScaling, `subnets: [a], nodeLabels: {round: two}`, nil},
	{"more small nodes than the limit allows", dynamicScaling, `machineType: m5.large`, func(c *forecastCase) { c.deploy("many", 9, 1000, 64, "", "") }},
	{"a taint that the pods tolerate", anyScaling, `taints: ["case=NAME:NoSchedule", "case=NAME:NoExecute"]`, nil},
	{"less memory", anyScaling, `machineType: c5.xlarge`, func(c *forecastCase) { c.deploy("hungry", 1, 100, 8192, "", "") }},
	{"smaller nodes under a floor", floorScaling, `machineType: m5.large`, nil},
	{"more kept for the system", staticScaling, `kubelet: {systemReserved: {cpu: "2"}}`, func(c *forecastCase) { c.deploy("large", 1, 2000, 512, "", "") }},
	{"another family", anyScaling, `machineType: r5.xlarge`, nil},
}

func newForecastCase(i int, seed uint64) *forecastCase {
	change := forecastChanges[i%len(forecastChanges)]
	c := &forecastCase{name: fmt.Sprintf("case%02d", i), random: rand.New(rand.NewPCG(seed, uint64(i)))}
	scaling := change.scaling
	if scaling == anyScaling {
		scaling = []string{staticScaling, dynamicScaling, floorScaling}[c.random.IntN(3)]
	}
	// Without consolidation, what runs in the end is what was launched.
	annotations := `kops-karpenter/nodepool: "spec: {disruption: {consolidateAfter: Never}}"`
	if scaling == floorScaling {
		annotations += `, kops-karpenter/settings: "scaling: floor"`
	}
	size := map[string]string{staticScaling: "minSize: 2, maxSize: null", dynamicScaling: "maxSize: 8", floorScaling: "minSize: 1, maxSize: 8"}[scaling]
	c.scaling, c.title = scaling, scaling+", "+change.title
	c.before = fmt.Sprintf(`{metadata: {annotations: {%s}}, spec: {machineType: m5.xlarge, %s, nodeLabels: {case: %s, tier: gold}, taints: ["case=%[3]s:NoSchedule"]}}`, annotations, size, c.name)
	c.after = "spec: {" + strings.ReplaceAll(change.patch, "NAME", c.name) + "}"
	if change.victim != nil {
		change.victim(c)
	}

	// A static group must hold them all from the start.
	budget := map[bool]int{true: 2800, false: 6000}[scaling == staticScaling]
	for n := range 2 + c.random.IntN(3) {
		app, replicas, cpu, extra := fmt.Sprint("app", n), 1+c.random.IntN(4), 100*(1+c.random.IntN(8)), ""
		switch c.random.IntN(5) {
		case 0:
			replicas, extra = min(replicas, 2), oneAHost(app)
		case 1:
			if scaling == dynamicScaling && change.victim == nil {
				extra = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: " + app + "}}}],"
			}
		case 2:
			extra = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: " + app + "}}}],"
		}
		if replicas = min(replicas, budget/cpu); replicas > 0 {
			budget -= replicas * cpu
			c.deploy(app, replicas, cpu, 64<<c.random.IntN(4), "", extra)
		}
	}
	return c
}

func (c *forecastCase) deploy(app string, replicas, milliCPU, memoryMiB int, selector, extra string) {
	c.pods += replicas
	c.manifests = append(c.manifests, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: %[1]s, name: %[2]s}, spec: {
  replicas: %[3]d, selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}}, spec: {
  nodeSelector: {case: %[1]s, %[6]s}, tolerations: [{key: case, value: %[1]s}], %[7]s
  containers: [{name: app, image: example.com/app, resources: {requests: {cpu: %[4]dm, memory: %[5]dMi}}}]}}}}`, c.name, app, replicas, milliCPU, memoryMiB, selector, extra))
}

// withVolume binds the claim itself, since the lab runs no volume controller.
func (c *forecastCase) withVolume(zone string) {
	c.manifests = append(c.manifests,
		fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], nfs: {server: example.com, path: /},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [%s]}]}]}}}}`, c.name, zone),
		fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: %s, name: data, annotations: {pv.kubernetes.io/bind-completed: "yes"}},
  spec: {storageClassName: "", volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, c.name))
	c.deploy("db", 1, 200, 256, "", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],")
}
