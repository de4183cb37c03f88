// Package proc runs the simulator's child processes and finds ports for them.
package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Spec describes a child process.
type Spec struct {
	Path string
	Args []string
	// Env is the whole environment: nothing is inherited, so no credential of the user's can reach a child.
	Env []string
	// Log is the file that its output is appended to.
	Log string
}

// Process is a child process that was started.
type Process struct {
	spec Spec
	cmd  *exec.Cmd
	done chan struct{}
	exit error
}

// Start runs the program.
func Start(spec Spec) (*Process, error) {
	log, err := os.OpenFile(spec.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env = append([]string{}, spec.Env...) // A nil Env would inherit ours.
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = attributes()
	p := &Process{spec: spec, cmd: cmd, done: make(chan struct{})}

	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the forking thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			p.exit = cmd.Wait()
		}
	}()
	if err := errors.Join(<-started, log.Close()); err != nil {
		return nil, fmt.Errorf("starting %s: %w", spec.Path, err)
	}
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit. A nil Process is not running.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Kill sends SIGKILL and waits for the exit.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill() // It fails only if the process has just exited.
		<-p.done
	}
}

// Stop sends SIGTERM, and SIGKILL once patience runs out.
func (p *Process) Stop(patience time.Duration) {
	if !p.Running() {
		return
	}
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // As in Kill.
	select {
	case <-p.done:
	case <-time.After(patience):
		p.Kill()
	}
}

// readyTimeout is long because several simulators may start at once on two cores.
const readyTimeout = 3 * time.Minute

// WaitReady polls until probe succeeds. If the process exits first, the error holds the end of its log.
func (p *Process) WaitReady(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	name := filepath.Base(p.spec.Path)
	for {
		err := probe(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.done:
			return errors.Join(fmt.Errorf("%s exited:\n%s", name, p.tail()), p.exit)
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w (last: %w)", name, ctx.Err(), err)
		case <-time.After(150 * time.Millisecond):
		}
	}
}

func (p *Process) tail() string {
	const size = 2000
	data, err := os.ReadFile(p.spec.Log)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(string(data[max(0, len(data)-size):]))
}
