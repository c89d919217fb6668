package kopsgraph

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraform"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraformWriter"
	"k8s.io/kops/upup/pkg/fi/fitasks"
)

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
