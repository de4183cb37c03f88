// Package command runs short-lived programs for the test harnesses.
package command

import (
	"fmt"
	"os/exec"
	"strings"
)

// Output runs the command and returns what it printed. An error quotes the command and its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(out), err
}
