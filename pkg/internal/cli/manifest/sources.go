package manifest

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/cli-runtime/pkg/resource"
)

// kubectl's builder would open the sources too, but it reads each to its end whatever its size.

const stdin = "-"

// expand turns one value of -f into the files that kubectl would read.
func expand(path string, recursive bool) ([]string, error) {
	if path == stdin || isURL(path) {
		return []string{path}, nil
	}
	matches := []string{path}
	if _, err := os.Stat(path); err != nil {
		matches, _ = filepath.Glob(path)
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("the path %q does not exist; give a file, a directory, a URL, or - for standard input", path)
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

func isURL(source string) bool {
	return strings.HasPrefix(source, "https://") || strings.HasPrefix(source, "http://")
}

func open(source string) (io.ReadCloser, error) {
	if source == stdin {
		return io.NopCloser(os.Stdin), nil
	}
	if !isURL(source) {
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

// load returns a source as UTF-8, and stops once that is over the limit.
func load(source string) ([]byte, error) {
	file, err := open(source)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxInput+1))
}
