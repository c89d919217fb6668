//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// controllerStory is the controller beside channels and Karpenter. It works on the group "spare", which has no nodes.
type controllerStory struct {
	*controllerRig
	spec    *lab.Spec
	process *controllerProcess
	// pool and class are the objects of the group, as published.
	pool, class *unstructured.Unstructured
}

func TestControllerKeepsThePoolsAsPublished(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	spec := l.Spec().Patch(lab.ClusterName, controllerSettings).Patch("ingress", "spec: {minSize: 1, maxSize: 1}").
		Copy("general", "spare").Patch("spare", "spec: {taints: [spare=true:NoSchedule], maxSize: 4}")
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()

	s := &controllerStory{controllerRig: newControllerRig(t, l), spec: spec}
	s.pool, s.class = s.read(s.ref("NodePool", "spare")), s.read(s.ref("EC2NodeClass", "spare"))
	node := l.Kube.NodeClaims("ingress")[0].Name

	for _, step := range []func(){
		s.restoresOnWatchEvents, s.survivesAKillInMidSync, s.agreesWithChannels, s.yieldsToAHold, s.holdsBackAStaleClass,
		s.outlastsTheStateStore, s.leavesOthersObjectsAlone, s.handsOver,
	} {
		step()
	}
	// Karpenter may have tried to make a profile for the role that one step puts into a class by hand.
	refusals := slices.DeleteFunc(l.AWS.Refusals(), func(refusal string) bool { return strings.HasSuffix(refusal, "iam:CreateInstanceProfile") })
	if len(refusals) > 0 {
		t.Errorf("the published roles fell short: %q", refusals)
	}
	if claims := l.Kube.NodeClaims("ingress"); len(claims) != 1 || claims[0].Name != node || claims[0].DeletionTimestamp != nil {
		t.Errorf("the node of a group that nobody touched was replaced")
	}
}

// restoresOnWatchEvents runs the pod's own command line, with an interval too long to explain anything.
func (s *controllerStory) restoresOnWatchEvents() {
	s.process = s.startPod("1h")
	s.process.awaitMetric("kops_karpenter_last_successful_sync_timestamp_seconds", 1)
	s.process.awaitMetric("kops_karpenter_groups", 3)
	s.process.awaitProbe("/readyz")
	if writes := s.Requests(controllerWrite); len(writes) > 0 {
		s.t.Fatalf("in a cluster that was as published, it wrote %v", writes)
	}

	s.edit(s.pool, `{"metadata": {"annotations": {"team": "ours"}}, "spec": {"weight": 7, "limits": {"nodes": "99"}}}`)
	// Karpenter refuses a class that has both a role and an instance profile.
	s.edit(s.class, `{"spec": {"userData": "true", "tags": {"added": "x"}, "role": "other", "instanceProfile": null}}`)
	s.awaitSpecs(s.pool, s.class)
	s.awaitEvent("spare", "Restored", "spec.weight")
	if s.read(s.pool).GetAnnotations()["team"] != "ours" {
		s.t.Error("a user's annotation was removed")
	}

	// A change of status overtakes the write, and no event follows that would prompt another.
	s.process.awaitMetric(`kops_karpenter_writes_total{action="restore"}`, 2)
	write := s.Hold(hooks.Object(http.MethodPatch, "/nodepools/spare"))
	s.edit(s.pool, `{"spec": {"weight": 8}}`)
	s.lab.Await("the write of the pool", write.Arrived())
	s.must(s.lab.Kube.Client.Status().Patch(s.t.Context(), s.pool.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"status": {"resources": {"cpu": "1"}}}`))))
	write.Release()
	s.awaitSpecs(s.pool)

	s.remove(s.pool, s.class)
	s.awaitSpecs(s.pool, s.class)
	s.awaitEvent("spare", "Created", "")
}

func (s *controllerStory) survivesAKillInMidSync() {
	write := s.Hold(hooks.Object(http.MethodPatch, "/nodepools/spare"))
	s.remove(s.class, s.pool)
	s.lab.Await("the write of the pool", write.Arrived())
	s.process.Kill()

	s.process = s.start("1s", nil, "controller")
	s.awaitSpecs(s.pool, s.class)
}

func (s *controllerStory) agreesWithChannels() {
	s.spec.Patch("spare", `{metadata: {annotations: {kops-karpenter/nodepool: "spec: {weight: 20}"}}, spec: {maxSize: 6}}`)
	s.process.expectIdle(func() { s.lab.Run("replace", "-f", s.spec.File()).OK() })
	before := s.read(s.pool).GetGeneration()

	// The controller is first to apply this update. channels then finds nothing to change, and nor does the controller.
	s.lab.Run("update", "cluster", "--yes").OK()
	s.lab.Wait("the update", func() error {
		if s.lab.Kube.NodePool("spare").Spec.Weight == nil {
			return errors.New("the pool has no weight")
		}
		return nil
	})
	s.process.expectIdle(s.lab.ApplyChannel)

	// They race for the next, which removes a field.
	s.spec.Patch("spare", `metadata: {annotations: null}`)
	s.lab.Run("replace", "-f", s.spec.File()).OK()
	s.lab.Run("update", "cluster", "--yes").OK()
	s.lab.ApplyChannel()
	s.process.expectIdle(func() {})
	s.pool = s.read(s.pool)
	if weight := s.lab.Kube.NodePool("spare").Spec.Weight; weight != nil || s.pool.GetGeneration() != before+2 {
		s.t.Errorf("two updates changed the pool %d times, and left the weight %v", s.pool.GetGeneration()-before, weight)
	}
}

func (s *controllerStory) yieldsToAHold() {
	hold := func(until time.Time) string {
		return fmt.Sprintf(`"metadata": {"annotations": {"kops-karpenter/hold": %q}}`, until.Format(time.RFC3339))
	}
	s.process.expectIdle(func() {
		s.edit(s.pool, `{`+hold(time.Now().Add(time.Hour))+`, "spec": {"limits": {"nodes": "0"}}}`)
		s.process.awaitMetric("kops_karpenter_held_groups", 1)
		s.remove(s.class)
	})
	// A run that died leaves its hold to expire.
	s.edit(s.pool, `{`+hold(time.Now().Add(time.Second))+`}`)
	s.awaitSpecs(s.pool, s.class)
}

func (s *controllerStory) holdsBackAStaleClass() {
	restore := s.overwrite(api.ConfigPath("spare"), func(config string) string { return config + "# newer\n" })
	s.process.expectIdle(func() {
		s.remove(s.class)
		s.process.awaitMetric("kops_karpenter_blocked_objects", 1)
	})
	if events := s.awaitEvent("spare", "HeldBack", "stale hash"); events != 1 {
		s.t.Errorf("one lasting problem made %d Events", events)
	}
	restore()
	s.awaitSpecs(s.class)
}

func (s *controllerStory) outlastsTheStateStore() {
	fail := func(fault hooks.Fault) func() func() {
		return func() func() {
			return s.lab.AWS.Fail(func(r hooks.Request) bool { return r.Service == "s3" }, fault)
		}
	}
	cut := func(path, at string) func() func() {
		return func() func() {
			return s.overwrite(path, func(text string) string { return text[:strings.LastIndex(text, at)] })
		}
	}
	for _, spoil := range []func() (mend func()){
		fail(hooks.Fault{Status: http.StatusNotFound, Code: "NoSuchKey"}),
		fail(hooks.Fault{Status: http.StatusForbidden, Code: "AccessDenied"}),
		cut(api.ManifestPath, "---\n"),
	} {
		mend := spoil()
		s.Reset()
		s.edit(s.pool, `{"spec": {"weight": 3}}`)
		s.process.awaitRise(`kops_karpenter_errors_total{stage="read"}`, 2)
		s.process.awaitProbe("/readyz")
		if writes := s.Requests(func(r hooks.Request) bool { return controllerWrite(r) && strings.Contains(r.Path, "karpenter") }); len(writes) > 0 {
			s.t.Fatalf("without the state store, it wrote %v", writes)
		}
		mend()
		s.awaitSpecs(s.pool)
	}
	s.awaitEvent("kube-system", "SyncPaused", api.ChannelPath)
}

func (s *controllerStory) leavesOthersObjectsAlone() {
	add := func(name, manager string, labels map[string]string) *unstructured.Unstructured {
		pool := s.ref("NodePool", name)
		pool.SetLabels(labels)
		pool.Object["spec"] = s.pool.Object["spec"]
		s.must(s.lab.Kube.Client.Apply(s.t.Context(), client.ApplyConfigurationFromUnstructured(pool), client.FieldOwner(manager)))
		return pool
	}
	s.process.expectIdle(func() {
		add("handmade", "kubectl", nil)
		add("copied", "kubectl", s.pool.GetLabels())
	})
	leftover := add("leftover", "kops", s.pool.GetLabels())
	s.awaitEvent("leftover", "Pruned", "")
	if _, err := s.lookup(leftover); !apierrors.IsNotFound(err) {
		s.t.Errorf("a pool that is no longer published remains: %v", err)
	}

	restore := s.overwrite(api.ChannelPath, func(string) string { return "" })
	s.process.awaitRise(`kops_karpenter_errors_total{stage="read"}`, 1)
	s.remove(s.pool)
	namesake := add("spare", "kubectl", nil)
	restore()
	s.process.expectIdle(func() { s.awaitEvent("spare", "NotOurs", "") })
	s.remove(namesake)
	s.awaitSpecs(s.pool)
}

// handsOver starts a second replica while the state store is away.
func (s *controllerStory) handsOver() {
	mend := s.lab.AWS.Fail(hooks.Object(http.MethodGet, "/cluster-completed.spec"), hooks.Fault{Status: http.StatusNotFound, Code: "NoSuchKey"})
	standby := s.startPod("1s")
	standby.awaitProbe("/healthz")
	if _, err := standby.get(standby.probes, "/readyz"); err == nil {
		s.t.Error("a replica that has read nothing is ready")
	}
	mend()
	standby.awaitProbe("/readyz")
	s.process.awaitPasses(2)
	if standby.awaitMetric("kops_karpenter_last_successful_sync_timestamp_seconds", 0) > 0 {
		s.t.Error("two replicas act at once")
	}

	s.process.Signal(syscall.SIGTERM)
	s.process.Wait().OK()
	s.remove(s.pool)
	s.awaitSpecs(s.pool)

	s.lab.Run("controller", "--leader-elect=false", "typo.example.com", "--name=typo.example.com").Exits(1).Says(`cluster "typo.example.com" not found`)
}

// overwrite changes a file of the cluster's state, until restore is called.
func (s *controllerStory) overwrite(path string, change func(string) string) (restore func()) {
	put := func(text string) {
		_, err := s.lab.AWS.S3.PutObject(s.t.Context(), &s3.PutObjectInput{
			Bucket: new(lab.StateBucket), Key: new(lab.ClusterName + "/" + path), Body: strings.NewReader(text),
		})
		s.must(err)
	}
	original := s.lab.State(path)
	put(change(original))
	return func() { put(original) }
}
