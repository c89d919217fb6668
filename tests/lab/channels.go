package lab

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// RepeatChannel applies the Karpenter addon over and over until stop is called, as channels does while any of its objects is not Ready.
func (l *Lab) RepeatChannel() (stop func()) {
	forget := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{"addons.k8s.io/%s":null}}}`, api.AddonName))
	return l.every("channels", 3*time.Second, nil, func(ctx context.Context) error {
		// Channels records the addon as installed only once all of it is healthy.
		if err := l.Kube.Client.Patch(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}, forget); err != nil {
			return err
		}
		return l.runChannels(ctx)
	})
}
