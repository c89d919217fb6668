package forecast

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/utils/clock"
	testingclock "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// model is a snapshot with its objects joined, and with the pools that a change leaves. Simulations share it.
type model struct {
	*Snapshot
	driver cloud.Forecasts
	clock  clock.Clock

	pools map[string]*pool
	// poolsByWeight has them in the order in which Karpenter tries them.
	poolsByWeight []*pool
	// nodes are sorted by name, and include the NodeClaims that have no Node yet. groups holds them by group.
	nodes  []*node
	groups map[string][]*node
	// pods holds all of those below, and those on the nodes.
	pods []*podInfo
	// pending holds the pods that wait for a node already, and buffered those that CapacityBuffers keep room for.
	pending, buffered []*podInfo
	// daemons holds the pod that each DaemonSet would put on a new node.
	daemons []*podInfo
	// added holds the pods that the caller has made up.
	added []*podInfo
	// repellers holds the pods with an anti-affinity, until the first simulation has read their rules.
	repellers     []*podInfo
	leastPriority int32
	storage       storage
	catalog       map[string]cloud.InstanceType

	// labelsInUse and resources are those that any pod asks for.
	labelsInUse sets.Set[string]
	resources   []corev1.ResourceName
	// work counts what the simulations have done, in attempts to place a pod. Unlike their time, it is the same on any machine.
	work int
	// nodeIDs counts the nodes, made-up ones too.
	nodeIDs int
	caches
}

// caches holds what is worked out once for all simulations.
type caches struct {
	index      index
	rulesByID  map[string]*rules
	nodeTests  map[string]*nodeTest
	termsByID  map[termID]*term
	lateTraits map[string]bool
	validated  map[*nodeTest]bool
	classTypes map[string][]*instanceType
	// typical holds, by group and instance type, what the running nodes have in common.
	typical map[[2]string]*node
	// staticChoices holds what the cloud might launch for each static pool.
	staticChoices map[*pool][]choice
	prototypes    map[prototypeID]*node
}

// node is a node that runs, is being launched, or would be launched.
type node struct {
	*corev1.Node
	claim *karpv1.NodeClaim
	group string
	pods  []*podInfo
	// leaving says that it is being drained already, and joining that it cannot take pods yet.
	leaving, joining bool
	// launch is set on a node that a simulation made up.
	launch *launch

	// The rest is filled in by enrol.
	id int
	// taints are those that keep pods off, with one for a node that is cordoned or not ready.
	taints       []corev1.Taint
	attachLimits map[string]int
	// likeness is equal for nodes that no pod tells apart by their labels and taints, but for the hostname.
	likeness string
}

// enrol readies a node for simulations. Its labels and taints stay as they are from then on.
func (m *model) enrol(n *node) *node {
	n.id, n.attachLimits = m.nodeIDs, m.storage.limitsOf(n)
	m.nodeIDs++
	n.taints = predicates.Filter(n.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
	if n.Spec.Unschedulable {
		n.taints = append(n.taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	if n.launch == nil && !n.joining && !live.NodeReady(n.Node) {
		n.taints = append(n.taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	}
	n.likeness = fmt.Sprint(lo.PickBy(n.Labels, func(key, _ string) bool { return key != corev1.LabelHostname && m.labelsInUse.Has(key) }), n.taints)
	return n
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
	return options.ToContext(logr.NewContext(ctx, logr.Discard()), &options.Options{
		IgnoreDRARequests: true,
		FeatureGates:      options.FeatureGates{SpotToSpotConsolidation: s.featureGates().SpotToSpotConsolidation},
		PreferencePolicy:  cmp.Or(options.PreferencePolicy(s.Settings["preference-policy"]), options.PreferencePolicyRespect),
		MinValuesPolicy:   cmp.Or(options.MinValuesPolicy(s.Settings["min-values-policy"]), options.MinValuesPolicyStrict),
	})
}

func (s *Snapshot) featureGates() options.FeatureGates {
	gates, _ := options.ParseFeatureGates(s.Settings["feature-gates"]) // The controller does not start with gates that it cannot read.
	return gates
}

// newModel takes pods that are not in the snapshot too.
func newModel(s *Snapshot, driver cloud.Forecasts, change Change, added ...*corev1.Pod) (*model, error) {
	m := &model{
		Snapshot: s, driver: driver, clock: testingclock.NewFakeClock(s.Time), storage: newStorage(s),
		labelsInUse: sets.New(corev1.LabelArchStable, corev1.LabelTopologyZone),
		resources:   []corev1.ResourceName{cpu: corev1.ResourceCPU, memory: corev1.ResourceMemory, podSlots: corev1.ResourcePods},
		caches: caches{
			rulesByID: map[string]*rules{}, nodeTests: map[string]*nodeTest{}, termsByID: map[termID]*term{},
			lateTraits: map[string]bool{}, validated: map[*nodeTest]bool{}, classTypes: map[string][]*instanceType{}, typical: map[[2]string]*node{},
			staticChoices: map[*pool][]choice{}, prototypes: map[prototypeID]*node{},
		},
	}
	m.catalog = lo.KeyBy(fi.ValueOf(s.Catalog).Types, func(t cloud.InstanceType) string { return t.Name })
	m.joinNodes()
	m.joinPods()
	m.findDaemons()
	newPod := func(pod *corev1.Pod, _ int) *podInfo { return m.newPod(pod) }
	buffered, err := bufferedAfter(s, change)
	if err != nil {
		return nil, err
	}
	m.buffered, m.added = lo.Map(buffered, newPod), lo.Map(added, newPod)
	for _, pod := range m.pods {
		m.addVolumes(pod)
		m.labelsInUse.Insert(labelKeys(pod.Pod)...)
		if _, terms := requiredTerms(pod.Pod); len(terms) > 0 {
			m.repellers = append(m.repellers, pod)
		}
		m.leastPriority = min(m.leastPriority, pod.priority)
	}
	m.index.all = m.pods
	for _, n := range m.nodes {
		m.enrol(n)
	}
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
			n.Labels[corev1.LabelHostname] = cmp.Or(n.Labels[corev1.LabelHostname], n.Name)
			m.aliasZone(n.Labels)
			n.Spec.Taints, n.Status.Capacity, n.Status.Allocatable = claim.Spec.Taints, claim.Status.Capacity, claim.Status.Allocatable
		}
	}
	for _, n := range m.nodes {
		n.group = cmp.Or(groups[n.poolName()], m.OrdinaryNodes[n.Name], n.Labels[kops.NodeLabelInstanceGroup], n.poolName(), n.Labels[draft.ProvisionerLabel])
		n.leaving = n.DeletionTimestamp != nil || n.claim != nil && n.claim.DeletionTimestamp != nil ||
			slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&karpv1.DisruptedNoScheduleTaint) })
	}
	slices.SortFunc(m.nodes, func(a, b *node) int { return strings.Compare(a.Name, b.Name) })
	m.groups = lo.GroupBy(m.nodes, func(n *node) string { return n.group })
}

// aliasZone adds the labels by which the storage drivers will name a new node's zone.
func (m *model) aliasZone(labels map[string]string) {
	for _, alias := range fi.ValueOf(m.Catalog).ZoneLabels {
		if zone, has := labels[corev1.LabelTopologyZone]; has {
			labels[alias] = zone
		}
	}
}

func (n *node) staticPods() []*corev1.Pod {
	return lo.FilterMap(n.pods, func(pod *podInfo, _ int) (*corev1.Pod, bool) {
		return pod.Pod, pod.perNode && podutils.IsOwnedByNode(pod.Pod)
	})
}

// joinPods leaves out the pods that are ending and will not be back.
func (m *model) joinPods() {
	byName := lo.KeyBy(m.nodes, (*node).GetName)
	for _, object := range m.Pods {
		if !podutils.IsActive(object) && !podutils.IsReschedulable(object) {
			continue
		}
		pod := m.newPod(object)
		if pod.home = byName[pod.Spec.NodeName]; pod.home != nil {
			pod.home.pods = append(pod.home.pods, pod)
		} else if podutils.FailedToSchedule(object) && !podutils.IsScheduled(object) && podutils.IsActive(object) && !pod.perNode {
			m.pending = append(m.pending, pod)
		}
	}
}

// findDaemons takes the requests and tolerations from a DaemonSet's newest pod, which admission may have added to.
func (m *model) findDaemons() {
	newest, groups := map[types.UID]*podInfo{}, map[types.UID][]string{}
	for _, pod := range predicates.Filter(m.pods, isPerNode) {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && !podutils.IsOwnedByNode(pod.Pod) {
			if other := newest[owner.UID]; other == nil || other.CreationTimestamp.Before(&pod.CreationTimestamp) {
				newest[owner.UID] = pod
			}
			if pod.home != nil && !slices.Contains(groups[owner.UID], pod.home.Labels[kops.NodeLabelInstanceGroup]) {
				groups[owner.UID] = append(groups[owner.UID], pod.home.Labels[kops.NodeLabelInstanceGroup])
			}
		}
	}
	add := func(owner metav1.OwnerReference, namespace string, template corev1.PodTemplateSpec) {
		template.Spec.NodeName = ""
		pod := m.newPod(&corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: owner.Name, UID: owner.UID, Labels: template.Labels, OwnerReferences: []metav1.OwnerReference{owner},
		}})
		pod.template, pod.perNode, pod.comesBack, m.daemons = true, true, false, append(m.daemons, pod)
	}
	for _, set := range m.DaemonSets {
		template := set.Spec.Template
		if running := newest[set.UID]; running != nil {
			template.Spec = running.Spec
			template.Spec.Affinity = set.Spec.Template.Spec.Affinity
		}
		add(*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")), set.Namespace, template)
	}
	// An operator's pods are taken to come to the new nodes of the groups that have them now.
	for _, pod := range sortedValues(newest) {
		if owner := metav1.GetControllerOfNoCopy(pod); !podutils.IsOwnedByDaemonSet(pod.Pod) && len(groups[owner.UID]) > 0 {
			spec := *pod.Spec.DeepCopy()
			spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms = []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: kops.NodeLabelInstanceGroup, Operator: corev1.NodeSelectorOpIn, Values: groups[owner.UID]}},
			}}
			add(*owner, pod.Namespace, corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: spec})
		}
	}
}

// staticPods returns the most that static pods, such as kube-proxy, request on a worker of the group, or else of any.
func (m *model) staticPods(group string) corev1.ResourceList {
	var own, all []corev1.ResourceList
	for _, n := range m.nodes {
		if static := n.staticPods(); len(static) > 0 && n.isWorker() {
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

func sortedValues[K cmp.Ordered, V any](m map[K]V) []V {
	return lo.Map(slices.Sorted(maps.Keys(m)), func(key K, _ int) V { return m[key] })
}
