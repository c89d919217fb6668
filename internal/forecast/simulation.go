package forecast

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	provisioner "sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// stance is how much a simulation counts on.
type stance int

const (
	// cautious counts on nothing that is in doubt, such as a node that has yet to join or a label that is a guess.
	cautious stance = iota
	// asItRuns counts on nodes that are joining, but like Karpenter not on a pool that is not ready.
	asItRuns
	// hopeful counts on all of these.
	hopeful
)

// simulation is a cluster from which nodes are taken, and in which pods are placed and nodes launched.
type simulation struct {
	*model
	stance
	// only limits placements and launches to one group.
	only string

	cluster *state.Cluster
	// provisioner only says which pods Karpenter refuses to look at.
	provisioner *provisioner.Provisioner
	present     map[string]*placement
	// byGroup caches nodesByGroup until a node comes or goes.
	byGroup map[string][]*placement
	// placed holds each pod with the name of its node, and labelled indexes them.
	placed   map[types.UID]*corev1.Pod
	labelled map[podLabel][]types.UID
	// origin holds the node that a change took each pod from.
	origin   map[types.UID]*node
	launched []*node
	// successors holds the node that replaces each, where one does whatever the pods need.
	successors map[*node]*node
	// rolled holds the nodes that a command drains, and not Karpenter.
	rolled sets.Set[*node]
}

// placement is a node in a simulation.
type placement struct {
	*node
	// seen is the node as the scheduler is to see it.
	seen  *corev1.Node
	bound []*corev1.Pod
	// likeness is equal for nodes whose labels and taints differ only in the hostname.
	likeness string
	// left caches free until a pod comes or goes.
	left corev1.ResourceList
	// changed says that a pod has come or gone.
	changed bool
}

func (p *placement) setPods(pods []*corev1.Pod) { p.bound, p.left, p.changed = pods, nil, true }

// free is what the node has left for pods.
func (p *placement) free() corev1.ResourceList {
	if p.left == nil {
		p.left = resources.Subtract(p.seen.Status.Allocatable, resources.RequestsForPods(p.bound...))
	}
	return p.left
}

// simulate starts from the nodes that stay. It returns the pods that wait for a node already, or soon will.
// It ends the model's last simulation, which can still say why a pod has no node, but place none.
func (m *model) simulate(ctx context.Context, stance stance) (*simulation, []*corev1.Pod, error) {
	s := &simulation{
		model: m, stance: stance, present: map[string]*placement{},
		placed: make(map[types.UID]*corev1.Pod, len(m.Pods)), labelled: map[podLabel][]types.UID{}, origin: map[types.UID]*node{}, successors: map[*node]*node{},
		rolled: sets.New[*node](),
	}
	unchanged := s.takeOverState()
	s.provisioner = provisioner.NewProvisioner(s.client(), noEvents{}, nil, nil, s.clock, nil, nil)
	waiting := slices.Clone(m.pending)
	for _, n := range m.nodes {
		if n.leaving {
			waiting = append(waiting, predicates.Filter(n.pods, comesBack)...)
		} else if p, known := unchanged[n]; known {
			p.bound = slices.Clone(p.bound)
			s.present[n.Name] = &p
			for _, pod := range p.bound {
				s.index(pod)
			}
		} else if err := s.add(ctx, n); err != nil {
			return nil, nil, err
		}
	}
	return s, waiting, nil
}

// takeOverState takes Karpenter's state from the model's last simulation, since it costs much to build. It keeps in it
// only the nodes that are as they were at the start, and returns those.
func (s *simulation) takeOverState() map[*node]placement {
	last := s.current.simulation
	if s.current.simulation = s; last == nil {
		s.cluster = state.NewCluster(s.clock, &s.current, nil)
		return nil
	}
	s.cluster, last.cluster = last.cluster, nil
	unchanged := map[*node]placement{}
	for name, p := range last.present {
		if p.launch == nil && !p.joining && !p.changed {
			unchanged[p.node] = *p
			continue
		}
		for _, pod := range p.bound {
			s.cluster.DeletePod(client.ObjectKeyFromObject(pod))
		}
		s.cluster.DeleteNode(name)
	}
	return unchanged
}

func (s *simulation) client() client.Client { return reader{simulation: s} }

// asScheduled returns a node as the scheduler is to see it. It has no NodeClaim there, for which Karpenter would overlook some taints.
func (s *simulation) asScheduled(n *node) *corev1.Node {
	seen := *n.Node
	seen.Spec.ProviderID = n.Name
	seen.Labels = lo.Assign(map[string]string{corev1.LabelHostname: n.Name}, n.Labels)
	if n.poolName() != "" {
		seen.Labels[karpv1.NodeRegisteredLabelKey], seen.Labels[karpv1.NodeInitializedLabelKey] = "true", "true"
	}
	// kube-scheduler uses such a node before Karpenter is asked for another.
	seen.Spec.Taints = predicates.Filter(n.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
	taint := func(key string) {
		seen.Spec.Taints = append(seen.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	if n.Spec.Unschedulable {
		taint(corev1.TaintNodeUnschedulable)
	}
	if n.launch == nil && !n.joining && !live.NodeReady(n.Node) {
		taint(corev1.TaintNodeNotReady)
		seen.Status.Allocatable = nil
	}
	if s.stance == cautious && n.joining {
		seen.Status.Allocatable = nil
	}
	if s.stance == cautious && n.launch != nil {
		maps.DeleteFunc(seen.Labels, func(key, _ string) bool { return n.launch.guessed[key] != "" })
		seen.Status.Allocatable = n.launch.leastAllocatable
	}
	return &seen
}

func (s *simulation) add(ctx context.Context, n *node) error {
	p := &placement{node: n, seen: s.asScheduled(n), bound: slices.Clone(n.pods)}
	p.likeness = fmt.Sprint(lo.Assign(p.seen.Labels, map[string]string{corev1.LabelHostname: ""}), p.seen.Spec.Taints)
	s.present[n.Name], s.byGroup = p, nil
	if n.launch != nil || n.joining {
		p.bound = slices.DeleteFunc(p.bound, podutils.IsOwnedByDaemonSet)
		for _, daemon := range s.daemonsOn(n.Node) {
			pod := *daemon
			pod.Name, pod.UID, pod.Spec.NodeName = daemon.Name+"-"+n.Name, daemon.UID+types.UID(n.Name), n.Name
			p.bound = append(p.bound, &pod)
		}
	}
	if err := s.cluster.UpdateNode(ctx, p.seen); err != nil {
		return fmt.Errorf("reading node %s: %w", n.Name, err)
	}
	for _, pod := range p.bound {
		// Only UpdatePod records a pod's anti-affinity.
		if s.index(pod); podutils.HasRequiredPodAntiAffinity(pod) {
			if err := s.cluster.UpdatePod(ctx, pod); err != nil {
				return fmt.Errorf("reading pod %s/%s: %w", pod.Namespace, pod.Name, err)
			}
		}
	}
	return nil
}

func (m *model) daemonsOn(node *corev1.Node) []*corev1.Pod {
	return predicates.Filter(m.daemons, func(pod *corev1.Pod) bool { return accepts(pod)(node) })
}

// drain takes a node away, and returns the pods that come back.
func (s *simulation) drain(n *node) []*corev1.Pod {
	p := s.present[n.Name]
	pods := slices.Clone(p.bound)
	for _, pod := range pods {
		s.unbind(pod)
	}
	s.cluster.DeleteNode(n.Name)
	delete(s.present, n.Name)
	s.byGroup = nil
	for _, pod := range predicates.Filter(n.pods, comesBack) {
		s.origin[pod.UID] = n
	}
	return predicates.Filter(pods, comesBack)
}

func (s *simulation) unbind(pod *corev1.Pod) {
	if bound := s.placed[pod.UID]; bound != nil {
		p := s.present[bound.Spec.NodeName]
		p.setPods(slices.DeleteFunc(p.bound, func(other *corev1.Pod) bool { return other == bound }))
		s.cluster.DeletePod(client.ObjectKeyFromObject(pod))
		s.placed[pod.UID] = nil
	}
}

func (s *simulation) bind(ctx context.Context, pod *corev1.Pod, nodeName string) error {
	bound := *pod
	bound.Spec.NodeName = nodeName
	p := s.present[nodeName]
	p.setPods(append(p.bound, &bound))
	s.index(&bound)
	return s.cluster.UpdatePod(ctx, &bound)
}

// nodesByGroup sorts each group's nodes by name.
func (s *simulation) nodesByGroup() map[string][]*placement {
	if s.byGroup == nil {
		s.byGroup = lo.GroupBy(sortedValues(s.present), func(n *placement) string { return n.group })
	}
	return s.byGroup
}

// groups returns the names of the groups that have a pool or a node, those of the control plane last.
func (s *simulation) groups() []string {
	workers, others := sets.New[string](), sets.New[string]()
	for _, p := range s.pools {
		workers.Insert(p.group)
	}
	for group, nodes := range s.nodesByGroup() {
		if others.Insert(group); slices.ContainsFunc(nodes, func(n *placement) bool { return n.isWorker() }) {
			workers.Insert(group)
		}
	}
	return slices.Concat(sets.List(workers.Delete("")), sets.List(others.Difference(workers).Delete("")))
}

// nodeOf returns nil for a pod that has no node.
func (s *simulation) nodeOf(pod *corev1.Pod) *placement {
	if bound := s.placed[pod.UID]; bound != nil {
		return s.present[bound.Spec.NodeName]
	}
	return nil
}

func (s *simulation) unplaced(pods []*corev1.Pod) []*corev1.Pod {
	return predicates.Filter(pods, func(pod *corev1.Pod) bool { return s.placed[pod.UID] == nil })
}

// volumeNeeds returns the sets of requirements of which a node must meet one for the pod's volumes.
func (s *simulation) volumeNeeds(ctx context.Context, pod *corev1.Pod) ([]scheduling.Requirements, error) {
	if len(pod.Spec.Volumes) == 0 {
		return nil, nil
	}
	topology := provisioning.NewVolumeTopology(s.client())
	if err := topology.ValidatePersistentVolumeClaims(ctx, pod); err != nil {
		return nil, err
	}
	needs, err := topology.GetRequirements(ctx, pod)
	if disks := s.diskNeeds(pod); len(disks) > 0 {
		needs = lo.Ternary(len(needs) == 0, []scheduling.Requirements{scheduling.NewRequirements()}, needs)
		for _, requirements := range needs {
			requirements.Add(disks...)
		}
	}
	if s.Catalog == nil {
		return needs, err
	}
	for _, requirements := range needs {
		for _, alias := range s.Catalog.ZoneLabels {
			if zone := requirements[alias]; zone != nil {
				delete(requirements, alias)
				requirements.Add(scheduling.NewRequirement(corev1.LabelTopologyZone, zone.Operator(), zone.Values()...))
			}
		}
	}
	return needs, err
}

// diskNeeds returns what the cloud asks of a machine to attach the pod's volumes. kube-scheduler does not know of that, and the pod would never start.
func (m *model) diskNeeds(pod *corev1.Pod) (needs []*scheduling.Requirement) {
	for _, volume := range pod.Spec.Volumes {
		var class *string
		if volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil {
			class = volume.Ephemeral.VolumeClaimTemplate.Spec.StorageClassName
		} else if volume.PersistentVolumeClaim != nil {
			class = fi.ValueOf(m.storage.claims[client.ObjectKey{Namespace: pod.Namespace, Name: volume.PersistentVolumeClaim.ClaimName}]).Spec.StorageClassName
		}
		if found := m.storage.classes[fi.ValueOf(class)]; found != nil {
			needs = append(needs, m.driver.DiskNeeds(found)...)
		}
	}
	return needs
}

// obstacle returns what keeps a pod from every node, or if certain is false, what keeps the forecast from judging it.
func (s *simulation) obstacle(ctx context.Context, pod *corev1.Pod) (reason string, certain bool) {
	_, err := s.volumeNeeds(ctx, pod)
	selectsNamespaces := slices.ContainsFunc(allRequiredTerms(pod), func(t corev1.PodAffinityTerm) bool { return t.NamespaceSelector != nil })
	switch {
	case podutils.HasDRARequirements(pod):
		return "the pod has dynamic resource claims, which a forecast does not judge", false
	case len(pod.Spec.Volumes) > 0 && s.Unread[PartVolumes] != "":
		return "the pod's volumes could not be read (" + s.Unread[PartVolumes] + ")", false
	case selectsNamespaces && s.Unread[PartNamespaces] != "":
		return "the namespaces that the pod's affinity selects could not be read (" + s.Unread[PartNamespaces] + ")", false
	case apierrors.IsNotFound(err):
		return "a volume claim of the pod, or its volume or storage class, was not found", podutils.IsProvisionable(pod)
	case err != nil:
		return "a volume of the pod cannot be used: " + err.Error(), true
	case pod.Spec.SchedulerName != "" && pod.Spec.SchedulerName != corev1.DefaultSchedulerName:
		return "the pod is placed by the scheduler " + pod.Spec.SchedulerName + ", whose rules are not known", false
	}
	return "", false
}

func (s *simulation) canLaunch(p *pool) bool { return !p.notReady || s.stance == hopeful }

// usage is what a pool's nodes count against its limits.
func (s *simulation) usage(p *pool) corev1.ResourceList {
	usage, nodes := corev1.ResourceList{}, int64(0)
	for _, n := range s.present {
		if n.poolName() == p.Name {
			usage, nodes = resources.MergeInto(usage, n.Status.Capacity), nodes+1
		}
	}
	usage[resources.Node] = *resource.NewQuantity(nodes, resource.DecimalSI)
	return usage
}

// hasHeadroom reports whether a pool's limits leave room for its smallest node.
func (s *simulation) hasHeadroom(p *pool) bool {
	usage := s.usage(p)
	return slices.ContainsFunc(p.types, func(t *instanceType) bool { return p.Spec.Limits.ExceededBy(resources.Merge(usage, t.Capacity)) == nil })
}

func load[T any](into, from *T) bool {
	if from != nil {
		*into = *from
	}
	return from != nil
}
