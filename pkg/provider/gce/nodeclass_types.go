package gce

// NodeClassSpec is the spec of a GCENodeClass, karpenter.k8s.gcp/v1alpha1. The provider's own module cannot be imported.
type NodeClassSpec struct {
	ImageSelectorTerms       []ImageSelectorTerm     `json:"imageSelectorTerms"`
	ImageFamily              string                  `json:"imageFamily,omitempty"`
	StartupScript            string                  `json:"startupScript,omitempty"`
	ServiceAccount           string                  `json:"serviceAccount,omitempty"`
	Disks                    []Disk                  `json:"disks,omitempty"`
	KubeletConfiguration     *KubeletConfiguration   `json:"kubeletConfiguration,omitempty"`
	Labels                   map[string]string       `json:"labels,omitempty"`
	Metadata                 map[string]string       `json:"metadata,omitempty"`
	NetworkTags              []string                `json:"networkTags,omitempty"`
	NetworkConfig            *NetworkConfig          `json:"networkConfig,omitempty"`
	SubnetRangeName          string                  `json:"subnetRangeName,omitempty"`
	ShieldedInstanceConfig   *ShieldedInstanceConfig `json:"shieldedInstanceConfig,omitempty"`
	ConfidentialInstanceType string                  `json:"confidentialInstanceType,omitempty"`
	AutoGPUTaint             bool                    `json:"autoGPUTaint,omitempty"`
	GPUDriverVersion         string                  `json:"gpuDriverVersion,omitempty"`
}

// ImageSelectorTerm selects an image. Self-hosted mode takes only ID, as projects/<project>/global/images/<name>.
type ImageSelectorTerm struct {
	ID      string `json:"id,omitempty"`
	Alias   string `json:"alias,omitempty"`
	Family  string `json:"family,omitempty"`
	Channel string `json:"channel,omitempty"`
	Version string `json:"version,omitempty"`
}

// Disk is a disk that is created and deleted with the VM.
type Disk struct {
	// Boot and Category are always written, because the CRD's rules read them without testing for them.
	Boot                  bool   `json:"boot"`
	Category              string `json:"category"`
	SizeGiB               int32  `json:"sizeGiB,omitempty"`
	ProvisionedIOPS       int64  `json:"provisionedIOPS,omitempty"`
	ProvisionedThroughput int64  `json:"provisionedThroughput,omitempty"`
	KMSKeyName            string `json:"kmsKeyName,omitempty"`
	KMSKeyServiceAccount  string `json:"kmsKeyServiceAccount,omitempty"`
	SecondaryBootImage    string `json:"secondaryBootImage,omitempty"`
	SecondaryBootMode     string `json:"secondaryBootMode,omitempty"`
}

// KubeletConfiguration feeds Karpenter's scheduler, and never reaches the node.
type KubeletConfiguration struct {
	MaxPods                     *int32            `json:"maxPods,omitempty"`
	PodsPerCore                 *int32            `json:"podsPerCore,omitempty"`
	KubeReserved                map[string]string `json:"kubeReserved,omitempty"`
	SystemReserved              map[string]string `json:"systemReserved,omitempty"`
	EvictionHard                map[string]string `json:"evictionHard,omitempty"`
	EvictionSoft                map[string]string `json:"evictionSoft,omitempty"`
	EvictionSoftGracePeriod     map[string]string `json:"evictionSoftGracePeriod,omitempty"`
	EvictionMaxPodGracePeriod   *int32            `json:"evictionMaxPodGracePeriod,omitempty"`
	ClusterDNS                  []string          `json:"clusterDNS,omitempty"`
	CPUCFSQuota                 *bool             `json:"cpuCFSQuota,omitempty"`
	ImageGCHighThresholdPercent *int32            `json:"imageGCHighThresholdPercent,omitempty"`
	ImageGCLowThresholdPercent  *int32            `json:"imageGCLowThresholdPercent,omitempty"`
}

// NetworkConfig places the VM's network interfaces.
type NetworkConfig struct {
	Subnetwork string `json:"subnetwork,omitempty"`
	// EnablePrivateNodes counts as true when it is unset.
	EnablePrivateNodes          *bool              `json:"enablePrivateNodes,omitempty"`
	AdditionalNetworkInterfaces []NetworkInterface `json:"additionalNetworkInterfaces,omitempty"`
}

// NetworkInterface is a further interface of the VM.
type NetworkInterface struct {
	Subnetwork string `json:"subnetwork"`
	Network    string `json:"network,omitempty"`
}

// ShieldedInstanceConfig sets the Shielded VM options. Those left unset keep GCE's defaults.
type ShieldedInstanceConfig struct {
	EnableSecureBoot          *bool `json:"enableSecureBoot,omitempty"`
	EnableVtpm                *bool `json:"enableVtpm,omitempty"`
	EnableIntegrityMonitoring *bool `json:"enableIntegrityMonitoring,omitempty"`
}
