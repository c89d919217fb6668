package controller

import (
	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// trim cuts an object down to what the operator reads before it is cached. Whole, 5,000 nodes and their claims
// would take several times the memory of everything else.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Node:
		return &corev1.Node{ObjectMeta: trimMeta(o, identityLabels...), Spec: corev1.NodeSpec{ProviderID: o.Spec.ProviderID}}, nil
	case *karpv1.NodeClaim:
		claim := &karpv1.NodeClaim{ObjectMeta: trimMeta(o, karpv1.NodePoolLabelKey), Status: karpv1.NodeClaimStatus{ProviderID: o.Status.ProviderID}}
		if api.ClaimIs(o, karpv1.ConditionTypeDrifted) {
			claim.Status.Conditions = []status.Condition{{Type: karpv1.ConditionTypeDrifted, Status: metav1.ConditionTrue}}
		}
		return claim, nil
	case *unstructured.Unstructured:
		delete(o.Object, "status")
		managers := o.GetManagedFields()
		for i := range managers {
			managers[i] = metav1.ManagedFieldsEntry{Manager: managers[i].Manager, Operation: managers[i].Operation}
		}
		o.SetManagedFields(managers)
	}
	return object, nil
}

func trimMeta(o metav1.Object, labelKeys ...string) metav1.ObjectMeta {
	labels := map[string]string{}
	for _, k := range labelKeys {
		if value, found := o.GetLabels()[k]; found {
			labels[k] = value
		}
	}
	return metav1.ObjectMeta{Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(), Labels: labels}
}
