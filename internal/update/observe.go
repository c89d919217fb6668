package update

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
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	claimsTimeout  = 10 * time.Second
	claimsPageSize = 500
)

// ErrNoCluster is the error of Request.Claims where no cluster is expected, so that the plan need not remark on it.
var ErrNoCluster = errors.New("no cluster runs")

// observed is what could be seen of the nodes. The notes say what could not.
type observed struct {
	live        *planner.Live
	instances   map[string]int
	unreachable error
	notes       []string
}

// observe lists the cluster's claims, unless it is known to be unreachable, and for a deletion counts the cloud's instances by pool.
func observe(ctx context.Context, p *Prepared, old *published.Manifest, unreachable error, deletes bool) observed {
	seen := observed{unreachable: unreachable}
	if unreachable == nil {
		var claims []karpv1.NodeClaim
		if claims, seen.unreachable = p.Claims(ctx, p.RESTConfig); seen.unreachable == nil {
			seen.live = &planner.Live{Claims: claims, CABundles: caBundles(p.RESTConfig, old), Now: time.Now()}
		}
	}
	if seen.unreachable != nil && !errors.Is(seen.unreachable, ErrNoCluster) {
		seen.notes = append(seen.notes, fmt.Sprintf("Nodes were not counted: %v.", seen.unreachable))
	}
	if !deletes {
		return seen
	}
	instances, err := p.Instances(ctx, p.driver, p.Cloud, p.Cluster.Name)
	if err != nil {
		seen.notes = append(seen.notes, fmt.Sprintf("The cloud's instances were not counted: %v.", err))
		return seen
	}
	seen.instances = map[string]int{}
	for _, instance := range instances {
		if instance.State != provider.InstanceTerminating {
			seen.instances[instance.NodePool]++
		}
	}
	return seen
}

func listClaims(ctx context.Context, config *rest.Config) ([]karpv1.NodeClaim, error) {
	if config == nil {
		return nil, errors.New("there is no way to reach the cluster")
	}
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

func listInstances(ctx context.Context, driver cloud.Driver, client fi.Cloud, clusterName string) ([]provider.Instance, error) {
	source, err := driver.Instances(ctx, client, clusterName)
	if err != nil {
		return nil, err
	}
	return source.List(ctx)
}

// caBundles guesses how Karpenter sees the cluster's CA: as the kubeconfig has it, or as the nodes do.
func caBundles(config *rest.Config, manifest *published.Manifest) []string {
	bundles := []string{base64.StdEncoding.EncodeToString(config.CAData)}
	for _, group := range manifest.Groups {
		if ca := trustedCA(group.Script()); ca != "" {
			return append(bundles, base64.StdEncoding.EncodeToString([]byte(ca)))
		}
	}
	return bundles
}
