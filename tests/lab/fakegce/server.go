// Package fakegce is a loopback stand-in for the Google APIs that kOps and kops-karpenter call: Compute, Cloud Storage
// and IAM. It speaks HTTP to the real clients.
//
// Compute pages its lists, deletes VMs through operations that take time, checks names, labels and references, refuses to
// delete what is in use, and keeps managed instance groups at their size. It enforces no quotas and no permissions.
package fakegce

import (
	"cmp"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// The project and region of the example cluster. The zones are a, b and c, and there is also europe-west1-b.
const (
	Project = "shop-project"
	Region  = "us-central1"
)

// Server is one Google Cloud. The methods that do not return an error stop the test on one.
type Server struct {
	// Hooks sees calls by names such as "instances.aggregatedList", "zoneOperations.wait" and "serviceAccounts.delete".
	// It does not see those of Direct, or those made with UnseenEnv.
	hooks.Hooks
	// Direct is the test's own client.
	Direct *compute.Service

	t    testing.TB
	seen *httptest.Server

	mu sync.Mutex
	// resources holds Compute's resources by path, as in "projects/p/zones/z/instances/name".
	resources   map[string]resource
	operations  map[string]*operation
	pending     []*operation
	serial      int
	pageSize    int
	unreachable string
	objects     map[string][]byte
	// launched holds each VM as it was when it booted.
	launched []*compute.Instance
	// documents holds IAM's policies and accounts by path.
	documents map[string]resource
	// keys holds the key of each VM's TPM that has been asked for, by the VM's ID.
	keys map[string]*rsa.PrivateKey
}

// Start starts a cloud that holds only zones, machine types and images.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		t: t, pageSize: 500,
		resources: map[string]resource{}, operations: map[string]*operation{}, objects: map[string][]byte{}, documents: map[string]resource{},
		keys: map[string]*rsa.PrivateKey{},
	}
	s.addCatalogue()
	s.seen = s.listen(httptest.NewServer(s.handler(true)))
	s.Direct = s.client(s.listen(httptest.NewServer(s.handler(false))))
	return s
}

// Service returns a client for the code under test.
func (s *Server) Service() *compute.Service { return s.client(s.seen) }

// SetPageSize caps the pages of lists of VMs.
func (s *Server) SetPageSize(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pageSize = n
}

// SetUnreachable makes a zone drop out of aggregated lists, as in an outage. An empty name ends it.
func (s *Server) SetUnreachable(zone string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unreachable = zone
}

func (s *Server) client(server *httptest.Server) *compute.Service {
	s.t.Helper()
	service, err := compute.NewService(s.t.Context(), option.WithEndpoint(server.URL+"/compute/v1/"), option.WithHTTPClient(server.Client()))
	s.must(err)
	return service
}

func (s *Server) listen(server *httptest.Server) *httptest.Server {
	s.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// call is a request, with the function that answers it under the server's lock.
// The answer is sent as JSON, unless it is a []byte.
type call struct {
	hooks.Request
	answer func() (any, error)
}

func (s *Server) handler(seen bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusOK
		data, err := s.serve(r, seen)
		if err != nil {
			refused, ok := errors.AsType[*googleapi.Error](err)
			if !ok {
				refused = refusal(http.StatusBadRequest, "invalid", "%v", err)
			}
			status = refused.Code
			data, _ = json.Marshal(resource{"error": resource{"code": status, "message": refused.Message, "errors": refused.Errors}}) //nolint:errchkjson // Only text and numbers. // It holds only text and numbers.
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		w.WriteHeader(status)
		_, _ = w.Write(data) // The client may have gone.
	})
}

func (s *Server) serve(r *http.Request, seen bool) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	var c call
	switch path := r.URL.Path; {
	case path == "/token", strings.HasSuffix(path, "/tokeninfo"):
		return []byte(`{"access_token": "lab", "token_type": "Bearer", "expires_in": 3600}`), nil
	case strings.HasPrefix(path, "/compute/v1/projects/"):
		c, err = s.computeCall(r, body)
	case strings.HasPrefix(r.Host, "storage."):
		c, err = s.storageCall(r, body)
	case strings.HasPrefix(path, "/v1/projects/"):
		c, err = s.iamCall(r, body)
	default:
		err = unsupported(r)
	}
	if err != nil {
		return nil, err
	}
	if seen {
		c.Path, c.Params = cmp.Or(c.Path, r.URL.Path), r.URL.Query()
		fault, err := s.Admit(r.Context(), c.Request)
		if err != nil {
			return nil, err
		}
		if fault != nil {
			return nil, refusal(fault.Status, fault.Code, "the test made this request fail")
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishOperations()
	answer, err := c.answer()
	if data, raw := answer.([]byte); raw || err != nil {
		return data, err
	}
	return json.Marshal(answer)
}

func refusal(status int, reason, format string, args ...any) *googleapi.Error {
	message := fmt.Sprintf(format, args...)
	return &googleapi.Error{Code: status, Message: message, Errors: []googleapi.ErrorItem{{Reason: reason, Message: message}}}
}

func notFound(path string) error {
	return refusal(http.StatusNotFound, "notFound", "%s does not exist", path)
}

func unsupported(r *http.Request) error {
	return fmt.Errorf("fakegce does not serve %s %s%s", r.Method, r.Host, r.URL.Path)
}
