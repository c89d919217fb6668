package fleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// parallelCalls bounds the requests in flight to the state store and the API server.
const parallelCalls = 16

// ValidateOptions narrows a validation.
type ValidateOptions struct {
	// Filter and FilterPods choose what is checked. Nil chooses everything.
	Filter     func(*kops.InstanceGroup) bool
	FilterPods func(*corev1.Pod) bool
	// MaxUnreadyNodes is how many workers may be joining or not ready.
	MaxUnreadyNodes int
}

// Validate runs kOps's validation, and adds what is wrong with Karpenter and its groups.
// The error is for a check that could not be made.
func (f *Fleet) Validate(ctx context.Context, o ValidateOptions) (*validation.ValidationCluster, error) {
	return f.validate(ctx, o, o.Filter)
}

// validate makes our own checks only for the groups that ours accepts, since they cost a read from the store each.
func (f *Fleet) validate(ctx context.Context, o ValidateOptions, ours func(*kops.InstanceGroup) bool) (*validation.ValidationCluster, error) {
	if f.api == nil {
		return nil, errCloudOnly
	}
	var status *Status
	cloud := &groupCloud{Cloud: f.cloud, ctx: ctx, fleet: f, seen: func(s *Status) { status = s }}
	validator, err := validation.NewClusterValidator(f.cluster, cloud, f.list, o.Filter, o.FilterPods, o.MaxUnreadyNodes, f.rest, f.kube)
	if err != nil {
		return nil, err
	}
	result, err := validator.Validate(ctx)
	if err != nil || status == nil { // kOps stops early while the API's DNS name is a placeholder
		return result, err
	}
	var groups []*Group
	for _, spec := range f.groups {
		if isKarpenter(spec) && (ours == nil || ours(spec)) {
			groups = append(groups, status.Groups[spec.Name])
		}
	}
	if ours != nil && len(groups) == 0 {
		return result, nil
	}
	return result, f.addFailures(ctx, result, groups, o.MaxUnreadyNodes)
}

func (f *Fleet) addFailures(ctx context.Context, result *validation.ValidationCluster, groups []*Group, maxUnready int) error {
	want, err := f.readExpected(ctx)
	if err != nil {
		return err
	}
	controller, err := f.checkController(ctx, want.manifest)
	if err != nil {
		return err
	}
	scripts, err := f.checkScripts(ctx, want.manifest, groups)
	if err != nil {
		return err
	}

	now := time.Now()
	unready, explained := 0, map[string]bool{}
	for _, group := range groups {
		for _, m := range group.Members {
			if staying(m) && !m.Ready() {
				unready++
				explained[m.ID()] = m.Node == nil && group.explain(m, now) != nil
			}
		}
	}
	// kOps tolerates all the unready nodes or none.
	tolerate := maxUnready > 0 && unready <= maxUnready && !slices.ContainsFunc(result.Failures, func(e *validation.ValidationError) bool {
		return (e.Kind == "Machine" || e.Kind == "Node") && e.InstanceGroup != nil && e.InstanceGroup.Spec.Role.HasNode()
	})
	result.Failures = slices.DeleteFunc(result.Failures, func(e *validation.ValidationError) bool { return e.Kind == "Machine" && explained[e.Name] })

	add := func(group *kops.InstanceGroup, problems []problem) {
		for _, p := range problems {
			result.Failures = append(result.Failures, &validation.ValidationError{Kind: p.kind, Name: p.name, Message: p.message, InstanceGroup: group})
		}
	}
	add(nil, controller)
	for i, group := range groups {
		add(group.Spec, slices.Concat(scripts[i], want.differences(group), group.unready(), group.leftChanged(), group.short(tolerate)))
		if !tolerate {
			add(group.Spec, group.joining(now))
		}
	}
	return nil
}

// checkController looks at the addon's Deployments. kOps sees a pod that fails, but not one that is missing.
func (f *Fleet) checkController(ctx context.Context, manifest *published.Manifest) ([]problem, error) {
	var problems []problem
	for _, object := range filter(manifest.Controller, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Deployment" }) {
		key := client.ObjectKeyFromObject(object)
		report := func(format string, args ...any) {
			problems = append(problems, problem{"Deployment", key.String(), "the controller " + key.String() + " " + fmt.Sprintf(format, args...)})
		}
		var want, have appsv1.Deployment
		if err := decode(object.Object, &want); err != nil {
			return nil, fmt.Errorf("decoding the published Deployment %s: %w", key, err)
		}
		switch err := f.api.Get(ctx, key, &have); {
		case apierrors.IsNotFound(err):
			report("is not running: the cluster does not have its Deployment")
		case err != nil:
			return nil, apiError{err}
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

// checkScripts returns, group by group, why a node started with the published script could not join.
func (f *Fleet) checkScripts(ctx context.Context, manifest *published.Manifest, groups []*Group) ([][]problem, error) {
	problems := make([][]problem, len(groups))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelCalls)
	for i, group := range groups {
		reads.Go(func() error {
			name := group.Spec.Name
			cause, err := f.checkScript(ctx, manifest.Groups[name])
			if cause != "" {
				problems[i] = []problem{{"InstanceGroup", name, fmt.Sprintf(`InstanceGroup %q %s: run "update cluster --yes"`, name, cause)}}
			}
			return err
		})
	}
	return problems, reads.Wait()
}

func (f *Fleet) checkScript(ctx context.Context, group *published.Group) (cause string, err error) {
	if group == nil {
		return "is not published", nil
	}
	path := f.base.Join(api.ConfigPath(group.Name))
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

func (g *Group) leftChanged() []problem {
	var problems []problem
	for _, pool := range filter(g.Pools, (*Pool).abandoned) {
		if fields := fieldpath.Differences("spec", pool.resting().Object["spec"], pool.Object.Object["spec"]); len(fields) > 0 {
			problems = append(problems, problemWith(pool.Object,
				`was left changed in %s by a run that was killed: run that command again, or "rolling-update cluster --yes"`, brief(fields, ", ")))
		}
	}
	return problems
}

// short lists the static pools that lack nodes.
func (g *Group) short(countUnready bool) []problem {
	var problems []problem
	for _, pool := range g.Pools {
		have := len(filter(g.membersOf(pool.Name), func(m *Member) bool { return m.Ready() || countUnready && staying(m) }))
		if want := pool.restingReplicas(); have < want {
			problems = append(problems, problemWith(pool.Object, "is short: %d of its %d nodes are ready%s", have, want, pool.launchHealth()))
		}
	}
	return problems
}

func (p *Pool) launchHealth() string {
	if c := findCondition(p.Status.Conditions, karpv1.ConditionTypeNodeRegistrationHealthy); c.Status == metav1.ConditionFalse {
		return ", and its recent launches have failed" + detail(c)
	}
	return ""
}

// joining lists the members that ought to be nodes and are not.
func (g *Group) joining(now time.Time) []problem {
	var problems []problem
	for _, m := range filter(g.Members, staying) {
		if p := g.explain(m, now); p != nil {
			problems = append(problems, *p)
		}
	}
	return problems
}

// explain returns nil where kOps's own message says it all.
func (g *Group) explain(m *Member, now time.Time) *problem {
	age := duration.HumanDuration(now.Sub(m.Created()))
	switch {
	case m.Reason == ReasonNoNodeClaim:
		return &problem{"Machine", m.ID(), fmt.Sprintf(`instance %s (%s, %s old) has no NodeClaim: remove it with "delete instance"`, m.ID(), m.State(), age)}
	case m.Claim == nil:
		return nil
	case m.Instance != nil && m.Instance.State == provider.InstanceStopped:
		return &problem{claimKind.Kind, m.Claim.Name, fmt.Sprintf("NodeClaim %s has a stopped instance, %s", m.Claim.Name, m.ID())}
	case !m.claimIs(karpv1.ConditionTypeInitialized):
		return &problem{claimKind.Kind, m.Claim.Name, fmt.Sprintf("%s after %s", m.holdup(), age)}
	}
	return nil
}
