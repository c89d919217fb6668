package forecast_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// apiServer lists a cluster's objects in pages of 500.
type apiServer struct {
	*live.Fleet
	pages     map[string][][]byte
	forbidden string
	calls     atomic.Int64
}

type fixedCatalog struct {
	cloud.Driver
	catalog *cloud.InstanceCatalog
}

func (d fixedCatalog) InstanceCatalog(context.Context, fi.Cloud) (*cloud.InstanceCatalog, error) {
	return d.catalog, nil
}

func paged[T any](apiVersion, kind string, items []T) (pages [][]byte) {
	for start := 0; start == 0 || start < len(items); start += 500 {
		next := ""
		if start+500 < len(items) {
			next = strconv.Itoa(len(pages) + 1)
		}
		pages = append(pages, must(json.Marshal(map[string]any{
			"apiVersion": apiVersion, "kind": kind + "List", "metadata": map[string]string{"continue": next}, "items": items[start:min(start+500, len(items))],
		})))
	}
	return pages
}

func (c *cluster) serve(classes ...*unstructured.Unstructured) *apiServer {
	const karpenter, storage = "karpenter.sh/v1", "storage.k8s.io/v1"
	s := &apiServer{pages: map[string][][]byte{
		"nodes": paged("v1", "Node", c.Nodes), "pods": paged("v1", "Pod", c.Pods), "namespaces": paged("v1", "Namespace", c.Namespaces),
		"persistentvolumes": paged("v1", "PersistentVolume", c.Volumes), "persistentvolumeclaims": paged("v1", "PersistentVolumeClaim", c.VolumeClaims),
		"daemonsets": paged("apps/v1", "DaemonSet", c.DaemonSets), "poddisruptionbudgets": paged("policy/v1", "PodDisruptionBudget", c.Budgets),
		"storageclasses": paged(storage, "StorageClass", c.StorageClasses), "csinodes": paged(storage, "CSINode", c.CSINodes),
		"nodepools": paged(karpenter, "NodePool", c.NodePools), "nodeclaims": paged(karpenter, "NodeClaim", c.NodeClaims),
		"limitranges": paged("v1", "LimitRange", c.LimitRanges), "runtimeclasses": paged("node.k8s.io/v1", "RuntimeClass", c.RuntimeClasses),
		"priorityclasses": paged("scheduling.k8s.io/v1", "PriorityClass", c.PriorityClasses), "capacitybuffers": paged[any]("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", nil),
		"deployments": paged("apps/v1", "Deployment", c.Deployments), "ec2nodeclasses": paged("karpenter.k8s.aws/v1", "EC2NodeClass", classes),
	}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		if resource := path.Base(r.URL.Path); resource == s.forbidden || r.URL.Query().Get("limit") != "500" {
			w.WriteHeader(http.StatusForbidden)
		} else {
			page, _ := strconv.Atoi(r.URL.Query().Get("continue"))
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(s.pages[resource][page])
		}
	}))
	c.t.Cleanup(server.Close)
	c.spec.Name = c.Cluster
	s.Fleet = &live.Fleet{Driver: fixedCatalog{c.driver, c.Catalog}, Cluster: c.spec, API: must(live.Connect(&rest.Config{Host: server.URL}))}
	return s
}

func TestSnapshotHoldsOnlyWhatSchedulingReads(t *testing.T) {
	const secrets = `{volumes: [{name: s, secret: {secretName: hush}}, {name: h, hostPath: {path: /hush}}], serviceAccountName: hush, imagePullSecrets: [{name: hush}],
		initContainers: [{name: i, args: [hush]}], containers: [{name: c, image: hush, command: [hush], env: [{name: KEY, value: hush}, {name: RESERVED_ENIS, value: "1"}],
		envFrom: [{secretRef: {name: hush}}], livenessProbe: {exec: {command: [hush]}}}]}`
	c := newCluster(t)
	c.daemonSet("agent", secrets)
	decode(t, &c.Pods[1].Spec, secrets)
	g := general.with(func(g *group) { g.class = `{userData: hush, tags: {owner: hush}}` })
	pod := c.run("db", "1", secrets, c.add(g, "c5.large", zoneA)...)[0]
	c.mount(pod, corev1.LabelHostname, pod.Spec.NodeName)
	c.Volumes[0].Spec.Local, c.Volumes[0].Spec.CSI.VolumeAttributes = &corev1.LocalVolumeSource{Path: "/hush"}, map[string]string{"key": "hush"}
	c.budget("db", "db", 0, 1)
	hush := map[string]string{"kubectl.kubernetes.io/last-applied-configuration": "hush"}
	pod.Annotations, c.Nodes[1].Annotations, c.NodeClaims[0].Annotations, c.Budgets[0].Annotations = hush, hush, hush, hush
	c.NodePools[0].Spec.Template.Annotations, c.DaemonSets[1].Spec.Template.Annotations, pod.Status.Message = hush, hush, "hush"

	s := must(forecast.Gather(t.Context(), c.serve(g.objects(t)[0]).Fleet))
	var file strings.Builder
	if err := s.Write(&file); err != nil {
		t.Fatal(err)
	}
	if before, after, found := strings.Cut(file.String(), "hush"); found {
		t.Errorf("the snapshot tells: ...%shush%s...", before[max(0, len(before)-80):], after[:20])
	}
	if s.Settings["reserved-enis"] != "1" || len(s.Settings) != 1 {
		t.Errorf("the controller's settings are %v", s.Settings)
	}
	c.Snapshot = s
	if g := c.forecast(c.replace(g))["general"]; total(g.Unschedulable) != 1 {
		t.Errorf("the pod with a local volume can move: %+v", g)
	}
}

func TestMissingRights(t *testing.T) {
	c := newCluster(t)
	onStatic("1", "{}", same)(c)
	server := c.serve()
	server.forbidden = "persistentvolumes"
	if s := must(forecast.Gather(t.Context(), server.Fleet)); len(s.Unread) != 1 || !strings.Contains(s.Unread[forecast.PartVolumes], "listing persistentvolumes") {
		t.Errorf("unread: %v", s.Unread)
	}
	server = c.serve()
	server.forbidden = "pods"
	result := forecast.OfCluster(t.Context(), server.Fleet, forecast.Change{Groups: []forecast.GroupChange{deleted("edge")}}, "edge")
	if refusals, _ := result.Findings(false); len(refusals) != 1 || !strings.Contains(result.String(), "edge: unknown: the cluster could not be read: reading from the API server: listing pods") {
		t.Errorf("got %s and %v", result, refusals)
	}
}

func TestCallsGrowWithPages(t *testing.T) {
	c := newCluster(t)
	c.run("web", "1m", "{}", slices.Repeat(c.add(general, "c5.large", zoneA, zoneB), 600)...)
	server := c.serve()
	if s := must(forecast.Gather(t.Context(), server.Fleet)); len(s.Pods) != len(c.Pods) || server.calls.Load() != int64(len(server.pages)+2) {
		t.Errorf("%d calls read %d of %d pods", server.calls.Load(), len(s.Pods), len(c.Pods))
	}
}

func TestReadingSnapshots(t *testing.T) {
	var file strings.Builder
	if err := newCluster(t).Write(&file); err != nil {
		t.Fatal(err)
	}
	good := file.String()
	if _, err := forecast.ReadSnapshot(strings.NewReader(must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good)))); err != nil {
		t.Errorf("as PowerShell saves it: %v", err)
	}
	for text, want := range map[string]string{
		"":                 "damaged, or is not a snapshot",
		good[:len(good)/2]: "damaged, or is not a snapshot",
		"kind: Cluster":    "damaged, or is not a snapshot",
		`{"kind": "List"}`: "is not a snapshot",
		`{"kind": "KopsKarpenterSnapshot", "version": 2, "pods": 7}`: "version 2",
		`{"kind": "KopsKarpenterSnapshot", "version": 1}`:            "lacks its cluster",
		strings.Replace(good, `"pods":[`, `"pods":[null,`, 1):        "an object is null",
		strings.Replace(good, `"pods":[`, `"pods":[{},`, 1):          "no UID",
		strings.Replace(good, `"pods":[`, `"pots":[`, 1):             "lacks its nodes, pods",
		strings.Replace(good, `"100m"`, `"lots"`, 1):                 "damaged",
	} {
		if _, err := forecast.ReadSnapshot(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALargeFileIsRefusedUnread(t *testing.T) {
	file := must(os.Create(filepath.Join(t.TempDir(), "snapshot.json")))
	defer file.Close()
	must(0, file.Truncate(1<<30))
	if _, err := forecast.ReadSnapshot(file); err == nil || !strings.Contains(err.Error(), "the limit of 512 MiB") || must(file.Seek(0, io.SeekCurrent)) > 0 {
		t.Errorf("got %v", err)
	}
}
