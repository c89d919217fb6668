package store

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	kopsversion "k8s.io/kops"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/util/pkg/architectures"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// UpgradeOptions say what to upgrade to.
type UpgradeOptions struct {
	// ChannelLocation is where Channel was read from.
	ChannelLocation string
	Channel         *kops.Channel
	// KubernetesVersion, if set, overrides the channel's recommendation.
	KubernetesVersion string
	// Architecture looks up the architecture of a machine type.
	Architecture func(machineType string) (architectures.Architecture, error)
}

// UpgradeChange is one field that an upgrade sets.
type UpgradeChange struct {
	Item, Property, Old, New string
}

// Upgrade holds the changes, and changed copies of the objects that they touch.
type Upgrade struct {
	Changes  []UpgradeChange
	Cluster  *kops.Cluster
	Groups   []*kops.InstanceGroup
	Findings finding.List
}

// PlanUpgrade plans the upgrade of a cluster. It never proposes an older Kubernetes.
func PlanUpgrade(cluster *kops.Cluster, groups []*kops.InstanceGroup, options UpgradeOptions) (*Upgrade, error) {
	current, err := util.ParseKubernetesVersion(cluster.Spec.KubernetesVersion)
	if err != nil {
		return nil, fmt.Errorf("the cluster's spec.kubernetesVersion: %w", err)
	}
	target := recommended(options.Channel, *current)
	if options.KubernetesVersion != "" {
		if target, err = util.ParseKubernetesVersion(options.KubernetesVersion); err != nil {
			return nil, fmt.Errorf("--kubernetes-version: %w", err)
		}
	}

	p := &Upgrade{Cluster: cluster.DeepCopy()}
	p.set("Cluster", "Channel", &p.Cluster.Spec.Channel, options.ChannelLocation)
	switch report := p.Findings.For("Cluster", cluster.Name); {
	case target == nil:
		report.Warning("spec.kubernetesVersion", "the channel recommends no version for this cluster", "Choose one with --kubernetes-version")
		target = current
	case target.LT(*current):
		report.Warning("spec.kubernetesVersion", fmt.Sprintf("it stays, because %s is older", target), "")
		target = current
	case target.GT(*current):
		p.set("Cluster", "KubernetesVersion", &p.Cluster.Spec.KubernetesVersion, target.String())
	}

	for _, group := range groups {
		p.upgradeImage(group.DeepCopy(), *target, options)
	}
	p.noteKarpenterGroups(groups, target.NE(*current))
	return p, nil
}

func (p *Upgrade) set(item, property string, field *string, value string) (changed bool) {
	if changed = *field != value; changed {
		p.Changes = append(p.Changes, UpgradeChange{item, property, *field, value})
		*field = value
	}
	return changed
}

// recommended returns the channel's choice for the next minor version if this kOps can run it, and else for the current one.
func recommended(channel *kops.Channel, current semver.Version) *semver.Version {
	lookUp := func(version semver.Version) *semver.Version {
		spec := kops.FindKubernetesVersionSpec(channel.Spec.KubernetesVersions, version)
		if spec == nil {
			return nil
		}
		parsed, err := util.ParseKubernetesVersion(spec.RecommendedVersion)
		if err != nil {
			return nil
		}
		return parsed
	}
	patch := lookUp(current)
	if patch == nil {
		return nil
	}
	if next := (semver.Version{Major: patch.Major, Minor: patch.Minor + 1}); next.LTE(semver.MustParse(kopsversion.Version)) {
		return cmp.Or(lookUp(next), patch)
	}
	return patch
}

func (p *Upgrade) upgradeImage(group *kops.InstanceGroup, version semver.Version, options UpgradeOptions) {
	report := p.Findings.For("InstanceGroup", group.Name)
	if group.Spec.Image != "" && !options.Channel.HasUpstreamImagePrefix(group.Spec.Image) {
		report.Note("spec.image", "it stays, because it is not from a channel", "")
		return
	}
	architecture, err := architectureOf(group, options)
	if err != nil {
		report.Warning("spec.image", fmt.Sprintf("it stays, because the group's architecture is unknown: %v", err), "")
		return
	}
	image := options.Channel.FindImage(p.Cluster.GetCloudProvider(), version, architecture)
	if image == nil {
		report.Warning("spec.image", fmt.Sprintf("it stays, because the channel has no %s image for Kubernetes %s", architecture, version), "")
		return
	}
	if p.set("InstanceGroup/"+group.Name, "Image", &group.Spec.Image, image.Name) {
		p.Groups = append(p.Groups, group)
	}
}

// architectureOf believes the image's name first. kOps asks the machine type, and takes amd64 where there is none,
// as in most Karpenter groups, and on most clouds.
func architectureOf(group *kops.InstanceGroup, options UpgradeOptions) (architectures.Architecture, error) {
	for _, architecture := range []architectures.Architecture{architectures.ArchitectureArm64, architectures.ArchitectureAmd64} {
		if strings.Contains(group.Spec.Image, string(architecture)) {
			return architecture, nil
		}
	}
	machineType, _, _ := strings.Cut(group.Spec.MachineType, ",")
	if policy := group.Spec.MixedInstancesPolicy; machineType == "" && policy != nil && len(policy.Instances) > 0 {
		machineType = policy.Instances[0]
	}
	return options.Architecture(machineType)
}

// noteKarpenterGroups says what an upgrade means for groups whose nodes do not wait for a rolling update.
func (p *Upgrade) noteKarpenterGroups(groups []*kops.InstanceGroup, newKubernetes bool) {
	// Check reports bad settings before anything is stored.
	defaults, _ := settings.ForCluster(p.Cluster)
	for _, group := range groups {
		newImage := slices.ContainsFunc(p.Groups, func(g *kops.InstanceGroup) bool { return g.Name == group.Name })
		if !api.IsKarpenter(group) || (!newImage && !newKubernetes) {
			continue
		}
		report := p.Findings.For("InstanceGroup", group.Name)
		own, _ := defaults.ForGroup(group)
		if own.Rollout != settings.RolloutManual {
			report.Note("", "Karpenter replaces the group's nodes once the upgrade is applied", `"reconcile cluster" shows the plan, and upgrades the control plane first`)
		}
		for _, architecture := range slices.Sorted(maps.Keys(own.Images)) {
			report.Note(settings.Field(api.SettingsAnnotation, "images."+architecture), "an upgrade leaves this image as it is", "Set a newer one yourself")
		}
	}
}
