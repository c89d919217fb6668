package update

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/architectures"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// lookupInput is a spec, with the ways to ask about it.
type lookupInput struct {
	Driver         cloud.Driver
	Cloud          fi.Cloud
	VFS            *vfs.VFSContext
	Renderer       *render.Renderer
	Cluster        *kops.Cluster
	InstanceGroups []*kops.InstanceGroup
	// Selects tells which groups are part of the update.
	Selects func(*kops.InstanceGroup) bool
}

// lookups is what the cloud said.
type lookups struct {
	Facts provider.Facts
	// Groups are copies of all the input's, with what follows from the facts: a default image, and the label and taint of GPU nodes.
	Groups   []*kops.InstanceGroup
	Findings finding.List
}

type lookup struct {
	lookupInput
	lookups
	catalog provider.Catalog
	channel func() (*kops.Channel, error)
	// The questions that have been put to the cloud, by name.
	images questions[provider.Image]
	types  questions[provider.MachineType]
}

type questions[T any] map[string]func() (T, error)

// ask puts a question once, and does not wait for the answer.
func (q questions[T]) ask(ctx context.Context, name string, question func(context.Context, string) (T, error)) func() (T, error) {
	if q[name] == nil {
		q[name] = progress.Start(func() (T, error) { return question(ctx, name) })
	}
	return q[name]
}

// lookUp asks the cloud once for each name that the update's Karpenter groups use.
func lookUp(ctx context.Context, in lookupInput) (_ lookups, err error) {
	l := &lookup{
		lookupInput: in, images: questions[provider.Image]{}, types: questions[provider.MachineType]{},
		lookups: lookups{
			Facts: provider.Facts{Images: map[string]provider.Image{}, MachineTypes: map[string]provider.MachineType{}}, Groups: kopsgraph.DeepCopies(in.InstanceGroups),
		},
		channel: sync.OnceValues(func() (*kops.Channel, error) { return stock.ChannelForCluster(in.VFS, in.Cluster) }),
	}
	groups := predicates.Filter(api.KarpenterGroups(l.Groups), in.Selects)
	if len(groups) == 0 {
		return l.lookups, nil
	}
	if l.catalog, err = in.Driver.Catalog(ctx, in.Cloud, in.Cluster); err != nil {
		return l.lookups, err
	}
	offers := l.askOffers(ctx, groups)
	var references []cloud.References
	for _, ig := range groups {
		if err := l.gather(ctx, ig); err != nil {
			return l.lookups, err
		}
		l.markGPUs(ig)
		references = append(references, cloud.References{
			Group: ig, Images: in.Renderer.Images(ig), MachineTypes: in.Renderer.MachineTypes(ig), Report: l.Findings.For(api.KindInstanceGroup, ig.Name),
		})
	}
	if l.Facts.Offers, err = offers(); err != nil {
		l.Findings.For(api.KindCluster, l.Cluster.Name).Warning("", fmt.Sprintf("it was not checked whether the groups' types are on sale in their zones: %v", err),
			"Give this user the right to list them")
	}
	err = in.Driver.CheckReferences(ctx, in.Cloud, l.catalog, in.Cluster, references)
	return l.lookups, cmp.Or(err, ctx.Err())
}

// askOffers asks, once for all groups, what is on sale: the types that they list, or all if a group describes its types.
// Without an answer, pools are checked only against what the types' names tell.
func (l *lookup) askOffers(ctx context.Context, groups []*kops.InstanceGroup) func() (provider.Offers, error) {
	seller, sells := l.catalog.(provider.Seller)
	defaults, _ := settings.ForCluster(l.Cluster) // The renderer has reported what is wrong with the settings.
	all := slices.ContainsFunc(groups, func(ig *kops.InstanceGroup) bool {
		options, _ := defaults.ForGroup(ig)
		choosesByFigures := ig.Spec.MachineType == "" && fi.ValueOf(ig.Spec.RootVolume).Type != nil || options.Headroom != nil
		return fi.ValueOf(ig.Spec.MixedInstancesPolicy).InstanceRequirements != nil || options.PatchesRequirements() || choosesByFigures && l.Driver.Profile().NeedsAllOffers
	})
	names := sets.New[string]()
	for _, ig := range lo.Ternary(all, nil, groups) {
		names.Insert(lo.Keys(l.Renderer.MachineTypes(ig))...)
	}
	return progress.Start(func() (provider.Offers, error) {
		if !sells || !all && len(names) == 0 {
			return provider.Offers{}, nil
		}
		offers, err := seller.Offers(ctx, sets.List(names))
		return lo.Ternary(err != nil || len(offers) == 0, provider.Offers{}, provider.Offers{ByName: offers, All: all}), err
	})
}

// gather looks up a group's machine types and images, and gives it the default image if it names none.
func (l *lookup) gather(ctx context.Context, ig *kops.InstanceGroup) (err error) {
	report := l.Findings.For(api.KindInstanceGroup, ig.Name)
	types := l.Renderer.MachineTypes(ig)
	if ig.Spec.Image != "" && l.Driver.CheckImage(ig.Spec.Image) == nil {
		l.images.ask(ctx, ig.Spec.Image, l.catalog.Image)
	}
	for name := range types {
		l.types.ask(ctx, name, l.catalog.MachineType)
	}
	for name, field := range types {
		if answer, err := l.types[name](); err != nil {
			report.Error(field, fmt.Sprintf("the machine type %q cannot be used: %v", name, err), "")
		} else {
			l.Facts.MachineTypes[name] = answer
		}
	}
	if ig.Spec.Image == "" {
		if ig.Spec.Image, err = l.defaultImage(slices.Sorted(maps.Keys(types))); err != nil {
			report.Error("spec.image", "is unset, and "+err.Error(), "Name an image")
		}
	}
	for field, name := range l.Renderer.Images(ig) {
		if l.Driver.CheckImage(name) != nil {
			continue
		}
		if answer, err := l.images.ask(ctx, name, l.catalog.Image)(); err != nil {
			report.Error(field, fmt.Sprintf("the image %q cannot be used: %v", name, err), "")
		} else {
			l.Facts.Images[name] = answer
		}
	}
	return ctx.Err()
}

// defaultImage takes the channel's image for amd64, unless every machine type is arm64.
func (l *lookup) defaultImage(types []string) (string, error) {
	architecture := architectures.ArchitectureAmd64
	if len(types) > 0 && !slices.ContainsFunc(types, func(name string) bool { return l.Facts.MachineTypes[name].Architecture != "arm64" }) {
		architecture = architectures.ArchitectureArm64
	}
	channel, err := l.channel()
	if err != nil {
		return "", fmt.Errorf("the channel that has the default cannot be read: %w", err)
	}
	version, err := util.ParseKubernetesVersion(l.Cluster.Spec.KubernetesVersion)
	if err != nil {
		return "", fmt.Errorf("the default depends on the Kubernetes version: %w", err)
	}
	image := channel.FindImage(l.Cluster.GetCloudProvider(), *version, architecture)
	if image == nil {
		return "", fmt.Errorf("the cluster's channel has no default for %s", architecture)
	}
	return image.Name, nil
}

// markGPUs gives a group kOps's GPU label and taint when every type that it may launch has a GPU. kOps looks at machineType alone.
func (l *lookup) markGPUs(ig *kops.InstanceGroup) {
	if !kopsgraph.NvidiaEnabled(l.Cluster.Spec.Containerd) && !kopsgraph.NvidiaEnabled(ig.Spec.Containerd) {
		return
	}
	types := slices.Collect(maps.Keys(l.Renderer.MachineTypes(ig)))
	if l.Renderer.Compatible(ig) {
		types = []string{ig.Spec.MachineType}
	}
	without := slices.DeleteFunc(slices.Clone(types), func(name string) bool { return l.Facts.MachineTypes[name].GPU })
	if len(without) == len(types) {
		return
	}
	if len(without) > 0 {
		l.Findings.For(api.KindInstanceGroup, ig.Name).Note("spec.mixedInstancesPolicy.instances",
			"only some of the types have a GPU, so the nodes get neither the label kops.k8s.io/gpu nor its taint", "Give the GPU types a group of their own")
		return
	}
	kopsgraph.MarkGPU(ig)
}
