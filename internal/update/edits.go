package update

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// findEdits returns what has been changed in the cluster of the objects that this update covers. A cluster that cannot be asked has none.
func findEdits(ctx context.Context, p *Prepared, running *published.Manifest) []live.Edit {
	if p.RESTConfig == nil || len(running.Groups) == 0 {
		return nil
	}
	c, err := p.Connect(p.RESTConfig)
	var edits []live.Edit
	if err == nil {
		edits, err = live.Edits(ctx, c, running, p.specOf)
	}
	if err != nil {
		klog.V(2).Infof("Planning without the cluster's NodePools and NodeClasses: %v", err)
	}
	return slices.DeleteFunc(edits, func(edit live.Edit) bool { return p.successor(edit.Published) == nil })
}

func (p *Prepared) specOf(object *unstructured.Unstructured) any {
	return p.addon.input.Validator.Default(object).Object["spec"]
}

// successor returns what this update publishes in place of an object, or nil if it drops the object or leaves its group alone.
func (p *Prepared) successor(old *unstructured.Unstructured) *unstructured.Unstructured {
	if group := published.OwnerOf(old); p.addon.Configs[group] != nil {
		for _, object := range p.addon.Manifest.Groups[group].Objects() {
			if published.Key(object) == published.Key(old) {
				return object
			}
		}
	}
	return nil
}

func editNotes(edits []live.Edit) (notes []string) {
	for _, edit := range edits {
		if edit.Live == nil {
			notes = append(notes, published.Key(edit.Published)+" was deleted from the cluster, and is made again.")
		} else {
			notes = append(notes, fmt.Sprintf("%s was changed in the cluster (%s), and is set back.", published.Key(edit.Published), strings.Join(edit.Fields, ", ")))
		}
	}
	return notes
}

// setBack undoes the edits. Channels would not: it applies an addon only when that changes, and then keeps the fields that others have added.
func setBack(ctx context.Context, p *Prepared, edits []live.Edit) error {
	if len(edits) == 0 || p.Target != stock.TargetDirect {
		return nil
	}
	c, err := p.Connect(p.RESTConfig)
	if err != nil {
		return err
	}
	for _, edit := range edits {
		want := p.successor(edit.Published)
		// Karpenter writes the object's status all the time.
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
			seen := want.DeepCopy()
			if err := c.Get(ctx, client.ObjectKeyFromObject(want), seen); apierrors.IsNotFound(err) {
				seen = nil
			} else if err != nil {
				return err
			}
			_, err := live.Restore(ctx, c, want, seen, p.specOf(want))
			return err
		})
		if err != nil {
			return fmt.Errorf("the update is published, but %s could not be set back in the cluster: %w", published.Key(want), err)
		}
	}
	return nil
}
