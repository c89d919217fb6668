package fakegce

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

var computePath = regexp.MustCompile(`^/compute/v1/(projects/[^/]+)/(global|aggregated|zones/[^/]+|regions/[^/]+)/([^/]+)(?:/([^/]+))?(?:/([^/]+))?$`)

func (s *Server) computeCall(r *http.Request, data []byte) (call, error) {
	body, err := parse(data)
	if err != nil {
		return call{}, err
	}
	named := func(action string, answer func() (any, error)) (call, error) {
		return call{Request: hooks.Request{Service: "compute", Action: action}, answer: answer}, nil
	}
	match := computePath.FindStringSubmatch(r.URL.Path)
	if match == nil {
		action, answer := s.catalogue(strings.TrimPrefix(r.URL.Path, "/compute/v1/"))
		return named(action, func() (any, error) { return answer, nil })
	}
	project, scope, collection, name, verb := match[1], match[2], match[3], match[4], match[5]
	folder := path.Join(project, scope, collection)
	target, query := path.Join(folder, name), r.URL.Query()
	switch {
	case collection == "operations":
		kind, _, _ := strings.Cut(scope, "s/")
		return named(kind+"Operations."+cmp.Or(verb, "get"), func() (any, error) { return s.pollOperation(target, verb == "wait") })
	case scope == "aggregated":
		return named(collection+".aggregatedList", func() (any, error) { return s.aggregatedList(project, collection, query) })
	case collection == "images" && name == "family":
		return named("images.getFromFamily", func() (any, error) { return s.newestImage(folder, verb) })
	case verb != "":
		return named(collection+"."+verb, func() (any, error) { return s.act(target, verb, body, query) })
	case name == "" && r.Method == http.MethodGet:
		return named(collection+".list", func() (any, error) { return s.list(folder, query) })
	case name == "" && r.Method == http.MethodPost:
		return named(collection+".insert", func() (any, error) { return s.insert(path.Join(folder, text(body, "name")), body) })
	case r.Method == http.MethodGet:
		return named(collection+".get", func() (any, error) { return s.get(target) })
	case r.Method == http.MethodDelete:
		return named(collection+".delete", func() (any, error) { return s.delete(target) })
	case r.Method == http.MethodPatch, r.Method == http.MethodPut:
		return named(collection+".update", func() (any, error) { return s.update(target, body) })
	}
	return call{}, unsupported(r)
}

func (s *Server) get(target string) (resource, error) {
	r := s.resources[target]
	if r == nil {
		return nil, notFound(target)
	}
	if hop := text(r, "nextHopInstance"); hop != "" && s.resources[pathOf(hop, projectOf(target))] == nil {
		r["warnings"] = []any{resource{"code": "NEXT_HOP_INSTANCE_NOT_FOUND"}}
	}
	return r, nil
}

// paths returns the sorted paths of the resources that keep selects.
func (s *Server) paths(keep func(path string, r resource) bool) []string {
	var paths []string
	for p, r := range s.resources {
		if keep(p, r) {
			paths = append(paths, p)
		}
	}
	slices.Sort(paths)
	return paths
}

// page returns one page of the selected paths, and the token of the next.
func (s *Server) page(collection string, query url.Values, keep func(path string) bool) (paths []string, next string, err error) {
	matches, err := parseFilter(query.Get("filter"))
	if err != nil {
		return nil, "", err
	}
	size, err := strconv.Atoi(cmp.Or(query.Get("maxResults"), "500"))
	if err != nil || size < 1 || size > 500 {
		return nil, "", fmt.Errorf("maxResults is %s, and must be 1 to 500", query.Get("maxResults"))
	}
	if collection == "instances" {
		size = min(size, s.pageSize)
	}
	after := query.Get("pageToken")
	paths = s.paths(func(p string, r resource) bool {
		return p > after && collectionOf(p) == collection && keep(p) && matches(r)
	})
	if len(paths) > size {
		return paths[:size], paths[size-1], nil
	}
	return paths, "", nil
}

func (s *Server) list(folder string, query url.Values) (resource, error) {
	paths, next, err := s.page(path.Base(folder), query, func(p string) bool { return path.Dir(p) == folder })
	items := make([]resource, len(paths))
	for i, p := range paths {
		items[i], _ = s.get(p)
	}
	return resource{"items": items, "nextPageToken": next}, err
}

func (s *Server) aggregatedList(project, collection string, query url.Values) (resource, error) {
	answer, items := resource{}, map[string]resource{}
	down := "zones/" + s.unreachable
	if s.unreachable != "" {
		if query.Get("returnPartialSuccess") != "true" {
			return nil, refusal(http.StatusServiceUnavailable, "backendError", "%s is unreachable", down)
		}
		answer["unreachables"], items[down] = []string{down}, resource{"warning": resource{"code": "UNREACHABLE"}}
	}
	paths, next, err := s.page(collection, query, func(p string) bool { return strings.HasPrefix(p, project+"/") && scopeOf(p) != down })
	for _, p := range paths {
		items[scopeOf(p)] = resource{collection: append(list(items[scopeOf(p)], collection), s.resources[p])}
	}
	answer["items"], answer["nextPageToken"] = items, next
	return answer, err
}

func (s *Server) insert(target string, r resource) (resource, error) {
	if !validName.MatchString(text(r, "name")) {
		return nil, fmt.Errorf("the name %q is not valid", text(r, "name"))
	}
	if s.resources[target] != nil {
		return nil, refusal(http.StatusConflict, "alreadyExists", "%s already exists", target)
	}
	if err := s.check(target, r); err != nil {
		return nil, err
	}
	s.store(target, r)
	return s.done(target), nil
}

func (s *Server) check(target string, r resource) error {
	for _, other := range references(r, projectOf(target)) {
		if s.resources[other] == nil {
			return notFound(other)
		}
	}
	if collectionOf(target) == "instances" {
		if err := checkDisks(r); err != nil {
			return err
		}
	}
	return checkLabels(r)
}

// store adds a resource, with the fields that Compute fills in.
func (s *Server) store(target string, r resource) {
	s.serial++
	r["name"], r["id"], r["selfLink"] = path.Base(target), strconv.Itoa(s.serial), linkPrefix+target
	setDefault(r, "creationTimestamp", time.Now().Format(time.RFC3339))
	if kind, _, scoped := strings.Cut(scopeOf(target), "s/"); scoped {
		r[kind] = linkPrefix + path.Dir(path.Dir(target))
	}
	s.resources[target] = r
	switch collectionOf(target) {
	case "addresses":
		setDefault(r, "address", s.newAddress())
		setDefault(r, "addressType", "EXTERNAL")
	case "forwardingRules":
		setDefault(r, "IPAddress", s.newAddress())
		setDefault(r, "loadBalancingScheme", "EXTERNAL")
	case "machineTypes":
		r["zone"] = path.Base(text(r, "zone"))
	case "disks":
		setDefault(r, "status", "READY")
	case "instances":
		s.boot(target, r)
	case "instanceGroupManagers":
		r["instanceGroup"] = strings.Replace(linkPrefix+target, "/instanceGroupManagers/", "/instanceGroups/", 1)
		s.fillGroup(target)
	}
}

func setDefault(r resource, field string, value any) {
	if r[field] == nil {
		r[field] = value
	}
}

func (s *Server) newAddress() string {
	s.serial++
	return fmt.Sprintf("10.0.%d.%d", 16+s.serial/250%200, 2+s.serial%250)
}

func (s *Server) update(target string, changes resource) (resource, error) {
	r, err := s.get(target)
	if err == nil {
		err = s.check(target, changes)
	}
	if err != nil {
		return nil, err
	}
	maps.Copy(r, changes)
	return s.done(target), nil
}

func (s *Server) delete(target string) (resource, error) {
	r, err := s.get(target)
	if err != nil {
		return nil, err
	}
	if collectionOf(target) == "instances" {
		return s.deleteVM(target, r)
	}
	users := s.paths(func(p string, other resource) bool {
		return slices.Contains(references(other, projectOf(p)), target) ||
			collectionOf(target) == "addresses" && text(other, "IPAddress") == text(r, "address")
	})
	if len(users) > 0 {
		return nil, refusal(http.StatusBadRequest, "resourceInUseByAnotherResource", "%s is in use by %s", target, users[0])
	}
	for _, member := range s.members(target) {
		s.removeVM(member)
	}
	delete(s.resources, target)
	return s.done(target), nil
}

// act serves the calls that have a verb of their own.
func (s *Server) act(target, verb string, body resource, query url.Values) (resource, error) {
	r, err := s.get(target)
	if err != nil {
		return nil, err
	}
	switch verb {
	case "setLabels", "setInstanceTemplate", "setTargetPools":
		return s.update(target, body)
	case "setMetadata":
		return s.update(target, resource{"metadata": body})
	case "getShieldedInstanceIdentity":
		return s.identity(target, r)
	case "stop":
		return s.update(target, resource{"status": "TERMINATED"})
	case "addHealthCheck":
		checks := list(r, "healthChecks")
		for _, check := range list(body, "healthChecks") {
			checks = append(checks, text(convert[resource](check), "healthCheck"))
		}
		return s.update(target, resource{"healthChecks": checks})
	}
	return s.actOnGroup(target, verb, body, query)
}

// operation is a change that Compute has accepted.
type operation struct {
	resource
	due    time.Time
	finish func()
}

// done returns an operation that has already ended. Compute's take seconds, and kOps would sleep three for each.
func (s *Server) done(target string) resource {
	s.serial++
	name := fmt.Sprint("operation-", s.serial)
	self := path.Join(path.Dir(path.Dir(target)), "operations", name)
	s.operations[self] = &operation{resource: resource{"name": name, "selfLink": linkPrefix + self, "targetLink": linkPrefix + target, "status": "DONE"}}
	return s.operations[self].resource
}

// running returns an operation that takes effect after a second, or when a client waits for it.
func (s *Server) running(target string, finish func()) resource {
	r := s.done(target)
	op := s.operations[pathOf(text(r, "selfLink"), "")]
	r["status"], op.due, op.finish = "RUNNING", time.Now().Add(time.Second), finish
	s.pending = append(s.pending, op)
	return r
}

func (s *Server) finishOperations() {
	for len(s.pending) > 0 && time.Now().After(s.pending[0].due) {
		op := s.pending[0]
		s.pending = s.pending[1:]
		op.end()
	}
}

func (op *operation) end() {
	if op.resource["status"] != "DONE" {
		op.resource["status"] = "DONE"
		op.finish()
	}
}

func (s *Server) pollOperation(target string, wait bool) (resource, error) {
	op := s.operations[target]
	if op == nil {
		return nil, notFound(target)
	}
	if wait {
		op.end()
	}
	return op.resource, nil
}
