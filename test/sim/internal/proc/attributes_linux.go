package proc

import "syscall"

// attributes makes the child die with us. Its own process group keeps Ctrl-C from it, so that we stop things in order.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
