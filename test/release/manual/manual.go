// Package manual reads the examples of the documentation, so that tests run them as they are written.
package manual

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

var (
	nextHeading = regexp.MustCompile(`(?m)^##+ `)
	fence       = regexp.MustCompile("(?ms)^( *)```\\w+\n(.*?)^ *```")
)

// Example returns the nth code block, from 0, between a heading and the next.
func Example(page, heading string, n int) (string, error) {
	text, err := os.ReadFile(page)
	if err != nil {
		return "", err
	}
	_, rest, _ := strings.Cut(string(text), "# "+heading+"\n")
	blocks := fence.FindAllStringSubmatch(nextHeading.Split(rest, 2)[0], -1)
	if n >= len(blocks) {
		return "", fmt.Errorf("%s has no code block %d under %q", page, n, heading)
	}
	// A block in a list is indented.
	return regexp.MustCompile("(?m)^"+blocks[n][1]).ReplaceAllString(blocks[n][2], ""), nil
}
