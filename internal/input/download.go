package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/kops/util/pkg/vfs"
)

// download reads a URL up to one byte past the size limit. kOps's own ReadFile would hold all of it in memory.
func download(ctx context.Context, url string) ([]byte, error) {
	if strings.HasPrefix(url, "http://") || strings.HasPrefix(url, "https://") {
		return downloadHTTP(ctx, url)
	}
	path, err := vfs.Context.BuildVfsPath(url)
	if err != nil {
		return nil, err
	}
	var file cappedFile
	if stream, ok := path.(vfs.WriterToWithContext); ok {
		_, err = stream.WriteToWithContext(ctx, &file)
	} else {
		_, err = path.WriteTo(&file)
	}
	// The stores do not wrap the writer's error.
	if len(file) > maxFileSize {
		return file, nil
	}
	return file, err
}

// cappedFile takes bytes until it is over the size limit.
type cappedFile []byte

func (f *cappedFile) Write(data []byte) (int, error) {
	n := min(len(data), maxFileSize+1-len(*f))
	*f = append(*f, data[:n]...)
	if n < len(data) {
		return n, errors.New("the file is too large")
	}
	return n, nil
}

func downloadHTTP(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	var data []byte
	_, err = vfs.RetryWithBackoff(wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Steps: 4}, func() (done bool, err error) {
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return ctx.Err() != nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return response.StatusCode < http.StatusInternalServerError, fmt.Errorf("the server answered %s", response.Status)
		}
		data, err = io.ReadAll(io.LimitReader(response.Body, maxFileSize+1))
		return err == nil || ctx.Err() != nil, err
	})
	return data, err
}
