package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
)

// interruptionController deletes the NodeClaim of a node whose kubelet says that it is shutting down.
// Like the provider, it cannot tell a preemption from a reboot or a stop.
type interruptionController struct{ kube client.Client }

func (c *interruptionController) Register(_ context.Context, manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).Named("interruption").For(&corev1.Node{}).Complete(reconcile.AsReconciler(c.kube, c))
}

func (c *interruptionController) Reconcile(ctx context.Context, node *corev1.Node) (reconcile.Result, error) {
	if nodeutils.GetCondition(node, corev1.NodeReady).Message != "node is shutting down" {
		return reconcile.Result{}, nil
	}
	claims, err := nodeutils.GetNodeClaims(ctx, c.kube, node)
	for _, claim := range claims {
		err = errors.Join(err, client.IgnoreNotFound(c.kube.Delete(ctx, claim)))
	}
	return reconcile.Result{}, err
}
