package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/cli-runtime/pkg/resource"
)

// kubectl's own builder would open the sources too, but reads each to its end, whatever its size.

const stdin = "-"

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

// expand turns one value of -f into the sources that kubectl would read.
func expand(path string, recursive bool) ([]string, error) {
	if path == stdin || isURL(path) {
		return []string{path}, nil
	}
	matches := []string{path}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if matches, _ = filepath.Glob(path); len(matches) == 0 {
			return nil, fmt.Errorf("the path %q does not exist", path)
		}
	}
	var files []string
	for _, match := range matches {
		visitors, err := resource.ExpandPathsToFileVisitors(nil, match, recursive, resource.FileExtensions, nil)
		if err != nil {
			return nil, err
		}
		for _, visitor := range visitors {
			files = append(files, visitor.(*resource.FileVisitor).Path)
		}
	}
	return files, nil
}

// load returns at most limit bytes of a source, as UTF-8.
func load(source string, limit int) ([]byte, error) {
	r, err := open(source)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), int64(limit)))
}

func open(source string) (io.ReadCloser, error) {
	switch {
	case source == stdin:
		return io.NopCloser(os.Stdin), nil
	case !isURL(source):
		return os.Open(source)
	}
	response, err := (&http.Client{Timeout: time.Minute}).Get(source)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("the server answered %s", response.Status)
	}
	return response.Body, nil
}
