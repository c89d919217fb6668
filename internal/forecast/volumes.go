package forecast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelper "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// storage is a snapshot's volumes by name.
type storage struct {
	claims  map[types.NamespacedName]*corev1.PersistentVolumeClaim
	volumes map[string]*corev1.PersistentVolume
	classes map[string]*storagev1.StorageClass
	// unclaimed holds the volumes that no claim is bound to.
	unclaimed []*corev1.PersistentVolume
	// limits holds how many volumes of each driver a node can attach, by its name. leastLimits holds the fewest by instance type, and under "" for any type.
	limits, leastLimits map[string]map[string]int
	// resolved holds the claims that pods use.
	resolved map[types.NamespacedName]*podVolume
}

func newStorage(s *Snapshot) storage {
	st := storage{
		claims:  lo.KeyBy(s.VolumeClaims, func(c *corev1.PersistentVolumeClaim) types.NamespacedName { return client.ObjectKeyFromObject(c) }),
		volumes: lo.KeyBy(s.Volumes, (*corev1.PersistentVolume).GetName), classes: lo.KeyBy(s.StorageClasses, (*storagev1.StorageClass).GetName),
		limits: map[string]map[string]int{}, leastLimits: map[string]map[string]int{}, resolved: map[types.NamespacedName]*podVolume{},
	}
	bound := lo.KeyBy(s.VolumeClaims, func(c *corev1.PersistentVolumeClaim) string { return c.Spec.VolumeName })
	st.unclaimed = predicates.Filter(s.Volumes, func(pv *corev1.PersistentVolume) bool { return bound[pv.Name] == nil })
	for _, node := range s.CSINodes {
		st.limits[node.Name] = lo.FilterSliceToMap(node.Spec.Drivers, func(d storagev1.CSINodeDriver) (string, int, bool) {
			count := fi.ValueOf(d.Allocatable).Count
			return d.Name, int(fi.ValueOf(count)), count != nil
		})
	}
	for _, node := range s.Nodes {
		for driver, limit := range st.limits[node.Name] {
			for _, instanceType := range []string{"", node.Labels[corev1.LabelInstanceTypeStable]} {
				least := shared(st.leastLimits, instanceType, func() map[string]int { return map[string]int{} })
				least[driver] = min(limit, lo.ValueOr(least, driver, limit))
			}
		}
	}
	return st
}

// limitsOf returns what a node can attach. The providers state no limit, so that of a new node is learnt from the running ones.
func (st storage) limitsOf(n *node) map[string]int {
	if n.launch == nil && !n.joining {
		return st.limits[n.Name]
	}
	return lo.Assign(st.leastLimits[""], st.leastLimits[n.Labels[corev1.LabelInstanceTypeStable]])
}

// podVolume is a volume as a new pod would meet it. Pods that share a claim share one.
type podVolume struct {
	name, driver string
	// problem is what keeps any pod from using it, or unless certain, what keeps a forecast from judging.
	problem string
	certain bool
	// needs is what a node must meet to use the volume that the claim is bound to, or to have one provisioned.
	needs []volumeNeed
	// unbound says that the claim has no volume yet. It then takes one of offers, or else has one provisioned unless it is static.
	unbound, static bool
	offers          []volumeOffer
	// onePod says that its access mode is ReadWriteOncePod.
	onePod bool
	users  []*podInfo
}

// volumeNeed is met by a node that meets one of its terms.
type volumeNeed struct {
	*nodeTest
	terms []corev1.NodeSelectorTerm
}

func meets(n *placement, needs []volumeNeed) bool {
	return lo.EveryBy(needs, func(need volumeNeed) bool { return need.passes(n) })
}

// volumeOffer is a volume that an unbound claim could take.
type volumeOffer struct {
	*corev1.PersistentVolume
	needs []volumeNeed
}

// addVolumes resolves a pod's volumes.
func (m *model) addVolumes(pod *podInfo) {
	for _, source := range pod.Spec.Volumes {
		v := m.volumeOf(pod, source)
		pod.volumes, v.users = append(pod.volumes, v), append(v.users, pod)
		for _, need := range v.needs {
			m.labelsInUse.Insert(keysOf(need.terms)...)
		}
	}
}

// inTreeDriver returns the CSI driver that stands in for the in-tree plugin of a PersistentVolume or of a pod's volume, or "".
func inTreeDriver(pv *corev1.PersistentVolume, volume *corev1.Volume) string {
	translator := csitranslation.New()
	plugin, _ := translator.GetInTreePluginNameFromSpec(pv, volume)
	driver, _ := translator.GetCSINameFromInTreeName(plugin)
	return driver
}

func (m *model) volumeOf(pod *podInfo, source corev1.Volume) *podVolume {
	switch driver := inTreeDriver(nil, &source); {
	case driver != "":
		return &podVolume{name: source.Name, driver: driver}
	case m.Unread[PartVolumes] != "":
		return &podVolume{name: source.Name, problem: "the pod's volumes could not be read (" + m.Unread[PartVolumes] + ")"}
	case source.Ephemeral != nil:
		// The claim goes with its pod, and the next pod gets a new one.
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: ephemeral.VolumeClaimName(pod.Pod, &source)}}
		if template := source.Ephemeral.VolumeClaimTemplate; template != nil {
			claim.Spec = template.Spec
		} else if old := m.storage.claims[client.ObjectKeyFromObject(claim)]; old != nil {
			claim.Spec.StorageClassName = old.Spec.StorageClassName
		}
		return m.unboundVolume(claim)
	}
	key := types.NamespacedName{Namespace: pod.Namespace, Name: fi.ValueOf(source.PersistentVolumeClaim).ClaimName}
	return shared(m.storage.resolved, key, func() *podVolume {
		claim := m.storage.claims[key]
		switch {
		case claim == nil:
			// A running pod has its claim, whatever the snapshot says.
			return &podVolume{name: key.Name, problem: "the pod's volume claim " + key.Name + " was not found", certain: pod.Spec.NodeName == ""}
		case claim.DeletionTimestamp != nil:
			return &podVolume{name: key.Name, problem: "the pod's volume claim " + key.Name + " is being deleted", certain: true}
		}
		v := lo.Ternary(claim.Spec.VolumeName == "", m.unboundVolume, m.boundVolume)(claim)
		v.onePod = slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod)
		return v
	})
}

func (m *model) boundVolume(claim *corev1.PersistentVolumeClaim) *podVolume {
	pv := m.storage.volumes[claim.Spec.VolumeName]
	if pv == nil {
		return &podVolume{name: claim.Name, problem: "the volume of the pod's claim " + claim.Name + " was not found", certain: claim.Status.Phase == corev1.ClaimLost}
	}
	return &podVolume{name: claim.Name, driver: fi.ValueOf(pv.Spec.CSI).Driver, needs: append(m.needsOf(pv), m.diskNeeds(m.storage.classes[fi.ValueOf(claim.Spec.StorageClassName)])...)}
}

func (m *model) needsOf(pv *corev1.PersistentVolume) []volumeNeed {
	needs := m.need(fi.ValueOf(fi.ValueOf(pv.Spec.NodeAffinity).Required).NodeSelectorTerms...)
	// Volumes of the drivers that were built into Kubernetes have their zones as a label.
	if zones := cmp.Or(pv.Labels[corev1.LabelTopologyZone], pv.Labels[corev1.LabelFailureDomainBetaZone]); zones != "" {
		needs = append(needs, m.need(corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: strings.Split(zones, "__")},
		}})...)
	}
	return needs
}

func (m *model) need(terms ...corev1.NodeSelectorTerm) []volumeNeed {
	if len(terms) == 0 {
		return nil
	}
	return []volumeNeed{{m.selecting(nil, terms), terms}}
}

// diskNeeds returns what the cloud asks of a machine to attach a volume of that class. kube-scheduler does not know of that, and the pod would never start.
func (m *model) diskNeeds(class *storagev1.StorageClass) []volumeNeed {
	if class == nil {
		return nil
	}
	return lo.FlatMap(m.driver.DiskNeeds(class), func(r *scheduling.Requirement, _ int) []volumeNeed {
		return m.need(corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: r.Key, Operator: r.Operator(), Values: slices.Sorted(slices.Values(r.Values()))}}})
	})
}

const defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"

func (m *model) unboundVolume(claim *corev1.PersistentVolumeClaim) *podVolume {
	v := &podVolume{name: claim.Name, unbound: true}
	if claim.Spec.StorageClassName == nil {
		defaults := predicates.Filter(m.StorageClasses, func(c *storagev1.StorageClass) bool { return c.Annotations[defaultClassAnnotation] == "true" })
		if len(defaults) == 0 {
			v.problem = "the pod's volume claim " + claim.Name + " names no storage class, and no default one is known"
			return v
		}
		claim = claim.DeepCopy()
		claim.Spec.StorageClassName = &lo.MaxBy(defaults, func(a, b *storagev1.StorageClass) bool { return b.CreationTimestamp.Before(&a.CreationTimestamp) }).Name
	}
	for _, pv := range m.storage.unclaimed {
		if match, _ := storagehelper.FindMatchingVolume(claim, []*corev1.PersistentVolume{pv}, nil, nil, false, true); match != nil && storagehelper.CheckAccessModes(claim, pv) {
			v.offers = append(v.offers, volumeOffer{pv, m.needsOf(pv)})
		}
	}
	slices.SortStableFunc(v.offers, func(a, b volumeOffer) int { return a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()) })

	class := m.storage.classes[*claim.Spec.StorageClassName]
	v.static = class == nil || class.Provisioner == storagehelper.NotSupportedProvisioner
	switch {
	case v.static && len(v.offers) == 0:
		v.problem = fmt.Sprintf("no PersistentVolume is free for the pod's claim %s, and nothing provisions its storage class %q", claim.Name, *claim.Spec.StorageClassName)
		// Earlier releases left out of a snapshot whether a volume is free.
		v.certain = !slices.ContainsFunc(m.storage.unclaimed, func(pv *corev1.PersistentVolume) bool { return pv.Status.Phase == "" })
	case v.static:
	case claim.UID != "" && fi.ValueOf(class.VolumeBindingMode) == storagev1.VolumeBindingImmediate:
		v.problem = "the pod waits for a volume to be provisioned for its claim " + claim.Name
	default:
		v.driver, _ = csitranslation.New().GetCSINameFromInTreeName(class.Provisioner) // Most provisioners are CSI drivers themselves.
		v.driver = cmp.Or(v.driver, class.Provisioner)
		v.needs = append(m.diskNeeds(class), m.need(lo.Map(class.AllowedTopologies, func(t corev1.TopologySelectorTerm, _ int) corev1.NodeSelectorTerm {
			return corev1.NodeSelectorTerm{MatchExpressions: lo.Map(t.MatchLabelExpressions, func(e corev1.TopologySelectorLabelRequirement, _ int) corev1.NodeSelectorRequirement {
				return corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values}
			})}
		})...)...)
	}
	return v
}
