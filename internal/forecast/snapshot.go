package forecast

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/kops"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

const (
	snapshotKind = "KopsKarpenterSnapshot"
	// snapshotVersion rises when a reader of the last one would misjudge the file.
	snapshotVersion = 1
)

// The parts that a snapshot can do without, as keys of Unread.
const (
	PartCatalog     = "instanceTypes"
	PartVolumes     = "volumes"
	PartBudgets     = "podDisruptionBudgets"
	PartNamespaces  = "namespaces"
	PartDeployments = "deployments"
	PartScheduler   = "schedulerConfiguration"
	PartBuffers     = "capacityBuffers"
	PartAdmission   = "classesAndLimitRanges"
)

// Header says what a file is.
type Header struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
}

// Snapshot is a cluster at one time. Its objects hold only the fields that scheduling reads.
type Snapshot struct {
	Header
	Cluster string               `json:"cluster"`
	Cloud   kops.CloudProviderID `json:"cloud"`
	Time    time.Time            `json:"time"`
	// Settings holds those of Karpenter's controller that bear on scheduling, by the names of their flags.
	Settings map[string]string `json:"settings,omitempty"`
	// ClusterAutoscaler says that ordinary groups may grow.
	ClusterAutoscaler bool `json:"clusterAutoscaler,omitempty"`
	// OrdinaryNodes holds the group of each node that the cloud launched. Where it does not, the node's label has to do.
	OrdinaryNodes map[string]string `json:"ordinaryNodes,omitempty"`
	// Profiles holds those of kube-scheduler's configuration, by scheduler name.
	Profiles map[string]Profile `json:"schedulerProfiles,omitempty"`
	// Unread says, for each part that is missing, why it could not be read.
	Unread map[string]string `json:"unread,omitempty"`

	NodeClasses    []*cloud.NodeClass              `json:"nodeClasses"`
	NodePools      []*karpv1.NodePool              `json:"nodePools"`
	NodeClaims     []*karpv1.NodeClaim             `json:"nodeClaims"`
	Nodes          []*corev1.Node                  `json:"nodes"`
	Pods           []*corev1.Pod                   `json:"pods"`
	DaemonSets     []*appsv1.DaemonSet             `json:"daemonSets"`
	Deployments    []*appsv1.Deployment            `json:"deployments,omitempty"`
	Budgets        []*policyv1.PodDisruptionBudget `json:"podDisruptionBudgets"`
	Namespaces     []*corev1.Namespace             `json:"namespaces"`
	VolumeClaims   []*corev1.PersistentVolumeClaim `json:"persistentVolumeClaims"`
	Volumes        []*corev1.PersistentVolume      `json:"persistentVolumes"`
	StorageClasses []*storagev1.StorageClass       `json:"storageClasses"`
	CSINodes       []*storagev1.CSINode            `json:"csiNodes"`
	Catalog        *cloud.InstanceCatalog          `json:"catalog,omitempty"`

	// BufferedPods are those that Karpenter keeps room for, each owned by its CapacityBuffer.
	BufferedPods []*corev1.Pod `json:"bufferedPods,omitempty"`
	// Services are there only if a profile has a default spread, which goes by them.
	Services []*corev1.Service `json:"services,omitempty"`
	// These are for the pods of a manifest. The classes are nil if they were not read.
	LimitRanges     []*corev1.LimitRange          `json:"limitRanges,omitempty"`
	RuntimeClasses  []*nodev1.RuntimeClass        `json:"runtimeClasses,omitzero"`
	PriorityClasses []*schedulingv1.PriorityClass `json:"priorityClasses,omitzero"`
}

// Write writes the snapshot as JSON.
func (s *Snapshot) Write(w io.Writer) error {
	s.Header = Header{Kind: snapshotKind, Version: snapshotVersion}
	return json.NewEncoder(w).Encode(s)
}

// ReadSnapshot reads what Write wrote.
func ReadSnapshot(r io.Reader) (*Snapshot, error) {
	const remedy = `Make one with "kops-karpenter snapshot"`
	tooLarge := fmt.Errorf("it is larger than the limit of %d MiB", maxSnapshotSize>>20)
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > maxSnapshotSize {
			return nil, tooLarge
		}
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSnapshotSize+1))
	if err != nil || len(data) > maxSnapshotSize {
		return nil, cmp.Or(err, tooLarge)
	}
	var header Header
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return nil, fmt.Errorf("it is damaged, or is not a snapshot (%w). %s", err, remedy)
	case header.Kind != snapshotKind || header.Version < 1:
		return nil, errors.New("it is not a snapshot. " + remedy)
	case header.Version > snapshotVersion:
		return nil, fmt.Errorf("it is a snapshot of version %d, and this kops-karpenter reads version %d. Use the newer release that wrote it", header.Version, snapshotVersion)
	}
	s := &Snapshot{}
	if err = json.Unmarshal(data, s); err == nil {
		err = s.check()
	}
	if err != nil {
		return nil, fmt.Errorf("the snapshot is damaged (%w). %s", err, remedy)
	}
	return s, nil
}

// check finds what no cluster could have given.
func (s *Snapshot) check() error {
	switch {
	case s.Cluster == "" || s.Cloud == "" || s.Time.IsZero():
		return errors.New("it lacks its cluster, cloud or time")
	case s.Nodes == nil || s.Pods == nil || s.NodePools == nil || s.NodeClaims == nil || s.DaemonSets == nil:
		return errors.New("it lacks its nodes, pods, NodePools, NodeClaims or DaemonSets")
	case s.Catalog == nil && s.Unread[PartCatalog] == "":
		return errors.New("it lacks its instance types")
	case slices.Contains(s.NodeClasses, nil) || slices.Contains(s.NodePools, nil) || slices.Contains(s.NodeClaims, nil) ||
		slices.Contains(s.Nodes, nil) || slices.Contains(s.Pods, nil) || slices.Contains(s.DaemonSets, nil) ||
		slices.Contains(s.Budgets, nil) || slices.Contains(s.Namespaces, nil) || slices.Contains(s.VolumeClaims, nil) ||
		slices.Contains(s.Volumes, nil) || slices.Contains(s.StorageClasses, nil) || slices.Contains(s.CSINodes, nil) ||
		slices.Contains(s.Deployments, nil) || slices.Contains(s.BufferedPods, nil) || slices.Contains(s.Services, nil) ||
		slices.Contains(s.LimitRanges, nil) || slices.Contains(s.RuntimeClasses, nil) || slices.Contains(s.PriorityClasses, nil):
		return errors.New("an object is null")
	}
	for _, pool := range s.NodePools {
		if pool.Spec.Template.Spec.NodeClassRef == nil {
			return fmt.Errorf("NodePool %s has no NodeClass", pool.Name)
		}
	}
	seen := map[types.UID]bool{"": true}
	for _, pod := range s.Pods {
		if seen[pod.UID] {
			return fmt.Errorf("pod %s/%s has no UID of its own", pod.Namespace, pod.Name)
		}
		seen[pod.UID] = true
	}
	return nil
}

// maxSnapshotSize leaves room for the largest cluster that Kubernetes supports.
const maxSnapshotSize = 512 << 20
