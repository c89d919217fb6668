package cloudup

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/nodeup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	clouds "github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update/plan"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	claimsTimeout  = 10 * time.Second
	claimsPageSize = 500
)

// sights is what the plans of one update have seen of the cloud and the cluster.
type sights struct {
	facts clouds.PlanFacts
	// unreachable is why the cluster could not be asked. It is not tried twice.
	unreachable error
}

// lookAtNodes adds the cluster's claims to a plan's input and, for a deletion, the cloud's instances.
// What cannot be seen is left out, and the notes say so.
func (u *update) lookAtNodes(ctx context.Context, in *plan.Input, deletes bool) (notes []string) {
	if u.RESTConfig == nil {
		u.sights.unreachable = errors.New("there is no way to reach the cluster")
	}
	if u.sights.unreachable == nil {
		var claims []karpv1.NodeClaim
		if claims, u.sights.unreachable = listClaims(ctx, u.RESTConfig); u.sights.unreachable == nil {
			in.Live = &plan.Live{Claims: claims, CABundles: caBundles(u.RESTConfig, in.Old.Manifest), Now: time.Now()}
		}
	}
	if u.sights.unreachable != nil && !u.simulated {
		notes = append(notes, fmt.Sprintf("Nodes were not counted: %v.", u.sights.unreachable))
	}
	if deletes {
		var err error
		if in.Instances, err = u.countInstances(ctx); err != nil {
			notes = append(notes, fmt.Sprintf("The cloud's instances were not counted: %v.", err))
		}
	}
	return notes
}

func listClaims(ctx context.Context, config *rest.Config) ([]karpv1.NodeClaim, error) {
	config = rest.CopyConfig(config)
	config.Timeout = claimsTimeout
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	var claims []karpv1.NodeClaim
	for next := ""; ; {
		data, err := client.RESTClient().Get().AbsPath("/apis/karpenter.sh/v1/nodeclaims").SetHeader("Accept", "application/json").
			Param("limit", strconv.Itoa(claimsPageSize)).Param("continue", next).MaxRetries(1).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			return nil, errors.New("the cluster has no NodeClaims yet")
		}
		var page karpv1.NodeClaimList
		if err == nil {
			err = json.Unmarshal(data, &page)
		}
		if err != nil {
			return nil, fmt.Errorf("listing NodeClaims: %w", err)
		}
		if claims, next = append(claims, page.Items...), page.Continue; next == "" {
			return claims, nil
		}
	}
}

// caBundles guesses how the controller sees the cluster's CA: as the kubeconfig has it, or as the nodes do.
func caBundles(config *rest.Config, manifest *published.Manifest) []string {
	bundles := []string{base64.StdEncoding.EncodeToString(config.CAData)}
	for _, group := range manifest.Groups {
		var boot nodeup.BootConfig
		if text, _ := published.BootConfig(group.Script()); yaml.Unmarshal([]byte(text), &boot) == nil && boot.ConfigServer != nil {
			return append(bundles, base64.StdEncoding.EncodeToString([]byte(boot.ConfigServer.CACertificates)))
		}
	}
	return bundles
}

func (u *update) countInstances(ctx context.Context) (map[string]int, error) {
	byPool := map[string]int{}
	if u.simulated {
		return byPool, nil
	}
	source, err := fleet.InstancesOf(ctx, u.Cloud, u.Cluster.Name)
	if err != nil {
		return nil, err
	}
	instances, err := source.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, instance := range instances {
		if instance.State != provider.InstanceTerminating {
			byPool[instance.NodePool]++
		}
	}
	return byPool, nil
}
