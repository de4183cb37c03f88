package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/karpenter-repair/karpenter-repair/test/internal/command"
)

type outcome string

const (
	notRun  outcome = ""
	passed  outcome = "pass"
	failed  outcome = "FAIL"
	skipped outcome = "skip"
	// broken means that the harness failed, which says nothing about the controller.
	broken outcome = "ERROR"
)

type result struct {
	outcome outcome
	took    time.Duration
	detail  string
}

type side int

const (
	stock side = iota
	ours
)

func (s side) String() string { return [...]string{"stock", "ours"}[s] }

type spec struct {
	number int
	name   string
	// focus selects this spec and no other.
	focus string
	// cannotRun is why this spec needs a cluster of another kind, if it does.
	cannotRun string
	results   [2]result
}

// slow matches the specs that wait out a timeout of ten minutes. They start first, so that they do not finish last.
var slow = regexp.MustCompile(`Kubelet conditions|replacement node (never registers|registers but never)`)

func cannotRun(name string) string {
	if strings.HasPrefix(name, "TerminateFirst ") {
		return "it sets a feature gate by editing the controller's Deployment, and here the controller is a process"
	}
	return ""
}

func listSpecs(ctx context.Context, t tools, opts options) ([]*spec, error) {
	path := filepath.Join(t.logs, "specs.json")
	cmd := exec.CommandContext(ctx, t.suite, "-ginkgo.dry-run", "-ginkgo.seed=1", "-ginkgo.json-report="+path)
	cmd.Env = []string{"HOME=" + t.logs}
	if _, err := command.Output(cmd); err != nil {
		return nil, err
	}
	suite, err := readReport(path)
	if err != nil {
		return nil, err
	}
	var specs []*spec
	for i, s := range suite.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
		name := s.FullText()
		if (opts.focus != nil && !opts.focus.MatchString(name)) || (opts.skip != nil && opts.skip.MatchString(name)) {
			continue
		}
		focus := "^" + regexp.QuoteMeta(suite.SuiteDescription+" "+name) + "$"
		specs = append(specs, &spec{number: i + 1, name: name, focus: focus, cannotRun: cannotRun(name)})
	}
	if len(specs) == 0 {
		return nil, errors.New("no spec matches; -list prints their names")
	}
	return specs, nil
}

func readReport(path string) (types.Report, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return types.Report{}, err
	}
	var reports []types.Report
	if err := json.Unmarshal(data, &reports); err != nil {
		return types.Report{}, fmt.Errorf("reading %s: %w", path, err)
	}
	if len(reports) != 1 {
		return types.Report{}, fmt.Errorf("%s holds %d suites, not one", path, len(reports))
	}
	return reports[0], nil
}

// resultOf finds the named spec in the report of a run that was focused on it.
func resultOf(suite types.Report, name string) result {
	for _, s := range suite.SpecReports {
		switch {
		case s.LeafNodeType == types.NodeTypeBeforeSuite && s.Failed():
			return result{outcome: broken, detail: s.Failure.Message}
		case s.FullText() != name:
		case s.State == types.SpecStatePassed:
			return result{outcome: passed, took: s.RunTime}
		case s.Failed():
			at := s.Failure.Location
			return result{failed, s.RunTime, fmt.Sprintf("%s:%d: %s", filepath.Base(at.FileName), at.LineNumber, s.Failure.Message)}
		case s.Failure.Message != "":
			return result{outcome: skipped, detail: s.Failure.Message}
		}
	}
	return result{outcome: broken, detail: "the suite did not run this spec"}
}
