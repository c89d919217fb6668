package fakegce

import (
	"bytes"
	"crypto/md5" //nolint:gosec // Cloud Storage reports this hash.
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

var storagePath = regexp.MustCompile(`^(?:/upload)?/storage/v1/b/([^/]+)(?:/(iam|o))?(?:/(.+))?$`)

// Object returns an object by "bucket/key", or nil.
func (s *Server) Object(name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[name]
}

// Objects lists every object as "bucket/key".
func (s *Server) Objects() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.objects))
}

// storageCall serves Cloud Storage, in which every bucket exists and has uniform access. As for S3, a write is a PUT to the hooks.
func (s *Server) storageCall(r *http.Request, body []byte) (call, error) {
	named := func(method, object string, answer func() (any, error)) (call, error) {
		return call{Request: hooks.Request{Service: "storage", Action: method, Path: "/" + object}, answer: answer}, nil
	}
	existing := func(object string, answer func(data []byte) any) (call, error) {
		return named(r.Method, object, func() (any, error) {
			if s.objects[object] == nil {
				return nil, notFound(object)
			}
			return answer(s.objects[object]), nil
		})
	}
	match := storagePath.FindStringSubmatch(r.URL.Path)
	if match == nil {
		return existing(r.URL.Path[1:], func(data []byte) any { return data })
	}
	bucket, collection, key := match[1], match[2], match[3]
	object := bucket + "/" + key
	switch {
	case collection == "":
		return named(r.Method, bucket, func() (any, error) {
			return resource{"name": bucket, "iamConfiguration": resource{"uniformBucketLevelAccess": resource{"enabled": true}}}, nil
		})
	case collection == "iam":
		policy, err := parse(body)
		return named(r.Method, bucket, func() (any, error) { return s.policy(bucket, policy), err })
	case r.Method == http.MethodPost && key == "":
		key, data, err := readUpload(r, body)
		return named(http.MethodPut, bucket+"/"+key, func() (any, error) {
			if err == nil {
				s.objects[bucket+"/"+key] = data
			}
			return describeObject(bucket, key, data), err
		})
	case r.Method == http.MethodGet && key == "":
		query := r.URL.Query()
		return named(r.Method, bucket, func() (any, error) { return s.listObjects(bucket, query.Get("prefix"), query.Get("delimiter")), nil })
	case r.Method == http.MethodGet:
		return existing(object, func(data []byte) any { return describeObject(bucket, key, data) })
	case r.Method == http.MethodDelete:
		return existing(object, func([]byte) any {
			delete(s.objects, object)
			return resource{}
		})
	}
	return call{}, unsupported(r)
}

// readUpload reads a multipart upload: the object's description, then its content.
func readUpload(r *http.Request, body []byte) (key string, data []byte, err error) {
	_, params, err := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if err != nil {
		return "", nil, err
	}
	reader := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	var parts [2][]byte
	for i := range parts {
		part, err := reader.NextPart()
		if err != nil {
			return "", nil, err
		}
		if parts[i], err = io.ReadAll(part); err != nil {
			return "", nil, err
		}
	}
	description, err := parse(parts[0])
	return text(description, "name"), parts[1], err
}

func describeObject(bucket, key string, data []byte) resource {
	hash := md5.Sum(data) //nolint:gosec // See the import.
	checksum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
	return resource{
		"bucket": bucket, "name": key, "size": strconv.Itoa(len(data)),
		"md5Hash": base64.StdEncoding.EncodeToString(hash[:]), "crc32c": base64.StdEncoding.EncodeToString(checksum),
	}
}

func (s *Server) listObjects(bucket, prefix, delimiter string) resource {
	var items []resource
	var folders []string
	for _, name := range slices.Sorted(maps.Keys(s.objects)) {
		rest, ok := strings.CutPrefix(name, bucket+"/"+prefix)
		if !ok {
			continue
		}
		if folder, _, nested := strings.Cut(rest, delimiter); nested && delimiter != "" {
			folders = append(folders, prefix+folder+delimiter)
		} else {
			items = append(items, describeObject(bucket, prefix+rest, s.objects[name]))
		}
	}
	return resource{"items": items, "prefixes": slices.Compact(folders)}
}
