package guest

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

const identityDocument = "dynamic/instance-identity/document"

// metadata is the instance metadata service of one instance. It asks for a token, as with httpTokens: required.
type metadata struct {
	token string
	// entries are by their path below the version.
	entries map[string]string
}

func (h *Host) metadataOf(instance ec2types.Instance, template *ec2types.ResponseLaunchTemplateData) metadata {
	h.t.Helper()
	ctx, cloud := h.t.Context(), h.lab.AWS
	text := func(value any) string {
		data, err := json.Marshal(value)
		h.must(err)
		return string(data)
	}
	profile, err := iam.NewFromConfig(cloud.Config).GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: template.IamInstanceProfile.Name})
	h.must(err)
	role := profile.InstanceProfile.Roles[0]
	// As on EC2, the session is named after the instance. kops-controller goes by that name.
	session, err := sts.NewFromConfig(cloud.Config).AssumeRole(ctx, &sts.AssumeRoleInput{RoleArn: role.Arn, RoleSessionName: instance.InstanceId})
	h.must(err)
	keys := session.Credentials
	id, zone := *instance.InstanceId, *instance.Placement.AvailabilityZone
	return metadata{token: rand.Text(), entries: map[string]string{
		"user-data":                             cloud.UserData(id),
		"meta-data/instance-id":                 id,
		"meta-data/instance-type":               string(instance.InstanceType),
		"meta-data/local-hostname":              id + ".ec2.internal",
		"meta-data/local-ipv4":                  aws.ToString(instance.PrivateIpAddress),
		"meta-data/placement/availability-zone": zone,
		"meta-data/iam/security-credentials/" + *role.RoleName: text(map[string]any{
			"Code": "Success", "AccessKeyId": keys.AccessKeyId, "SecretAccessKey": keys.SecretAccessKey, "Token": keys.SessionToken, "Expiration": keys.Expiration,
		}),
		identityDocument: text(imds.InstanceIdentityDocument{
			InstanceID: id, InstanceType: string(instance.InstanceType), AvailabilityZone: zone, Region: cloud.Config.Region,
		}),
	}}
}

func (m metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, name, _ := strings.Cut(strings.TrimPrefix(path.Clean(r.URL.Path), "/"), "/")
	answer, found := m.read(name)
	switch {
	case r.Method == http.MethodPut && name == "api/token":
		const lifetime = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
		w.Header().Set(lifetime, r.Header.Get(lifetime))
		answer = m.token
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != m.token:
		w.WriteHeader(http.StatusUnauthorized)
		return
	case !found:
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = io.WriteString(w, answer) // The guest may have gone.
}

// read returns an entry, or the listing of a folder.
func (m metadata) read(name string) (string, bool) {
	if entry, ok := m.entries[name]; ok {
		return entry, true
	}
	children := map[string]bool{}
	for entry := range m.entries {
		if rest, ok := strings.CutPrefix(entry, name+"/"); ok {
			children[strings.SplitAfter(rest, "/")[0]] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(children)), "\n"), len(children) > 0
}
