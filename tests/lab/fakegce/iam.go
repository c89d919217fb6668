package fakegce

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

const policies = "policies"

// iamCall serves service accounts and the project's policy.
func (s *Server) iamCall(r *http.Request, data []byte) (call, error) {
	body, err := parse(data)
	if err != nil {
		return call{}, err
	}
	named := func(action string, answer func() (any, error)) (call, error) {
		return call{Request: hooks.Request{Service: "iam", Action: action}, answer: answer}, nil
	}
	target, verb, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), ":")
	switch {
	case verb == "getIamPolicy", verb == "setIamPolicy":
		policy, _ := body["policy"].(resource)
		return named("projects."+verb, func() (any, error) { return s.policy(projectOf(target), policy), nil })
	case path.Base(target) == "serviceAccounts" && r.Method == http.MethodGet:
		return named("serviceAccounts.list", func() (any, error) {
			accounts := slices.DeleteFunc(slices.Collect(maps.Values(s.documents)), func(d resource) bool { return path.Dir(text(d, "name")) != target })
			return resource{"accounts": accounts}, nil
		})
	case path.Base(target) == "serviceAccounts":
		return named("serviceAccounts.create", func() (any, error) {
			email := text(body, "accountId") + "@" + projectOf(target) + ".iam.gserviceaccount.com"
			account := convert[resource](body["serviceAccount"])
			account["name"], account["email"] = target+"/"+email, email
			s.documents[target+"/"+email] = account
			return account, nil
		})
	case collectionOf(target) == "serviceAccounts":
		return named("serviceAccounts."+strings.ToLower(r.Method), func() (any, error) {
			account := s.documents[target]
			if account == nil {
				return nil, notFound(target)
			}
			maps.Copy(account, body)
			if r.Method == http.MethodDelete {
				delete(s.documents, target)
			}
			return account, nil
		})
	}
	return call{}, unsupported(r)
}

// policy returns the policy of a project or a bucket, after replacing it if there is a new one.
func (s *Server) policy(owner string, replacement resource) resource {
	key := policies + "/" + owner
	if len(replacement) > 0 || s.documents[key] == nil {
		s.documents[key] = resource{"bindings": replacement["bindings"]}
	}
	return s.documents[key]
}
