//go:build linux

// Command sandbox runs a command, as root, in network, mount and PID namespaces and a temporary folder of its own.
// However the command ends, the kernel takes away its links, mounts and processes. It fails if the command does, or if
// the host has changed.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// setUp is the sandbox's first process. It stays, to reap orphans. The folder is a tmpfs that only the sandbox sees.
const setUp = `
	mount --make-rprivate /
	mount -t proc proc /proc
	mount -t tmpfs -o mode=700 tmpfs "$TMPDIR"
	ip link set lo up
	export SANDBOX_NETWORK="$(readlink /proc/self/ns/net)"
	"$@" &
	wait $!`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: sandbox BUSYBOX COMMAND [ARGUMENT...]")
	}
	dir, err := os.MkdirTemp("", "karpenter-nodes-")
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	before, err := survey("/", dir)
	if err != nil {
		return err
	}
	failure := isolate(args[0], dir, args[1:])
	after, err := survey("/", dir)
	if err != nil {
		return errors.Join(failure, err)
	}
	if changed := changes(before, after); len(changed) > 0 {
		return errors.Join(failure, fmt.Errorf("the host has changed:\n%s", strings.Join(changed, "\n")))
	}
	fmt.Println("The host is as it was.")
	return failure
}

func isolate(busybox, dir string, command []string) error {
	cmd := exec.Command(busybox, append([]string{"sh", "-ec", setUp, "sandbox"}, command...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+dir, "HOME="+dir, "GOCACHE="+filepath.Join(dir, "go-build"))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	// Linux sends the parent-death signal when the forking thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making namespaces, which needs root (and in a container, a privileged one): %w", err)
	}
	go func() {
		<-interrupt
		_ = cmd.Process.Kill() // It fails only if the process has exited.
	}()
	return cmd.Wait()
}
