package cloudup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Spec is a whole cluster as the user wrote it.
type Spec struct {
	Cluster        *kops.Cluster
	InstanceGroups []*kops.InstanceGroup
	SSHPublicKeys  [][]byte
	// AdditionalObjects are the other objects that kOps would store with the cluster.
	AdditionalObjects []*unstructured.Unstructured
}

// RenderResult is what an update would publish.
type RenderResult struct {
	// Objects are the NodeClasses and NodePools, by group.
	Objects []*unstructured.Unstructured
	// Findings holds the warnings and notes.
	Findings finding.List
	// StandIns describes the values that the simulated cloud made up.
	StandIns []string
	// Files holds the files by their place in the cluster's folder, keys and secrets aside. Render leaves it nil.
	Files map[string][]byte
}

// Render returns the NodeClasses and NodePools of a spec. It runs the code of Apply on a simulated cloud,
// with no credentials and no network, and gives the same bytes for the same spec. For bad input the error is a finding.List.
//
// kOps keeps its HTTP client and its file systems in globals, which the simulation takes over while it runs.
// So Render must not run at the same time as other code that uses kOps or http.DefaultClient.
func Render(ctx context.Context, spec Spec) (*RenderResult, error) {
	return renderSimulated(ctx, spec, false)
}

// RenderFiles is Render, and also returns every file that an update would write to the state store.
func RenderFiles(ctx context.Context, spec Spec) (*RenderResult, error) {
	return renderSimulated(ctx, spec, true)
}

// RenderCluster is RenderFiles for a cluster in a real state store and cloud. It writes to neither.
func RenderCluster(ctx context.Context, options ApplyOptions) (*RenderResult, error) {
	return renderWith(ctx, options, true)
}

// Validate returns all the findings about a spec that can be made without its cloud. It runs as Render does.
func Validate(ctx context.Context, spec Spec) finding.List {
	if !spec.Cluster.Spec.Karpenter.IsEnabled() && !slices.ContainsFunc(spec.InstanceGroups, isKarpenter) {
		return nil
	}
	result, err := Render(ctx, spec)
	if err != nil {
		return asFindings(spec.Cluster, err)
	}
	return result.Findings
}

// asFindings blames the spec for a failure in the simulation, where nothing else can be at fault.
func asFindings(cluster *kops.Cluster, err error) finding.List {
	var findings finding.List
	if !errors.As(err, &findings) {
		findings.For(kindCluster, cluster.Name).Error("spec", err.Error(), "")
	}
	return findings
}

// simulate starts a simulated cloud for the spec, and returns the options that apply to it. The caller closes the world.
func simulate(ctx context.Context, spec Spec) (*sim.World, ApplyOptions, error) {
	if spec.Cluster == nil {
		return nil, ApplyOptions{}, errors.New("the spec has no Cluster")
	}
	if providerFor(spec.Cluster) == nil {
		var findings finding.List
		findings.For(kindCluster, spec.Cluster.Name).Error("spec.cloudProvider",
			fmt.Sprintf("Karpenter is supported on aws and gce, not on %q", spec.Cluster.GetCloudProvider()), "")
		return nil, ApplyOptions{}, findings
	}
	world, err := sim.Start(ctx, sim.Spec(spec))
	if err != nil {
		return nil, ApplyOptions{}, err
	}
	return world, ApplyOptions{
		Clientset: world.Clientset, Cloud: world.Cloud, Cluster: world.Cluster, InstanceGroups: world.InstanceGroups, IgnoreKubeletVersionSkew: true,
	}, nil
}

func renderSimulated(ctx context.Context, spec Spec, withFiles bool) (*RenderResult, error) {
	world, options, err := simulate(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer world.Close()
	if err := world.AssumeLoadBalancer(ctx); err != nil {
		return nil, err
	}
	result, err := renderWith(ctx, options, withFiles)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, asFindings(spec.Cluster, err)
	}
	world.RestoreStores(result.Files)
	result.StandIns = world.StandIns()
	return result, nil
}

func renderWith(ctx context.Context, options ApplyOptions, withFiles bool) (*RenderResult, error) {
	options.Target = stock.TargetDryRun
	u, err := prepare(ctx, options)
	if err != nil {
		return nil, err
	}
	result := &RenderResult{Objects: u.objects(), Findings: u.allFindings()}
	if withFiles && u.graph != nil {
		result.Files, err = u.allFiles(ctx)
	}
	return result, err
}

// allFiles runs the tasks that compute the state store's files against a target that neither looks nor writes.
func (u *update) allFiles(ctx context.Context) (map[string][]byte, error) {
	target := fi.NewCloudupDryRunTarget(u.graph.assets, false, io.Discard)
	err := runTasks(u.taskContext(ctx, target, u.graph.tasks), u.patience(), func(task fi.CloudupTask) bool {
		switch task.(type) {
		case *fitasks.Keypair, *model.BootstrapScript, *nvidiaDefaults:
			return false
		}
		_, _, isFile := fileOf(task)
		return !isFile
	})
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, task := range u.graph.tasks {
		if location, contents, ok := fileOf(task); ok {
			if files[*location], err = fi.ResourceAsBytes(contents); err != nil {
				return nil, fmt.Errorf("computing %s: %w", *location, err)
			}
		}
	}
	if u.addon == nil {
		return files, nil
	}
	own, err := u.addonFiles(ctx)
	for _, file := range own {
		files[file.location] = file.contents
	}
	return files, err
}

// fileOf says what file a task writes, if any, and whether that is in the cluster's folder.
func fileOf(task fi.CloudupTask) (location *string, contents fi.Resource, inFolder bool) {
	switch task := task.(type) {
	case *fitasks.ManagedFile:
		return task.Location, task.Contents, task.Base == nil
	case *bootstrapchannelbuilder.AddonManifest:
		return task.Location, task.Contents, true
	case *bootstrapchannelbuilder.BootstrapChannel:
		return task.Location, task.Contents, true
	}
	return nil, nil, false
}
