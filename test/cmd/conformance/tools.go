package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/karpenter-repair/karpenter-repair/test/internal/command"
)

const (
	upstreamModule = "sigs.k8s.io/karpenter"
	kwokTool       = "hack/tools/kwok"
)

// tools holds absolute paths.
type tools struct {
	kwok, stock, suite   string
	upstreamDir, kwokDir string
	controlPlane, logs   string
}

func prepare(ctx context.Context, opts options) (t tools, err error) {
	if _, err := os.Stat(kwokTool); err != nil {
		return t, fmt.Errorf("run this from the repository's top folder: %w", err)
	}
	dir, err := filepath.Abs(".tools")
	if err != nil {
		return t, err
	}
	t.kwok = filepath.Join(dir, "kwok")
	t.stock = filepath.Join(dir, "conformance", "stock-kwok")
	t.suite = filepath.Join(dir, "conformance", "disruption.test")
	if t.controlPlane, err = filepath.Abs(cmp.Or(os.Getenv("CONTROL_PLANE_BIN"), filepath.Join(dir, "cp", "bin"))); err != nil {
		return t, err
	}
	if opts.build {
		if err := t.build(ctx); err != nil {
			return t, err
		}
	}
	if t.upstreamDir, err = goCommand(ctx, "list", "-m", "-f", "{{.Dir}}", upstreamModule); err != nil {
		return t, err
	}
	if t.kwokDir, err = goCommand(ctx, "-C", kwokTool, "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/kwok"); err != nil {
		return t, err
	}
	if opts.dir == "" {
		t.logs, err = os.MkdirTemp("", "karpenter-conformance-")
	} else if t.logs, err = filepath.Abs(opts.dir); err == nil {
		err = os.MkdirAll(t.logs, 0o700)
	}
	return t, err
}

func (t tools) build(ctx context.Context) error {
	fmt.Fprintln(os.Stderr, "Building kwok, stock's controller and upstream's suite (minutes, the first time)...")
	// The suite needs modules that we do not. Go adds them to a copy of go.mod, at the versions that upstream pins.
	dir := filepath.Dir(t.suite)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return err
		}
	}
	const strip = "-ldflags=-s -w"
	modfile := "-modfile=" + filepath.Join(dir, "go.mod")
	for _, args := range [][]string{
		{"-C", kwokTool, "build", "-o", t.kwok, "tool"},
		{"build", modfile, "-mod=mod", strip, "-o", t.stock, upstreamModule + "/kwok"},
		{"test", modfile, "-mod=mod", strip, "-vet=off", "-c", "-o", t.suite, upstreamModule + "/test/suites/disruption"},
	} {
		if _, err := goCommand(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

func goCommand(ctx context.Context, args ...string) (string, error) {
	out, err := command.Output(exec.CommandContext(ctx, "go", args...))
	return strings.TrimSpace(out), err
}
