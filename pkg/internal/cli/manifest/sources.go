package manifest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/cli-runtime/pkg/resource"
)

// kubectl's builder would open the sources too, but it fetches URLs, and reads each to its end whatever its size.

const stdin = "-"

// expand turns one value of -f into the files that kubectl would read.
func expand(path string, recursive bool) ([]string, error) {
	if path == stdin {
		return []string{stdin}, nil
	}
	matches := []string{path}
	if _, err := os.Stat(path); err != nil {
		matches, _ = filepath.Glob(path)
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("the path %q does not exist; give a file, a directory, or - for standard input", path)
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

// load returns a source as UTF-8, and stops once that is over the limit.
func load(source string) (data []byte, err error) {
	file := os.Stdin
	if source != stdin {
		if file, err = os.Open(source); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	return io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxInput+1))
}
