package nodes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// apiServer is an API server in memory, so that tests can run on a fake clock. It pages, selects, checks resource
// versions and keeps objects that have finalizers. Names are unique across namespaces.
type apiServer struct {
	sync.Mutex
	objects map[string]map[string][]byte
	version int
	// evict decides an eviction.
	evict func(pod string) error
}

type storedObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ NodeName string }
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse[T any](data []byte) *T {
	value := new(T)
	return must(value, json.Unmarshal(data, value))
}

func all[T any](s *apiServer, resource string) []*T {
	var items []*T
	for _, name := range slices.Sorted(maps.Keys(s.objects[resource])) {
		items = append(items, parse[T](s.objects[resource][name]))
	}
	return items
}

func (s *apiServer) put(resource string, object any) []byte {
	s.version++
	data := must(jsonpatch.MergePatch(mustJSON(object), fmt.Appendf(nil, `{"metadata":{"resourceVersion":"%d"}}`, s.version)))
	if s.objects[resource] == nil {
		s.objects[resource] = map[string][]byte{}
	}
	s.objects[resource][parse[storedObject](data).Name] = data
	return data
}

func (s *apiServer) patch(resource, name, patch string) []byte {
	return s.put(resource, json.RawMessage(must(jsonpatch.MergePatch(s.objects[resource][name], []byte(patch)))))
}

func (s *apiServer) remove(resource, name string) {
	switch object := parse[storedObject](s.objects[resource][name]); {
	case len(object.Finalizers) == 0:
		delete(s.objects[resource], name)
	case object.DeletionTimestamp == nil:
		s.patch(resource, name, fmt.Sprintf(`{"metadata":{"deletionTimestamp":%s}}`, mustJSON(metav1.Now())))
	}
}

func (s *apiServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	s.Lock()
	defer s.Unlock()
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	body, err := s.serve(r)
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
		failure.ErrStatus.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
		w.WriteHeader(int(failure.ErrStatus.Code))
		body = mustJSON(failure.ErrStatus)
	}
	must(w.Write(body))
	return w.Result(), nil
}

func (s *apiServer) serve(r *http.Request) ([]byte, error) {
	const success = `{"kind":"Status","apiVersion":"v1","status":"Success"}`
	if r.URL.Path == "/api/v1" {
		return []byte(`{"resources":[{"name":"pods/eviction","kind":"Eviction","group":"policy","version":"v1"}]}`), nil
	}
	_, rest, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := strings.Split(rest, "/")
	if parts[0] == "namespaces" && len(parts) > 2 {
		parts = parts[2:]
	}
	var body []byte
	if r.Body != nil {
		body = must(io.ReadAll(r.Body))
	}
	resource := parts[0]
	if len(parts) == 1 && r.Method == http.MethodGet {
		return s.list(resource, r), nil
	}
	if len(parts) == 1 && resource == "leases" {
		if name := parse[storedObject](body).Name; s.objects[resource][name] != nil {
			return nil, apierrors.NewAlreadyExists(schema.GroupResource{Resource: resource}, name)
		}
		return s.put(resource, json.RawMessage(body)), nil
	}
	if len(parts) == 1 {
		meta := fmt.Sprintf(`{"metadata":{"name":"%s%04d","creationTimestamp":%s,"finalizers":["karpenter.sh/termination"]}}`,
			parse[storedObject](body).GenerateName, s.version, mustJSON(metav1.NewTime(time.Now())))
		return s.put(resource, json.RawMessage(must(jsonpatch.MergePatch(body, []byte(meta))))), nil
	}
	name := parts[1]
	stored := s.objects[resource][name]
	switch {
	case stored == nil:
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: resource}, name)
	case r.Method == http.MethodPost:
		return []byte(success), s.evict(name)
	case r.Method == http.MethodDelete:
		s.remove(resource, name)
		return []byte(success), nil
	case r.Method == http.MethodPatch || r.Method == http.MethodPut:
		if version := parse[storedObject](body).ResourceVersion; version != "" && version != parse[storedObject](stored).ResourceVersion {
			return nil, apierrors.NewConflict(schema.GroupResource{Resource: resource}, name, errors.New("it has changed"))
		}
		return s.patch(resource, name, string(body)), nil
	}
	return stored, nil
}

func (s *apiServer) list(resource string, r *http.Request) []byte {
	query := r.URL.Query()
	selector := must(labels.Parse(query.Get("labelSelector")))
	node, byNode := strings.CutPrefix(query.Get("fieldSelector"), "spec.nodeName=")
	limit, _ := strconv.Atoi(query.Get("limit"))
	var page struct {
		metav1.TypeMeta `json:",inline"`
		metav1.ListMeta `json:"metadata"`
		Items           []json.RawMessage `json:"items"`
	}
	if kind, ok := map[string]schema.GroupVersionKind{"nodepools": live.PoolKind, "ec2nodeclasses": aws.Driver{}.NodeClassKind()}[resource]; ok {
		page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	}
	for _, name := range slices.Sorted(maps.Keys(s.objects[resource])) {
		object := parse[storedObject](s.objects[resource][name])
		if name < query.Get("continue") || !selector.Matches(labels.Set(object.Labels)) || byNode && object.Spec.NodeName != node {
			continue
		}
		// A server may return fewer items than it was asked for.
		if limit > 0 && len(page.Items) == min(limit, 4) {
			page.Continue = name
			break
		}
		page.Items = append(page.Items, s.objects[resource][name])
	}
	return mustJSON(page)
}

func (s *apiServer) nodes() []*corev1.Node { return all[corev1.Node](s, "nodes") }

func mustJSON(value any) json.RawMessage { return must(json.Marshal(value)) }
