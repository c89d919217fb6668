package input

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
)

func TestURLs(t *testing.T) {
	var attempts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := path.Base(r.URL.Path); {
		case name == "flaky.yaml" && attempts.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case name == "missing.yaml":
			http.NotFound(w, r)
		case name == "endless.yaml":
			for comments := strings.Repeat("# more\n", 1<<12); ; {
				if _, err := io.WriteString(w, comments); err != nil {
					return
				}
			}
		default:
			_, _ = io.WriteString(w, cleanFile)
		}
	}))
	defer server.Close()
	for name, value := range map[string]string{"S3_ENDPOINT": server.URL, "S3_ACCESS_KEY_ID": "id", "S3_SECRET_ACCESS_KEY": "key", "S3_REGION": "us-east-1"} {
		t.Setenv(name, value)
	}

	for _, url := range []string{server.URL + "/flaky.yaml", "s3://specs/shop.yaml"} {
		specs, err := Load(t.Context(), []string{url}, nil)
		requireClean(t, specs, err)
	}
	for url, want := range map[string]string{
		server.URL + "/missing.yaml": "cannot read it: the server answered 404",
		server.URL + "/endless.yaml": "larger than the limit of 16 MiB",
		"s3://specs/endless.yaml":    "larger than the limit of 16 MiB",
	} {
		_, err := Load(t.Context(), []string{url}, nil)
		requireFindings(t, err, want)
	}
}
