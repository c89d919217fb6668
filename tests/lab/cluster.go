package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// Boot brings up the cluster that an update has published: the control plane, the kubelets, the addons and,
// through its pod, Karpenter. It returns once the cluster has settled.
func (l *Lab) Boot() {
	l.t.Helper()
	if l.Kube == nil {
		l.StartAPIServer()
	}
	l.startKubelet()
	l.ApplyChannel()
	// The garbage collector looks for new kinds only every 30 seconds, so it starts after the CRDs exist.
	l.Kube.startControlPlane()
	l.Settle()
}

// ApplyChannel runs channels until it succeeds, as the control plane does every minute.
func (l *Lab) ApplyChannel() {
	l.t.Helper()
	l.Wait("channels to apply the addons", func() error { return l.runChannels(l.t.Context()) })
}

// FollowChannel applies the channel in the background whenever it changes, until stop is called.
func (l *Lab) FollowChannel() (stop func()) {
	var applied []byte
	return l.every("channels", 2*time.Second, nil, func(ctx context.Context) error {
		channel, err := l.cloud.readState(ctx, ClusterName+"/"+api.ChannelPath)
		if err != nil || channel == nil || bytes.Equal(channel, applied) {
			return err
		}
		if err := l.runChannels(ctx); err != nil {
			return err
		}
		applied = channel
		return nil
	})
}

func (l *Lab) runChannels(ctx context.Context) error {
	l.channels.Lock()
	defer l.channels.Unlock()
	env := l.cloud.clusterEnv()
	env["KUBECONFIG"] = l.Kube.Kubeconfig
	channel := l.cloud.stateStore() + "/" + ClusterName + "/" + api.ChannelPath
	p, err := l.spawn(Command{Program: Channels, Args: []string{"apply", "channel", channel, "--yes"}, Env: env})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, p.Kill)()
	if <-p.done; !p.cmd.ProcessState.Success() {
		return errors.New(tail(p.stderr.String(), 5))
	}
	return nil
}

// Settle waits until nothing is under way: each static pool has its size, each NodeClaim has an initialized node,
// and each Deployment is ready, as is each pod that has not ended.
func (l *Lab) Settle() {
	l.t.Helper()
	l.Wait("the cluster to settle", func() error {
		return errors.Join(l.Kube.podsSettled(l.t.Context()), l.Kube.nodesSettled(l.t.Context()))
	})
}

func (k *Kube) nodesSettled(ctx context.Context) error {
	var pools karpv1.NodePoolList
	var claims karpv1.NodeClaimList
	if err := errors.Join(k.Client.List(ctx, &pools), k.Client.List(ctx, &claims)); err != nil {
		return err
	}
	var problems []error
	sizes := map[string]int64{}
	for _, claim := range claims.Items {
		sizes[claim.Labels[karpv1.NodePoolLabelKey]]++
		if claim.DeletionTimestamp != nil || !claim.StatusConditions().Root().IsTrue() {
			problems = append(problems, fmt.Errorf("NodeClaim %s is coming or going: %s", claim.Name, claim.StatusConditions().Root().Message))
		}
	}
	for _, pool := range pools.Items {
		if ready := pool.StatusConditions().Root(); !ready.IsTrue() {
			problems = append(problems, fmt.Errorf("NodePool %s is not ready: %s", pool.Name, ready.Message))
		}
		if want := pool.Spec.Replicas; want != nil && *want != sizes[pool.Name] {
			problems = append(problems, fmt.Errorf("NodePool %s has %d of %d nodes", pool.Name, sizes[pool.Name], *want))
		}
	}
	return errors.Join(problems...)
}

func (k *Kube) podsSettled(ctx context.Context) error {
	var deployments appsv1.DeploymentList
	var pods corev1.PodList
	if err := errors.Join(k.Client.List(ctx, &deployments), k.Client.List(ctx, &pods)); err != nil {
		return err
	}
	var problems []error
	for _, d := range deployments.Items {
		if d.Status.ObservedGeneration != d.Generation || d.Status.ReadyReplicas != *d.Spec.Replicas {
			problems = append(problems, fmt.Errorf("%d of the %d pods of %s are ready", d.Status.ReadyReplicas, *d.Spec.Replicas, d.Name))
		}
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil || !podReady(&pod) && !podEnded(&pod) {
			problems = append(problems, fmt.Errorf("pod %s is coming or going: %v", pod.Name, pod.Status.Conditions))
		}
	}
	return errors.Join(problems...)
}

// NodePool returns a live NodePool.
func (k *Kube) NodePool(name string) *karpv1.NodePool {
	k.lab.t.Helper()
	pool := &karpv1.NodePool{}
	k.lab.must(k.Client.Get(k.lab.t.Context(), client.ObjectKey{Name: name}, pool))
	return pool
}

// NodePoolNames lists the live NodePools.
func (k *Kube) NodePoolNames() []string {
	k.lab.t.Helper()
	var list karpv1.NodePoolList
	k.lab.must(k.Client.List(k.lab.t.Context(), &list))
	var names []string
	for _, pool := range list.Items {
		names = append(names, pool.Name)
	}
	return names
}

// NodeClaims returns the claims of a pool, or all of them for "".
func (k *Kube) NodeClaims(pool string) []karpv1.NodeClaim {
	k.lab.t.Helper()
	var list karpv1.NodeClaimList
	k.lab.must(k.Client.List(k.lab.t.Context(), &list, inPool(pool)))
	return list.Items
}

// Nodes returns the registered nodes of a pool, or every node for "".
func (k *Kube) Nodes(pool string) []corev1.Node {
	k.lab.t.Helper()
	var list corev1.NodeList
	k.lab.must(k.Client.List(k.lab.t.Context(), &list, inPool(pool)))
	return list.Items
}

func inPool(pool string) client.MatchingLabels {
	if pool == "" {
		return nil
	}
	return client.MatchingLabels{karpv1.NodePoolLabelKey: pool}
}

// Deploy makes a Deployment in the default namespace, with the label app=<name>, whose pods run on one pool whatever its taints.
// It does not wait for them: Settle does.
func (k *Kube) Deploy(name, pool string, replicas int32) {
	k.lab.t.Helper()
	labels := map[string]string{"app": name}
	var tolerations []corev1.Toleration
	for _, taint := range k.NodePool(pool).Spec.Template.Spec.Taints {
		tolerations = append(tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists})
	}
	k.lab.must(k.Client.Create(k.lab.t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					NodeSelector: inPool(pool),
					Tolerations:  tolerations,
					Containers:   []corev1.Container{{Name: name, Image: "example.com/" + name}},
				},
			},
		},
	}))
}
