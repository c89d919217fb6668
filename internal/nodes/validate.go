package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/pkg/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// validated is the result of a validation, with the Karpenter groups that it looked at and what is published of them.
type validated struct {
	*validation.ValidationCluster
	groups   []*live.Group
	manifest *published.Manifest
}

// validate runs kOps's validation, and adds what is wrong with Karpenter and its groups. The error is for a check that could not be made.
// It is for a run on a group if rolling is not nil. It then makes our own checks for that group alone, and none of the rollout itself.
func validate(ctx context.Context, f *live.Fleet, o ops.ValidateOptions, rolling *kops.InstanceGroup) (validated, error) {
	ours := o.Filter
	if rolling != nil {
		ours = func(g *kops.InstanceGroup) bool { return g == rolling }
	}
	if f.API == nil {
		return validated{}, live.ErrCloudOnly
	}
	var status *live.Inventory
	cloud := f.Cloud(ctx)
	cloud.Seen = func(s *live.Inventory) { status = s }
	nodeless := map[string]*corev1.Pod{}
	checksPod := func(pod *corev1.Pod) bool {
		if pod.Spec.NodeName == "" {
			nodeless[client.ObjectKeyFromObject(pod).String()] = pod
		}
		return o.FilterPods == nil || o.FilterPods(pod)
	}
	validator, err := validation.NewClusterValidator(f.Cluster, cloud, f.List, o.Filter, checksPod, o.MaxUnreadyNodes, f.API.Config, f.API.Kube)
	if err != nil {
		return validated{}, err
	}
	result, err := validator.Validate(ctx)
	if err != nil || status == nil { // kOps stops early while the API's DNS name is a placeholder
		return validated{ValidationCluster: result}, err
	}
	result.Failures = slices.DeleteFunc(result.Failures, func(e *validation.ValidationError) bool {
		return e.Kind == "Pod" && nodeless[e.Name] != nil && awaitsWaking(nodeless[e.Name], status.Groups)
	})
	var groups []*live.Group
	for _, spec := range f.Groups() {
		if api.IsKarpenter(spec) && (ours == nil || ours(spec)) {
			groups = append(groups, status.Groups[spec.Name])
		}
	}
	if ours != nil && len(groups) == 0 {
		return validated{ValidationCluster: result}, nil
	}
	want, err := ReadExpected(ctx, f)
	if err != nil {
		return validated{ValidationCluster: result}, err
	}
	err = addFailures(ctx, f, result, want, groups, o.MaxUnreadyNodes)
	if err == nil && rolling == nil {
		err = addRolloutFailures(ctx, f, result, want.Manifest, groups)
	}
	return validated{result, groups, want.Manifest}, err
}

func addFailures(ctx context.Context, f *live.Fleet, result *validation.ValidationCluster, want *Expected, groups []*live.Group, maxUnready int) error {
	checked := progress.Start(func() ([][]Problem, error) { return checkScripts(ctx, f, want.Manifest, groups) })
	deployments, err := checkDeployments(ctx, f, want.Manifest)
	scripts, scriptsErr := checked()
	if err := cmp.Or(err, scriptsErr); err != nil {
		return err
	}

	now := time.Now()
	unready, explained := 0, map[string]bool{}
	for _, group := range groups {
		for _, m := range group.Machines {
			if m.Alive() && !m.Ready() {
				unready++
				explained[m.ID()] = m.Node == nil && whyNotJoined(m, now) != nil
			}
		}
	}
	// kOps tolerates all the unready nodes or none.
	tolerate := maxUnready > 0 && unready <= maxUnready && !slices.ContainsFunc(result.Failures, func(e *validation.ValidationError) bool {
		return (e.Kind == "Machine" || e.Kind == "Node") && e.InstanceGroup != nil && e.InstanceGroup.Spec.Role.HasNode()
	})
	result.Failures = slices.DeleteFunc(result.Failures, func(e *validation.ValidationError) bool { return e.Kind == "Machine" && explained[e.Name] })

	add := func(group *kops.InstanceGroup, problems []Problem) {
		for _, p := range problems {
			result.Failures = append(result.Failures, &validation.ValidationError{Kind: p.kind, Name: p.name, Message: p.message, InstanceGroup: group})
		}
	}
	add(nil, deployments)
	for i, group := range groups {
		left, err := want.LeftChanged(ctx, f, group)
		if err != nil {
			return err
		}
		add(group.Spec, slices.Concat(scripts[i], want.Differences(group), unreadyObjects(group), left, shortPools(group, tolerate)))
		if !tolerate {
			add(group.Spec, joining(group, now))
		}
	}
	return nil
}

// checkDeployments looks at the addon's Deployments. kOps sees a pod that fails, but not one that is missing.
func checkDeployments(ctx context.Context, f *live.Fleet, manifest *published.Manifest) ([]Problem, error) {
	var problems []Problem
	for _, object := range predicates.Filter(manifest.Controller, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Deployment" }) {
		key := client.ObjectKeyFromObject(object)
		report := func(format string, args ...any) {
			problems = append(problems, Problem{"Deployment", key.String(), "the controller " + key.String() + " " + fmt.Sprintf(format, args...)})
		}
		var want, have appsv1.Deployment
		if err := api.Decode(object.Object, &want); err != nil {
			return nil, fmt.Errorf("decoding the published Deployment %s: %w", key, err)
		}
		switch err := f.API.Get(ctx, key, &have); {
		case apierrors.IsNotFound(err):
			report("is not running: the cluster does not have its Deployment")
		case err != nil:
			return nil, live.APIError{Err: err}
		case have.Spec.Replicas != nil && *have.Spec.Replicas == 0:
			report("is not running: its Deployment is scaled to 0")
		case have.Status.AvailableReplicas == 0:
			report("is not running: none of its pods is available")
		default:
			for _, container := range want.Spec.Template.Spec.Containers {
				if !slices.ContainsFunc(have.Spec.Template.Spec.Containers, func(c corev1.Container) bool { return c.Image == container.Image }) {
					report("differs from the published one, whose image is %s", container.Image)
				}
			}
		}
	}
	return problems, nil
}

// scriptProblems returns why a node started with the group's published script could not join.
func scriptProblems(ctx context.Context, f *live.Fleet, group *live.Group) ([]Problem, error) {
	manifest, err := published.ReadManifest(ctx, f.Base)
	if err != nil {
		return nil, err
	}
	problems, err := checkScripts(ctx, f, manifest, []*live.Group{group})
	return problems[0], err
}

// checkScripts returns, group by group, why a node started with the published script could not join.
func checkScripts(ctx context.Context, f *live.Fleet, manifest *published.Manifest, groups []*live.Group) ([][]Problem, error) {
	problems := make([][]Problem, len(groups))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(progress.ParallelCalls)
	for i, group := range groups {
		reads.Go(func() error {
			name := group.Spec.Name
			cause, err := checkScript(ctx, f, manifest.Groups[name])
			if cause != "" {
				problems[i] = []Problem{{"InstanceGroup", name, fmt.Sprintf(`InstanceGroup %q %s: run "update cluster --yes"`, name, cause)}}
			}
			return err
		})
	}
	return problems, reads.Wait()
}

func checkScript(ctx context.Context, f *live.Fleet, group *published.Group) (cause string, err error) {
	if group == nil {
		return "is not published", nil
	}
	path := f.Base.Join(api.ConfigPath(group.Name))
	config, err := path.ReadFile(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return "has no published nodeup config, so no new node can join", nil
	}
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", path, err)
	}
	if hash, _ := published.ConfigHash(group.Script()); hash != published.HashOfConfig(config) {
		return "has a published script whose config hash is stale, so no new node can join", nil
	}
	return "", nil
}

// shortPools lists the static pools that lack nodes.
func shortPools(g *live.Group, countUnready bool) []Problem {
	var problems []Problem
	for _, pool := range g.Pools {
		have := len(predicates.Filter(g.MachinesOf(pool.Name), func(m *live.Machine) bool { return m.Ready() || countUnready && m.Alive() }))
		if want := pool.OwnReplicas() - pool.Extra(); have < want {
			problems = append(problems, problemWith(pool.Object, "is short: %d of its %d nodes are ready%s", have, want, pool.LaunchHealth()))
		}
	}
	return problems
}

// joining lists the machines that ought to be nodes and are not.
func joining(g *live.Group, now time.Time) []Problem {
	var problems []Problem
	for _, m := range live.Alive(g.Machines) {
		if p := whyNotJoined(m, now); p != nil {
			problems = append(problems, *p)
		}
	}
	return problems
}

// whyNotJoined returns nil where kOps's own message says it all.
func whyNotJoined(m *live.Machine, now time.Time) *Problem {
	age := duration.HumanDuration(now.Sub(m.Created()))
	switch {
	case m.Reason == live.ReasonNoNodeClaim:
		return &Problem{"Machine", m.ID(), fmt.Sprintf(`instance %s (%s, %s old) has no NodeClaim: remove it with "delete instance"`, m.ID(), m.State(), age)}
	case m.Claim == nil:
		return nil
	case m.Instance != nil && m.Instance.State == provider.InstanceStopped:
		return &Problem{live.ClaimKind.Kind, m.Claim.Name, fmt.Sprintf("NodeClaim %s has a stopped instance, %s", m.Claim.Name, m.ID())}
	case !m.ClaimIs(karpv1.ConditionTypeInitialized):
		return &Problem{live.ClaimKind.Kind, m.Claim.Name, fmt.Sprintf("%s after %s", m.WhyNotReady(), age)}
	}
	return nil
}

// validationInterval is kOps's pause between two validations of a rolling update that pass.
const validationInterval = 10 * time.Second

// Validate validates until enough validations have passed or the time is up, and returns the last.
func Validate(ctx context.Context, f *live.Fleet, o ops.ValidateOptions) (*validation.ValidationCluster, error) {
	return repeat(ctx, f.Reporter(), o, o.Interval, func() (*validation.ValidationCluster, error) {
		result, err := validate(ctx, f, o, nil)
		return result.ValidationCluster, err
	})
}

// repeat pauses for retry after a validation that failed.
func repeat(ctx context.Context, p *progress.Reporter, wait ops.ValidateOptions, retry time.Duration, validate func() (*validation.ValidationCluster, error)) (*validation.ValidationCluster, error) {
	start := time.Now()
	deadline := start.Add(wait.Wait)
	for passed := 0; ; {
		result, err := validate()
		pause := min(retry, time.Until(deadline))
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil && len(result.Failures) == 0:
			if passed++; passed >= wait.Count {
				return result, nil
			}
			pause = wait.Interval
			p.Say("validated %d of %d times; checking again in %s", passed, wait.Count, pause)
		case !time.Now().Before(deadline) || errors.Is(err, live.ErrCloudOnly):
			return result, err
		case err != nil:
			passed = 0
			p.WaitingFor("the checks to be possible: "+err.Error(), time.Since(start))
		default:
			passed = 0
			p.WaitingFor(invalidity(result), time.Since(start))
		}
		if err := progress.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func invalidity(result *validation.ValidationCluster) string {
	messages := lo.Map(result.Failures, func(failure *validation.ValidationError, _ int) string { return failure.Message })
	slices.Sort(messages)
	return words.Because("the cluster to validate", messages)
}

// AwaitValid waits until the cluster has passed validation count times in a row. By kOps's rule, the failures of other
// worker groups do not count. Nor do the pods on the excused nodes.
func AwaitValid(ctx context.Context, op *live.Operation, timeout time.Duration, count int, excused sets.Set[string]) error {
	if count <= 0 {
		return nil
	}
	o := ops.ValidateOptions{FilterPods: func(pod *corev1.Pod) bool { return !excused.Has(pod.Spec.NodeName) }, Wait: timeout, Count: count, Interval: validationInterval}
	result, err := repeat(ctx, op.Reporter, o, validationInterval/2, func() (*validation.ValidationCluster, error) {
		result, err := validate(ctx, op.Fleet, o, op.Spec)
		if err == nil {
			result.Failures = predicates.Filter(result.Failures, func(e *validation.ValidationError) bool {
				return e.Kind != kindPause && (e.InstanceGroup == nil || e.InstanceGroup == op.Spec || e.InstanceGroup.IsControlPlane())
			})
		}
		return result.ValidationCluster, err
	})
	if err == nil && len(result.Failures) > 0 {
		return progress.TimeoutError{Timeout: timeout, WaitingFor: invalidity(result)}
	}
	return err
}
