package forecast

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// model is a snapshot with its objects joined, and with the pools that a change leaves. Simulations share it.
type model struct {
	*Snapshot
	driver cloud.Forecasts
	clock  clock.Clock

	pools map[string]*pool
	// nodes are sorted by name, and include the NodeClaims that have no Node yet.
	nodes []*node
	// pending holds the pods that wait for a node already.
	pending []*corev1.Pod
	// daemons holds the pod that each DaemonSet would put on a new node.
	daemons []*corev1.Pod
	storage storage
	catalog map[string]cloud.InstanceType

	// labelsInUse and resourcesInUse are those that any pod asks for.
	labelsInUse    sets.Set[string]
	resourcesInUse sets.Set[corev1.ResourceName]
	// classTypes spares classes that are alike from being resolved twice.
	classTypes map[string][]*cloudprovider.InstanceType
	facts      map[types.UID]podFacts
	// current reads the latest simulation.
	current reader
}

// node is a node that runs, is being launched, or would be launched.
type node struct {
	*corev1.Node
	claim *karpv1.NodeClaim
	group string
	pods  []*corev1.Pod
	// leaving says that it is being drained already, and joining that it cannot take pods yet.
	leaving, joining bool
	// launch is set on a node that a simulation made up.
	launch *launch
}

func (n *node) poolName() string { return n.Labels[karpv1.NodePoolLabelKey] }

// isNamed takes the name of a Node, of a NodeClaim or of an instance.
func (n *node) isNamed(names sets.Set[string]) bool {
	return names.Has(n.Name) || n.claim != nil && names.Has(n.claim.Name) || n.Spec.ProviderID != "" && names.Has(path.Base(n.Spec.ProviderID))
}

func (n *node) isWorker() bool {
	_, controlPlane := n.Labels["node-role.kubernetes.io/control-plane"]
	_, apiServer := n.Labels["node-role.kubernetes.io/api-server"]
	return !controlPlane && !apiServer
}

// karpenterContext gives Karpenter's packages the controller's settings, and keeps them from logging.
func karpenterContext(ctx context.Context, s *Snapshot) context.Context {
	gates, _ := options.ParseFeatureGates(s.Settings["feature-gates"]) // The controller does not start with gates that it cannot read.
	return options.ToContext(logr.NewContext(ctx, logr.Discard()), &options.Options{
		IgnoreDRARequests: true,
		FeatureGates:      options.FeatureGates{SpotToSpotConsolidation: gates.SpotToSpotConsolidation},
		PreferencePolicy:  cmp.Or(options.PreferencePolicy(s.Settings["preference-policy"]), options.PreferencePolicyRespect),
		MinValuesPolicy:   cmp.Or(options.MinValuesPolicy(s.Settings["min-values-policy"]), options.MinValuesPolicyStrict),
	})
}

type fixedClock struct {
	clock.RealClock
	now time.Time
}

func (c fixedClock) Now() time.Time                  { return c.now }
func (c fixedClock) Since(t time.Time) time.Duration { return c.now.Sub(t) }

func newModel(s *Snapshot, driver cloud.Forecasts, change Change) (*model, error) {
	m := &model{
		Snapshot: s, driver: driver, clock: fixedClock{now: s.Time}, storage: newStorage(s), catalog: map[string]cloud.InstanceType{},
		labelsInUse:    sets.New(corev1.LabelArchStable),
		resourcesInUse: sets.New(corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods),
		classTypes:     map[string][]*cloudprovider.InstanceType{},
		facts:          map[types.UID]podFacts{},
	}
	if s.Catalog != nil {
		for _, t := range s.Catalog.Types {
			m.catalog[t.Name] = t
		}
	}
	m.joinNodes()
	m.joinPods()
	m.findDaemons()
	return m, m.setPools(change)
}

func (m *model) joinNodes() {
	groups := map[string]string{}
	for _, pool := range m.NodePools {
		groups[pool.Name] = published.OwnerOf(pool)
	}
	byProviderID := map[string]*node{}
	for _, object := range m.Nodes {
		n := &node{Node: object}
		m.nodes, byProviderID[object.Spec.ProviderID] = append(m.nodes, n), n
	}
	delete(byProviderID, "")
	for _, claim := range m.NodeClaims {
		n := byProviderID[claim.Status.ProviderID]
		if n == nil {
			n = &node{Node: &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: claim.Name, Labels: claim.Labels, CreationTimestamp: claim.CreationTimestamp},
				Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID},
			}}
			m.nodes = append(m.nodes, n)
		}
		if n.claim, n.joining = claim, n.Labels[karpv1.NodeInitializedLabelKey] != "true"; n.joining {
			// The node is not yet what its claim promises.
			n.Node = n.DeepCopy()
			n.Labels = lo.Assign(n.Labels, claim.Labels)
			n.Spec.Taints, n.Status.Capacity, n.Status.Allocatable = claim.Spec.Taints, claim.Status.Capacity, claim.Status.Allocatable
		}
	}
	for _, n := range m.nodes {
		n.group = cmp.Or(groups[n.poolName()], m.OrdinaryNodes[n.Name], n.Labels[kops.NodeLabelInstanceGroup], n.poolName(), n.Labels[draft.ProvisionerLabel])
		n.leaving = n.DeletionTimestamp != nil || n.claim != nil && n.claim.DeletionTimestamp != nil ||
			slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&karpv1.DisruptedNoScheduleTaint) })
	}
	slices.SortFunc(m.nodes, func(a, b *node) int { return strings.Compare(a.Name, b.Name) })
}

func (m *model) joinPods() {
	byName := lo.KeyBy(m.nodes, (*node).GetName)
	for _, pod := range m.Pods {
		m.noteNeeds(pod)
		if n := byName[pod.Spec.NodeName]; n != nil {
			n.pods = append(n.pods, pod)
		} else if podutils.IsProvisionable(pod) && podutils.IsActive(pod) {
			m.pending = append(m.pending, pod)
		}
	}
}

func (m *model) noteNeeds(pod *corev1.Pod) {
	m.labelsInUse.Insert(labelKeys(pod)...)
	for _, need := range m.diskNeeds(pod) {
		m.labelsInUse.Insert(need.Key)
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for name := range containers[i].Resources.Requests {
				m.resourcesInUse.Insert(name)
			}
		}
	}
}

// findDaemons takes the requests and tolerations from a DaemonSet's newest pod, which admission may have added to.
func (m *model) findDaemons() {
	newest := map[types.UID]*corev1.Pod{}
	for _, pod := range m.Pods {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
			if other := newest[owner.UID]; other == nil || other.CreationTimestamp.Before(&pod.CreationTimestamp) {
				newest[owner.UID] = pod
			}
		}
	}
	for _, set := range m.DaemonSets {
		template := set.Spec.Template
		pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
			Namespace: set.Namespace, Name: set.Name, UID: set.UID, Labels: template.Labels,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: set.Name, UID: set.UID, Controller: new(true)}},
		}}
		if running := newest[set.UID]; running != nil {
			pod.Spec = running.Spec
			pod.Spec.NodeName, pod.Spec.Affinity = "", template.Spec.Affinity
		}
		// Karpenter would leave a pod with resource claims out of the sum.
		pod = withoutResourceClaims(pod)
		m.noteNeeds(pod)
		m.daemons = append(m.daemons, pod)
	}
}

// staticPods returns the most that static pods, such as kube-proxy, request on a worker of the group, or else of any.
func (m *model) staticPods(group string) corev1.ResourceList {
	var own, all []corev1.ResourceList
	for _, n := range m.nodes {
		if static := predicates.Filter(n.pods, podutils.IsOwnedByNode); len(static) > 0 && n.isWorker() {
			if all = append(all, resources.RequestsForPods(static...)); n.group == group {
				own = append(own, all[len(all)-1])
			}
		}
	}
	if own != nil {
		all = own
	}
	return resources.MaxResources(all...)
}

// price is what a node costs an hour, if that is known. A reservation is paid for as on-demand.
func (m *model) price(instanceType, capacityType, zone string) (float64, bool) {
	price := m.catalog[instanceType].OnDemand
	if capacityType == karpv1.CapacityTypeSpot {
		price = m.catalog[instanceType].Spot[zone]
	}
	return price, price > 0
}

func (m *model) priceOf(n *node) (float64, bool) {
	return m.price(n.Labels[corev1.LabelInstanceTypeStable], n.capacityType(), n.Labels[corev1.LabelTopologyZone])
}

func (n *node) capacityType() string {
	if n.Labels["node-role.kubernetes.io/spot-worker"] == "true" {
		return karpv1.CapacityTypeSpot
	}
	return cmp.Or(n.Labels[karpv1.CapacityTypeLabelKey], karpv1.CapacityTypeOnDemand)
}

func sortedValues[V any](m map[string]V) []V {
	var values []V
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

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
