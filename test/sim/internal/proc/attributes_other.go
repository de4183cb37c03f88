//go:build !linux

package proc

import "syscall"

// attributes leaves the child in our process group: with no parent-death signal, the terminal's signals must reach it.
func attributes() *syscall.SysProcAttr { return nil }
