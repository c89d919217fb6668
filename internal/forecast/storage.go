package forecast

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// storage is a snapshot's volumes by name.
type storage struct {
	claims   map[types.NamespacedName]*corev1.PersistentVolumeClaim
	volumes  map[string]*corev1.PersistentVolume
	classes  map[string]*storagev1.StorageClass
	csiNodes map[string]*storagev1.CSINode
	// limits holds the fewest volumes of each driver that a node can attach: by instance type, and under "" for any type.
	limits map[string]map[string]int
}

func newStorage(s *Snapshot) storage {
	st := storage{
		claims: map[types.NamespacedName]*corev1.PersistentVolumeClaim{}, volumes: map[string]*corev1.PersistentVolume{},
		classes: map[string]*storagev1.StorageClass{}, csiNodes: map[string]*storagev1.CSINode{}, limits: map[string]map[string]int{},
	}
	for _, volume := range s.Volumes {
		st.volumes[volume.Name] = volume
	}
	for _, class := range s.StorageClasses {
		st.classes[class.Name] = class
	}
	for _, claim := range s.VolumeClaims {
		// Karpenter goes on without a pod's claim, but gives up on the whole node without the claim's volume.
		if claim.Spec.VolumeName == "" || st.volumes[claim.Spec.VolumeName] != nil {
			st.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
		}
	}
	for _, node := range s.CSINodes {
		st.csiNodes[node.Name] = node
	}
	for _, node := range s.Nodes {
		if csi := st.csiNodes[node.Name]; csi != nil {
			st.noteLimits("", csi)
			st.noteLimits(node.Labels[corev1.LabelInstanceTypeStable], csi)
		}
	}
	return st
}

func (st storage) noteLimits(instanceType string, node *storagev1.CSINode) {
	for _, driver := range node.Spec.Drivers {
		if driver.Allocatable == nil || driver.Allocatable.Count == nil {
			continue
		}
		if st.limits[instanceType] == nil {
			st.limits[instanceType] = map[string]int{}
		}
		if least, known := st.limits[instanceType][driver.Name]; !known || int(*driver.Allocatable.Count) < least {
			st.limits[instanceType][driver.Name] = int(*driver.Allocatable.Count)
		}
	}
}

// attachLimits returns what a new node can attach. The providers state no limit, so it is learnt from the running nodes.
func (st storage) attachLimits(instanceType string) map[string]int {
	limits := maps.Clone(st.limits[""])
	maps.Copy(limits, st.limits[instanceType])
	return limits
}

// csiNode returns a node's CSINode, or for one that has none yet what it will be.
func (st storage) csiNode(n *node) *storagev1.CSINode {
	if n.launch == nil && !n.joining {
		return st.csiNodes[n.Name]
	}
	csi := &storagev1.CSINode{}
	for driver, limit := range st.attachLimits(n.Labels[corev1.LabelInstanceTypeStable]) {
		csi.Spec.Drivers = append(csi.Spec.Drivers, storagev1.CSINodeDriver{Name: driver, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(limit))}})
	}
	return csi
}
