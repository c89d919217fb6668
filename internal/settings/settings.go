// Package settings reads the three annotations that hold what kOps's schema has no field for, and applies their patches.
// On a Cluster they are defaults for every group, and a group's own apply after them.
package settings

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Rollout says who replaces a group's drifted nodes.
type Rollout string

const (
	// RolloutCanary has the update try every workload on a new node, and go back if one fails, before Karpenter replaces the rest. It is the default.
	RolloutCanary Rollout = "canary"
	// RolloutDrift lets Karpenter replace them at once.
	RolloutDrift Rollout = "drift"
	// RolloutManual makes them wait for a rolling update.
	RolloutManual Rollout = "manual"
)

// Scaling says what a positive minSize means.
type Scaling string

const (
	// ScalingFixed keeps exactly minSize nodes. It is the default.
	ScalingFixed Scaling = "fixed"
	// ScalingFloor keeps minSize static nodes, and adds a burst pool that grows to maxSize.
	ScalingFloor Scaling = "floor"
)

// Spread says where a group's static nodes are.
type Spread string

const (
	// SpreadAny leaves the zones to Karpenter, in one pool.
	SpreadAny Spread = "any"
	// SpreadZones gives each zone a pool, with sizes at most 1 apart. It is the default, except under a Compatibility.
	SpreadZones Spread = "zones"
)

// CompatibilityKops137 renders what stock kOps 1.37 did wherever a difference would replace nodes.
const CompatibilityKops137 = "kops-1.37"

// Group holds the settings and patches of one InstanceGroup.
type Group struct {
	Rollout Rollout
	Scaling Scaling
	Spread  Spread
	// Images holds an image for each further architecture.
	Images map[string]string
	// FollowImage leaves a moving image name for Karpenter to resolve.
	FollowImage bool
	// Compatibility is empty or CompatibilityKops137.
	Compatibility string
	// Headroom is nil for a group that keeps none.
	Headroom *Headroom
	// Accept lists the fields whose warnings and notes the user has read.
	Accept []string

	poolPatches, classPatches []patch
	setBy                     map[string]string
	written                   *kops.InstanceGroup
	maxSize                   *int32
	onDemandBase              bool
}

// Cluster holds a Cluster's own settings, and its defaults for groups.
type Cluster struct {
	Controller Controller
	Operator   Operator
	Accept     []string

	defaults Group
}

// Operator configures this project's in-cluster controller.
type Operator struct {
	Image string
}

// ForCluster reads a Cluster's annotations. Whatever has an error keeps its default.
func ForCluster(cluster *kops.Cluster) (Cluster, finding.List) {
	var c Cluster
	var d decoder
	c.defaults.read(&d, api.KindCluster+"/"+cluster.Name, cluster.Annotations, readers{
		"controller": func(at place, value any) { c.Controller.read(&d, at, value) },
		"operator": func(at place, value any) {
			d.fields(at, value, readers{"image": func(at place, value any) { c.Operator.Image = d.text(at, value) }})
		},
	})
	c.Accept = c.defaults.Accept
	return c, d.findings
}

// ForGroup reads a group's annotations over the Cluster's defaults. It does not repeat the findings of ForCluster.
func (c Cluster) ForGroup(group *kops.InstanceGroup) (Group, finding.List) {
	g := c.defaults
	g.Images, g.setBy = maps.Clone(g.Images), maps.Clone(g.setBy)
	g.Accept, g.poolPatches, g.classPatches = slices.Clone(g.Accept), slices.Clone(g.poolPatches), slices.Clone(g.classPatches)
	g.written, g.maxSize = group.DeepCopy(), group.Spec.MaxSize
	if policy := group.Spec.MixedInstancesPolicy; policy != nil && policy.OnDemandBase != nil {
		g.onDemandBase = *policy.OnDemandBase > 0
	}

	var d decoder
	clusterOnly := func(at place, _ any) {
		d.fail(at, "this setting is for the whole cluster", "Move it to the same annotation on the Cluster")
	}
	g.read(&d, api.KindInstanceGroup+"/"+group.Name, group.Annotations, readers{"controller": clusterOnly, "operator": clusterOnly})
	return g, d.findings
}

// SetBy names the object, as findings do, whose annotation set a key such as "scaling". It is empty for a default.
func (g Group) SetBy(key string) string { return g.setBy[key] }

// Annotations lists those of an object's annotations that are meant for this project, mistyped ones included.
func Annotations(annotations map[string]string) []string {
	return slices.DeleteFunc(sortedKeys(annotations), func(key string) bool {
		domain, _, _ := strings.Cut(strings.ToLower(key), "/")
		return !strings.HasPrefix(domain, "kop") || input.ClosestWord(domain, []string{strings.TrimSuffix(api.Prefix, "/")}) == ""
	})
}

func (g *Group) read(d *decoder, object string, annotations map[string]string, more readers) {
	if g.setBy == nil {
		g.Rollout, g.Scaling, g.Spread, g.setBy = RolloutCanary, ScalingFixed, SpreadZones, map[string]string{}
	}
	for _, key := range Annotations(annotations) {
		at := place{object, Field(key, "")}
		switch key {
		case api.NodePoolAnnotation:
			g.poolPatches = append(g.poolPatches, d.objectPatch(at, annotations[key])...)
		case api.NodeClassAnnotation:
			g.classPatches = append(g.classPatches, d.objectPatch(at, annotations[key])...)
		case api.SettingsAnnotation:
			known := g.fields(d)
			maps.Copy(known, more)
			settings := d.mapping(at, d.yaml(at, annotations[key]))
			d.fields(at, settings, known)
			for name := range settings {
				g.setBy[name] = object
			}
		default:
			d.fail(at, "unknown annotation", input.SpellingRemedy(key, []string{api.NodePoolAnnotation, api.NodeClassAnnotation, api.SettingsAnnotation}))
		}
	}
}

func (g *Group) fields(d *decoder) readers {
	return readers{
		"rollout": func(at place, value any) {
			g.Rollout = Rollout(d.choice(at, value, string(RolloutCanary), string(RolloutDrift), string(RolloutManual)))
		},
		"scaling": func(at place, value any) {
			g.Scaling = Scaling(d.choice(at, value, string(ScalingFixed), string(ScalingFloor)))
		},
		"spread": func(at place, value any) {
			g.Spread = Spread(d.choice(at, value, string(SpreadAny), string(SpreadZones)))
		},
		"headroom":    func(at place, value any) { g.Headroom = d.headroom(at, value) },
		"followImage": func(at place, value any) { g.FollowImage = typed[bool](d, at, value, "true or false") },
		"compatibility": func(at place, value any) {
			if g.Compatibility = d.choice(at, value, "none", CompatibilityKops137); g.Compatibility == "none" {
				g.Compatibility = ""
			}
		},
		"revision": func(at place, _ any) {
			d.report(finding.Warning, at, "is no longer needed, as every group gets this release's rendering", "Remove it")
		},
		"images": func(at place, value any) {
			if value == nil {
				g.Images = nil
			}
			d.fields(at, value, readers{"amd64": g.imageField(d, "amd64"), "arm64": g.imageField(d, "arm64")})
		},
		"accept": func(at place, value any) {
			for i, item := range d.list(at, value) {
				if field, _ := item.(string); field != "" {
					g.Accept = append(g.Accept, field)
				} else {
					d.fail(at.index(i), "must be the field of a finding", "Write it as the finding does, such as spec.maxPrice; quote it if it has brackets")
				}
			}
		},
	}
}

func (g *Group) imageField(d *decoder, architecture string) func(place, any) {
	return func(at place, value any) {
		delete(g.Images, architecture)
		if value == "" {
			d.fail(at, "the image is empty", "Name an image, or remove the key")
		}
		if image := d.text(at, value); image != "" {
			if g.Images == nil {
				g.Images = map[string]string{}
			}
			g.Images[architecture] = image
		}
	}
}

// Accepted returns the findings less the warnings and notes that the group or its Cluster accepts.
func (g Group) Accepted(l finding.List) finding.List { return withoutAccepted(l, g.Accept) }

// Accepted returns the findings less the warnings and notes that the Cluster accepts.
func (c Cluster) Accepted(l finding.List) finding.List { return withoutAccepted(l, c.Accept) }

func withoutAccepted(l finding.List, accept []string) finding.List {
	return slices.DeleteFunc(slices.Clone(l), func(f finding.Finding) bool {
		return f.Severity != finding.Error && slices.ContainsFunc(accept, func(field string) bool { return covers(field, f.Field) })
	})
}

// covers reports whether accepted is the field or one of its parents. Dots and case do not count,
// because API versions differ in no more: spec.rootVolume.size is spec.rootVolumeSize.
func covers(accepted, field string) bool {
	flat := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, ".", "")) }
	return flat(accepted) == flat(field) || strings.HasPrefix(field, accepted+".") || strings.HasPrefix(field, accepted+"[")
}
