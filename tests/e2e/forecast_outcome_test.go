//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// karpenterClock measures time by the work that Karpenter has finished, so that a slow machine changes no outcome.
type karpenterClock struct {
	// batches counts the provisioner's runs, and idle those of the disruption controller that found nothing to do.
	batches, idle int
}

var (
	batchesMetric = regexp.MustCompile(`(?m)^karpenter_scheduler_scheduling_duration_seconds_count\{controller="provisioner"\} (\d+)$`)
	idleMetric    = regexp.MustCompile(`(?m)^karpenter_voluntary_disruption_decision_evaluation_duration_seconds_count\{consolidation_type="single".*\} (\d+)$`)
)

// sumOf adds up the values of the series that the expression matches.
func sumOf(series *regexp.Regexp, metrics string) (sum int) {
	for _, match := range series.FindAllStringSubmatch(metrics, -1) {
		n, _ := strconv.Atoi(match[1]) // The expression matches only digits.
		sum += n
	}
	return sum
}

func readKarpenterClock(metrics string) karpenterClock {
	// A batch is measured twice: as a whole, and in the scheduler.
	return karpenterClock{batches: sumOf(batchesMetric, metrics) / 2, idle: sumOf(idleMetric, metrics)}
}

// provisionedSince reports whether the provisioner has looked at the cluster and launched all that it wanted.
// The first batch may have begun earlier, and only the third shows that the second has made its NodeClaims.
func (c karpenterClock) provisionedSince(then karpenterClock) bool {
	return c.batches >= then.batches+3
}

// idledSince reports whether the disruption controller has done all that it can.
func (c karpenterClock) idledSince(then karpenterClock) bool { return c.idle > then.idle }

const (
	// schedulerBackoff is a little more than the longest that kube-scheduler waits before it tries a pod again.
	schedulerBackoff = 12 * time.Second
	// nomination is a little more than the time for which Karpenter spares a node that it expects a pod on.
	nomination = 21 * time.Second
)

// forecastOutcome lets the changes play out.
type forecastOutcome struct {
	t     *testing.T
	l     *lab.Lab
	cases []*forecastCase
	// ticker is a pod that is Pending from the start. A change to it starts a batch.
	ticker *corev1.Pod
	// old holds the NodeClaims from before the changes, by group.
	old map[string]sets.Set[string]
	// booted holds the provider IDs of the machines that may join.
	booted sync.Map
	states map[string]*caseState
}

// caseState is a group's NodeClaims and pods, and when they were first seen as they are.
type caseState struct {
	text  string
	clock karpenterClock
	time  time.Time
}

// newForecastOutcome makes machines slow to join, as real ones are: Karpenter goes over the pods of a node that is
// to be drained many times before its replacement is there.
func newForecastOutcome(t *testing.T, l *lab.Lab, cases []*forecastCase) *forecastOutcome {
	o := &forecastOutcome{t: t, l: l, cases: cases, old: map[string]sets.Set[string]{}, states: map[string]*caseState{}, ticker: &corev1.Pod{}}
	for _, c := range cases {
		o.old[c.name], o.states[c.name] = sets.New[string](), &caseState{}
		for _, claim := range claimsOfGroup(l.Kube.NodeClaims(""), c.name) {
			o.old[c.name].Insert(claim.Name)
		}
	}
	o.ticker.Namespace, o.ticker.Name = "default", "waiting"
	l.Kube.Apply(`{apiVersion: v1, kind: Pod, metadata: {namespace: default, name: waiting}, spec: {nodeSelector: {case: none}, containers: [{name: a, image: a}]}}`)
	o.keepStaticReplacements()
	l.Kubelet.JoinOnly(func(providerID string) bool { _, booted := o.booted.Load(providerID); return booted })
	return o
}

func claimsOfGroup(claims []karpv1.NodeClaim, group string) []karpv1.NodeClaim {
	return predicates.Filter(claims, func(c karpv1.NodeClaim) bool { return c.Labels[kops.NodeLabelInstanceGroup] == group })
}

// hold keeps Karpenter's drift off the cases' old nodes, or lets it have them. It does so for static pools or for dynamic ones.
func (o *forecastOutcome) hold(static, held bool) {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "%t"}}}`, karpv1.DoNotDisruptAnnotationKey, held)
	for _, node := range o.l.Kube.Nodes("") {
		if o.old[node.Labels[kops.NodeLabelInstanceGroup]] != nil && static == (o.l.Kube.NodePool(node.Labels[karpv1.NodePoolLabelKey]).Spec.Replicas != nil) {
			if err := client.IgnoreNotFound(o.l.Kube.Client.Patch(o.t.Context(), &node, client.RawPatch(types.MergePatchType, patch))); err != nil {
				o.t.Fatal(err)
			}
		}
	}
}

// tick starts a batch, and reads the clock.
func (o *forecastOutcome) tick() (karpenterClock, error) {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"tick": "%d"}}}`, time.Now().UnixNano())
	metrics, err := o.l.Kubelet.KarpenterMetrics(o.t.Context())
	return readKarpenterClock(metrics), errors.Join(err, o.l.Kube.Client.Patch(o.t.Context(), o.ticker, client.RawPatch(types.MergePatchType, patch)))
}

func (o *forecastOutcome) awaitClock(what string, passed func(now, then karpenterClock) bool) {
	var then *karpenterClock
	o.l.Wait(what, func() error {
		now, err := o.tick()
		if err != nil {
			return err
		}
		if then = cmp.Or(then, &now); !passed(now, *then) {
			return fmt.Errorf("the clock has gone from %+v to %+v", *then, now)
		}
		return nil
	})
}

// apply brings the changes into the cluster. No node drifts until Karpenter has read them all, which for so many takes a while.
func (o *forecastOutcome) apply(forecasts ops.Forecasts) {
	o.hold(true, true)
	o.hold(false, true)
	o.l.ApplyChannel()
	o.l.Wait("Karpenter to read the changes", func() error {
		claims := o.l.Kube.NodeClaims("")
		for _, c := range o.cases {
			staying := predicates.Filter(claimsOfGroup(claims, c.name), func(claim karpv1.NodeClaim) bool {
				return o.old[c.name].Has(claim.Name) && !claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted)
			})
			if going := o.old[c.name].Len() - len(staying); going < forecasts[c.name].Nodes {
				return fmt.Errorf("%d nodes of %s have drifted or gone, and the forecast has %d", going, c.name, forecasts[c.name].Nodes)
			}
		}
		var classes awsv1.EC2NodeClassList
		var pools karpv1.NodePoolList
		errs := []error{o.l.Kube.Client.List(o.t.Context(), &classes), o.l.Kube.Client.List(o.t.Context(), &pools)}
		isReady := func(object status.Object) {
			if ready := object.StatusConditions().Root(); !ready.IsTrue() || ready.ObservedGeneration != object.GetGeneration() {
				errs = append(errs, fmt.Errorf("%T %s is not ready", object, object.GetName()))
			}
		}
		for i := range classes.Items {
			isReady(&classes.Items[i])
		}
		for i := range pools.Items {
			isReady(&pools.Items[i])
		}
		return errors.Join(errs...)
	})
	o.hold(true, false)
}

// releaseDynamicPools keeps the cases from disturbing each other. The drift of any dynamic pool launches for all the pods
// in the cluster that need a node, and so does the provisioner: if the two coincide, both launch.
// So dynamic pools start to drift once the provisioner has seen to the pods of the floor groups' static nodes.
func (o *forecastOutcome) releaseDynamicPools() {
	o.l.Wait("the floor groups to launch", func() error {
		claims := o.l.Kube.NodeClaims("")
		for _, c := range o.cases {
			isNew := func(claim karpv1.NodeClaim) bool {
				return !o.old[c.name].Has(claim.Name) && claim.Status.ProviderID != ""
			}
			if c.scaling == floorScaling && !slices.ContainsFunc(claimsOfGroup(claims, c.name), isNew) {
				return fmt.Errorf("%s has not", c.name)
			}
		}
		return nil
	})
	o.awaitClock("the provisioner", karpenterClock.provisionedSince)
	o.hold(false, false)
	o.awaitClock("the dynamic pools to drift", karpenterClock.idledSince)
}

// await waits until the old nodes have gone and neither Karpenter nor kube-scheduler has more to do, and returns the pods without a node by case.
func (o *forecastOutcome) await(forecasts ops.Forecasts) map[string][]corev1.Pod {
	o.releaseDynamicPools()
	pending := map[string][]corev1.Pod{}
	reported := time.Now()
	o.l.Wait("the changes to play out", func() error {
		var pods corev1.PodList
		claims := o.l.Kube.NodeClaims("")
		if err := o.l.Kube.Client.List(o.t.Context(), &pods); err != nil {
			return err
		}
		now, err := o.tick()
		if err != nil {
			return err
		}
		var busy []error
		for _, c := range o.cases {
			own := predicates.Filter(pods.Items, func(pod corev1.Pod) bool { return pod.Namespace == c.name && !podutils.IsTerminal(&pod) })
			pending[c.name] = predicates.Filter(own, func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
			if err := o.step(c, forecasts[c.name].Nodes, claimsOfGroup(claims, c.name), own, now); err != nil {
				busy = append(busy, fmt.Errorf("%s (%s): %w", c.name, c.title, err))
			}
		}
		if time.Since(reported) > time.Minute && len(busy) > 0 {
			o.t.Logf("%d cases are under way, such as %v", len(busy), busy[0])
			reported = time.Now()
		}
		return errors.Join(busy...)
	})
	return pending
}

// step moves one case on, and says what it still waits for. going is how many of its nodes the change takes away.
func (o *forecastOutcome) step(c *forecastCase, going int, claims []karpv1.NodeClaim, pods []corev1.Pod, now karpenterClock) error {
	var text []string
	var booting, drifted []*karpv1.NodeClaim
	gone, moving := o.old[c.name].Len(), len(pods) != c.pods
	for _, claim := range claims {
		conditions := claim.StatusConditions()
		text = append(text, claim.Name+claim.Status.ProviderID)
		moving = moving || claim.DeletionTimestamp != nil || !conditions.Root().IsTrue() || conditions.IsTrue(karpv1.ConditionTypeDisruptionReason)
		if o.old[c.name].Has(claim.Name) {
			gone--
		} else if _, booted := o.booted.Load(claim.Status.ProviderID); !booted && claim.Status.ProviderID != "" {
			booting = append(booting, &claim)
		}
		if conditions.IsTrue(karpv1.ConditionTypeDrifted) {
			drifted = append(drifted, &claim)
		}
	}
	for _, pod := range pods {
		text = append(text, pod.Name+pod.Spec.NodeName)
		moving = moving || pod.DeletionTimestamp != nil || pod.Spec.NodeName == "" && !podutils.FailedToSchedule(&pod)
	}
	state := o.states[c.name]
	if text := fmt.Sprint(moving, strings.Join(slices.Sorted(slices.Values(text)), " ")); text != state.text {
		*state = caseState{text, now, time.Now()}
	}
	if gone > 0 && time.Since(state.time) < nomination {
		state.clock.idle = now.idle
	}

	switch {
	case !now.provisionedSince(state.clock):
		return errors.New("the provisioner has yet to see it")
	case len(booting) > 0:
		for _, claim := range booting {
			o.booted.Store(claim.Status.ProviderID, true)
		}
		return errors.New("machines are booting")
	case moving:
		return errors.New("nodes or pods are coming or going")
	case len(drifted) > 0 && now.idledSince(state.clock):
		// Karpenter keeps a dynamic pool's drifted node while its pods, or those of any node that is being drained, would fit nowhere.
		// Like a rolling update or expiry, this takes it anyway.
		o.t.Logf("%s: deleting %s, which Karpenter keeps", c.name, drifted[0].Name)
		return errors.Join(errors.New("a node has drifted"), client.IgnoreNotFound(o.l.Kube.Client.Delete(o.t.Context(), drifted[0])))
	case len(drifted) > 0 || gone < going:
		return fmt.Errorf("%d of %d nodes have gone, and %d have drifted", gone, going, len(drifted))
	case time.Since(state.time) < schedulerBackoff:
		return errors.New("kube-scheduler may try a pod again")
	}
	return nil
}

// keepStaticReplacements shuts out a race in Karpenter 1.15, which no forecast could foresee. As a static pool drifts, Karpenter
// may for an instant count both the old node and its replacement, and delete the replacement as one too many.
func (o *forecastOutcome) keepStaticReplacements() {
	static := lo.FilterMap(o.cases, func(c *forecastCase, _ int) (string, bool) { return c.name, c.scaling != dynamicScaling })
	o.l.Kube.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: keep-replacements}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [karpenter.sh], apiVersions: [v1], resources: [nodeclaims], operations: [DELETE]}]
  validations:
  - expression: '!(oldObject.metadata.labels["karpenter.sh/nodepool"] in %s) || oldObject.?status.?nodeName.hasValue()'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: keep-replacements}
spec: {policyName: keep-replacements, validationActions: [Deny]}`, words.JSON(static)))
}
