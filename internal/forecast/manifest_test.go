package forecast_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

// workload is a manifest in the namespace shop. Its pods have the label app, and request that much CPU unless the spec says otherwise.
func workload(kind, name, cpu, own, podSpec string) string {
	version := lo.Ternary(kind == "Job", "batch/v1", "apps/v1")
	if !strings.Contains(podSpec, "containers:") {
		podSpec += ", containers: [{name: c, resources: {requests: {cpu: " + cpu + "}}}]"
	}
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {namespace: shop, name: %s}, spec: {%s template: {metadata: {labels: {app: %[3]s, track: green}}, spec: {%[5]s}}}}\n",
		version, kind, name, own, strings.TrimPrefix(podSpec, ", "))
}

func (c *cluster) explain(text string, admit forecast.Admission) string {
	return fmt.Sprint(must(forecast.ExplainManifest(c.t.Context(), c.stored(), c.driver, must(forecast.ReadManifest(strings.NewReader(text))), admit)))
}

func TestManifestsAreReadAsTheAPIServerWould(t *testing.T) {
	const mounts = `volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]`
	claim := func(class string) string {
		return "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: data}, spec: {storageClassName: " + class + "}}\n"
	}
	running := func(cpu, podSpec string) func(*cluster) {
		return func(c *cluster) { c.run("web", cpu, podSpec, c.Nodes[1:]...) }
	}
	for _, test := range []struct {
		name, manifest, want string
		prepare              func(*cluster)
	}{
		{"two workloads share the room", workload("Deployment", "a", "1200m", "replicas: 2,", "") + workload("Deployment", "b", "1200m", "", ""), "shop/b cannot run", nil},
		{"a workload needs a later one", workload("Deployment", "a", "1m", "", strings.Replace(oneAHost, "podAntiAffinity", "podAffinity", 1)) + workload("Deployment", "web", "1m", "", ""), "shop/a can run", nil},
		{"a Job's completions", workload("Job", "a", "1", "parallelism: 10, completions: 2,", ""), "can run", nil},
		{"a pod's own limits", workload("Deployment", "a", "", "", "resources: {limits: {cpu: 3}}, containers: [{name: c}]"), "the pod requests 3 CPU", nil},
		{"a LimitRange", "{apiVersion: v1, kind: LimitRange, metadata: {namespace: shop}, spec: {limits: [{type: Container, default: {cpu: 1}}]}}\n" +
			workload("Deployment", "a", "", "replicas: 6,", "containers: [{name: c}]"), "no node for 4 of its 6 pods", nil},
		{"a RuntimeClass that is not known", workload("Deployment", "a", "1", "", "runtimeClassName: gpu"), "cannot be judged: the pod's RuntimeClass gpu", nil},
		{"a RuntimeClass", workload("Deployment", "a", "1", "", "runtimeClassName: gpu"), "the pod selects gpu=yes", func(c *cluster) {
			c.RuntimeClasses = append(c.RuntimeClasses, decode(t, &nodev1.RuntimeClass{}, `{metadata: {name: gpu}, scheduling: {nodeSelector: {gpu: "yes"}}}`))
		}},
		{"a PriorityClass", "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 9}\n" + workload("Deployment", "a", "1", "", "priorityClassName: high"),
			"It would preempt 1 pod of Deployment shop/web", running("1500m", "{}")},
		{"matchLabelKeys", workload("Deployment", "a", "1m", "", strings.Replace(oneAHost, "labelSelector", "matchLabelKeys: [track], labelSelector", 1)), "can run", running("1m", "{}")},
		{"a rollout with no room to surge", workload("Deployment", "web", "1m", "replicas: 2,", oneAHost), "its rollout would hang", running("1m", oneAHost)},
		{"a rollout that takes a pod away first", workload("Deployment", "web", "1m", "replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 1}},", oneAHost), "can run", running("1m", oneAHost)},
		{"replicas that are left to an autoscaler", workload("Deployment", "web", "1200m", "strategy: {type: Recreate},", ""), "no node for 2 of its 4 pods", func(c *cluster) {
			c.run("web", "100m", "{}", slices.Repeat(c.Nodes[1:], 2)...)
		}},
		{"a pod that runs already", "{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: solo}, spec: {nodeName: edge-1, containers: [{name: c, resources: {requests: {cpu: 1500m}}}]}}",
			"can run", func(c *cluster) { c.run("web", "1500m", "{}", c.Nodes[1])[0].Name = "solo" }},
		{"a DaemonSet on full nodes", workload("DaemonSet", "a", "300m", "", ""), "would stay Pending on 2 of its 2 nodes", running("1800m", "{}")},
		{"a DaemonSet", workload("DaemonSet", "a", "300m", "", ""), "can run.\n  1 pod on edge-1 (c5.large) of edge\n  1 pod on edge-2", nil},
		{"its own claim", claim("disks") + workload("Deployment", "a", "1", "", mounts), "can run", func(c *cluster) { c.storageClass(`{metadata: {name: disks}, provisioner: disks}`) }},
		{"a claim that nothing provisions", claim("local") + workload("Deployment", "a", "1", "", mounts), "cannot run: no PersistentVolume is free", func(c *cluster) {
			c.storageClass(`{metadata: {name: local}, provisioner: kubernetes.io/no-provisioner}`)
		}},
		{"a claim from its template that exists", workload("StatefulSet", "db", "1", "volumeClaimTemplates: [{metadata: {name: data}}],", "nodeSelector: {topology.kubernetes.io/zone: "+zoneB+"}"),
			"the pod's volume is in zone " + zoneA, func(c *cluster) {
				c.mount(c.run("other", "1m", "{}", c.Nodes[1])[0], ebsZone, zoneA)
				c.VolumeClaims[0].Name = "data-db-0"
			}},
	} {
		c := newCluster(t)
		if c.add(edge, "c5.large", zoneA, zoneB); test.prepare != nil {
			test.prepare(c)
		}
		if got := c.explain(test.manifest, nil); !strings.Contains(got, test.want) {
			t.Errorf("%s: want %q in:\n%s", test.name, test.want, got)
		}
	}
}

func TestADryRunShowsWhatAdmissionAdds(t *testing.T) {
	c, manifest := newCluster(t), workload("Deployment", "a", "1", "", "")
	c.add(edge, "c5.large", zoneA, zoneB)
	injects := func(_ context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
		pod.Spec.Containers = append(pod.Spec.Containers, pod.Spec.Containers[0])
		return pod, nil
	}
	refuses := func(context.Context, *corev1.Pod) (*corev1.Pod, error) {
		return nil, apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "a", errors.New("exceeded quota"))
	}
	for want, got := range map[string]string{
		"the pod requests 2 CPU":                              c.explain(manifest, injects),
		"cannot run: the API server refuses its pod":          c.explain(manifest, refuses),
		"exceeded quota), so it is not known":                 c.explain("{apiVersion: v1, kind: ServiceAccount}\n"+manifest, refuses),
		"A snapshot does not show what the cluster's LimitRa": c.explain(manifest, nil),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

func TestBadManifests(t *testing.T) {
	selecting := func(expression string) string {
		return workload("Job", "a", "1", "", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [`+expression+`]}]}}}`)
	}
	for text, want := range map[string]string{
		"": "holds no Pod",
		"{apiVersion: v1, kind: Service, metadata: {name: a}}": "only Service a",
		"just words":                             "not a Kubernetes object",
		"a: [":                                   "yaml",
		"kind: Deployment":                       "apiVersion: is \"\", and must be apps/v1",
		"{apiVersion: apps/v1, kind: DaemonSet}": "spec.template.spec.containers: Required",
		workload("Job", "a", "lots", "", ""):     "quantities must match",
		workload("Job", "a", "1", "parallelism: 99999,", ""):                                                                                 "at most 10000",
		workload("Job", "a", "", "", "containers: [{resources: {request: {cpu: 9}}}]"):                                                       `unknown field "spec.template.spec.containers[0].resources.request"`,
		workload("Job", "a", "1", "", "tolerations: [{operator: exists}]"):                                                                   "tolerations[0].operator",
		workload("Job", "a", "1", "", strings.Replace(overZones, "DoNotSchedule", "Never", 1)):                                               "whenUnsatisfiable",
		workload("Job", "a", "1", "", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: []}}}`): "nodeSelectorTerms: Required",
		selecting("{key: a, operator: Gt}"):                                                                                                  "matchExpressions[0].values",
		selecting("{key: a, operator: in, values: [b]}"):                                                                                     "matchExpressions[0].operator",
	} {
		if _, err := forecast.ReadManifest(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestWhatAWorkloadOwnsIsNotPlacedAgain(t *testing.T) {
	owned := func(kind, name, ownerKind, owner string) string {
		return strings.Replace(workload(kind, name, "1", "", ""), "name: "+name, fmt.Sprintf("name: %s, ownerReferences: [{kind: %s, name: %s, controller: true}]", name, ownerKind, owner), 1)
	}
	file := must(forecast.ReadManifest(strings.NewReader(owned("ReplicaSet", "a-1", "Deployment", "a") + workload("Deployment", "a", "1", "", "") + owned("Job", "b-1", "CronJob", "b"))))
	if !slices.Equal(file.Skipped, []string{"ReplicaSet shop/a-1"}) {
		t.Errorf("skipped %q", file.Skipped)
	}
}

func TestOtherKindsAreNamedAsSkipped(t *testing.T) {
	file := must(forecast.ReadManifest(strings.NewReader("{apiVersion: batch.example.com/v1, kind: Job, metadata: {name: train}, spec: {tasks: []}}\n" + workload("Job", "a", "1", "", ""))))
	if !slices.Equal(file.Skipped, []string{"Job train"}) {
		t.Errorf("skipped %q", file.Skipped)
	}
}
