package kopsgraph

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"reflect"
	"slices"

	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraform"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraformWriter"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// Files runs the tasks that compute the state store's files against a target that neither looks nor writes.
func (g *Graph) Files(ctx context.Context, retries Retries) (map[string][]byte, error) {
	target := fi.NewCloudupDryRunTarget(g.Assets, false, io.Discard)
	err := runTasks(g.TaskContext(ctx, target), g.driver, retries, noLock{}, func(task fi.CloudupTask) bool {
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
	for _, task := range g.Tasks {
		if location, contents, ok := fileOf(task); ok {
			if files[*location], err = fi.ResourceAsBytes(contents); err != nil {
				return nil, fmt.Errorf("computing %s: %w", *location, err)
			}
		}
	}
	return files, nil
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

// FileVersions returns the stored and the wanted text of a task's file.
func (g *Graph) FileVersions(ctx context.Context, key string) ([]string, error) {
	task := g.Tasks[key]
	location, contents, _ := fileOf(task)
	if location == nil {
		return nil, nil
	}
	wanted, err := fi.ResourceAsString(contents)
	if err != nil {
		return nil, err
	}
	base := g.Base
	if file, ok := task.(*fitasks.ManagedFile); ok && fi.ValueOf(file.Base) != "" {
		if base, err = g.Options.Clientset.VFSContext().BuildVfsPath(*file.Base); err != nil {
			return nil, err
		}
	}
	stored, err := base.Join(*location).ReadFile(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return []string{string(stored), wanted}, nil
}

// Channel is kOps's task for the bootstrap channel, outside the graph: it must be the last file to be written.
type Channel struct {
	graph *Graph
	task  *bootstrapchannelbuilder.BootstrapChannel
}

// TakeChannel takes the bootstrap channel out of the graph.
func (g *Graph) TakeChannel() (*Channel, error) {
	task := cloud.Take(g.Tasks, func(*bootstrapchannelbuilder.BootstrapChannel) bool { return true })
	if task == nil {
		return nil, errors.New("kOps's graph has no bootstrap channel")
	}
	return &Channel{graph: g, task: task}, nil
}

// TaskName is kOps's name for the task.
func (c *Channel) TaskName() string { return *c.task.Name }

// Bytes returns the channel as kOps would write it. The tasks of the other addons must have run.
func (c *Channel) Bytes(ctx context.Context) ([]byte, error) {
	if err := c.task.Normalize(c.graph.TaskContext(ctx, nil)); err != nil {
		return nil, err
	}
	return fi.ResourceAsBytes(c.task.Contents)
}

// RunFiles runs more files' tasks, step by step, and adds them to the graph for the target to finish.
// Terraform would write them in any order, so there each step depends on the one before.
func (g *Graph) RunFiles(ctx context.Context, target fi.CloudupTarget, steps [][]*fitasks.ManagedFile) error {
	var earlier []*terraformWriter.Literal
	for _, step := range steps {
		stepTarget := target
		whole, isTerraform := target.(*terraform.TerraformTarget)
		// kOps's resources have no field for dependencies, so they are rendered aside and copied with one.
		aside := terraform.NewTerraformTarget(g.Cloud, "", "", nil)
		if isTerraform {
			stepTarget = aside
		}
		for _, file := range step {
			g.Tasks["ManagedFile/"+*file.Name] = file
			if err := runTask(g.TaskContext(ctx, stepTarget), g.driver, file); err != nil {
				return err
			}
		}
		if isTerraform {
			var err error
			if earlier, err = copyResources(whole, aside, earlier); err != nil {
				return fmt.Errorf("ordering the addon's files for Terraform: %w", err)
			}
		}
	}
	return nil
}

// copyResources makes each copy depend on the given resources, and returns the copies' addresses.
func copyResources(to, from *terraform.TerraformTarget, dependsOn []*terraformWriter.Literal) (addresses []*terraformWriter.Literal, _ error) {
	maps.Copy(to.Files, from.Files)
	for _, provider := range from.Providers {
		to.EnsureTerraformProvider(provider.Name, provider.Arguments)
	}
	resources, err := from.GetResourcesByType()
	for _, kind := range slices.Sorted(maps.Keys(resources)) {
		for _, name := range slices.Sorted(maps.Keys(resources[kind])) {
			err = errors.Join(err, to.RenderResource(kind, name, withDependsOn(resources[kind][name], dependsOn)))
			addresses = append(addresses, terraformWriter.LiteralTokens(kind, name))
		}
	}
	return addresses, err
}

func withDependsOn(resource any, dependsOn []*terraformWriter.Literal) any {
	original := reflect.Indirect(reflect.ValueOf(resource))
	fields := append(reflect.VisibleFields(original.Type()), reflect.StructField{Name: "DependsOn", Type: reflect.TypeOf(dependsOn), Tag: `cty:"depends_on"`})
	extended := reflect.New(reflect.StructOf(fields)).Elem()
	for i := range original.NumField() {
		extended.Field(i).Set(original.Field(i))
	}
	extended.Field(original.NumField()).Set(reflect.ValueOf(dependsOn))
	return extended.Interface()
}
