//go:build linux

package machine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/karpenter-repair/karpenter-repair/test/internal/command"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// Machine is one instance's OS, with its kubelet and containerd. It is safe for concurrent use.
type Machine struct {
	// Instance is the instance as it was launched. The cloud has its present state.
	Instance ec2.Instance

	fleet    *Fleet
	dir      string
	cable    cable
	boot     Boot
	outlives atomic.Bool

	mu sync.Mutex
	// first is the machine's first process, or nil while the power is off.
	first *exec.Cmd
}

// FreezeKubelet stops the kubelet where it stands. The containers go on.
func (m *Machine) FreezeKubelet() error {
	m.note("the kubelet is frozen")
	return m.signal("kubelet", "STOP")
}

// StopRuntime kills containerd. The kubelet and the containers go on.
func (m *Machine) StopRuntime() error {
	m.note("containerd is stopped")
	return m.signal("containerd", "KILL")
}

// Disconnect drops every packet to and from the machine.
func (m *Machine) Disconnect() error {
	m.note("the network is cut")
	return m.outside(m.cable.set("down"))
}

// CutOffFromAPI drops every packet between the kubelet and the apiserver, and no other.
func (m *Machine) CutOffFromAPI() error {
	m.note("the apiserver is out of reach")
	return m.outside(m.cable.dropAPI())
}

// Reconnect undoes Disconnect.
func (m *Machine) Reconnect() error {
	m.note("the network is back")
	return m.outside(m.cable.set("up"))
}

// CutPower ends every process at once. The cloud goes on saying that the instance runs.
func (m *Machine) CutPower() { m.powerOff() }

// OutliveInstance makes a liar of the cloud: the machine runs on after its instance is reported terminated.
func (m *Machine) OutliveInstance() { m.outlives.Store(true) }

// Running reports whether the power is on.
func (m *Machine) Running() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.first != nil
}

// Console returns all that the boot script, containerd and the kubelet have printed, also after the machine's end.
func (m *Machine) Console() (string, error) {
	data, err := os.ReadFile(m.consolePath())
	return string(data), err
}

// Run runs a busybox script on the machine, and returns what it printed. The CNI plugins are links in /run/cni.
func (m *Machine) Run(script string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.first == nil {
		return "", errors.New("the power is off")
	}
	return m.exec("nsenter", "-t", strconv.Itoa(m.first.Process.Pid), "-m", "-n", "-p", "-u", "-i", "/run/tools/busybox", "sh", "-ec", script)
}

func (m *Machine) signal(daemon, signal string) error {
	_, err := m.Run(fmt.Sprintf(`kill -%s "$(cat /run/%s.pid)"`, signal, daemon))
	return err
}

// outside runs a busybox script in the sandbox.
func (m *Machine) outside(script string) error {
	_, err := m.exec("sh", "-ec", script)
	return err
}

func (m *Machine) exec(args ...string) (string, error) {
	cmd := exec.Command(m.busybox(), args...)
	cmd.Env = []string{}
	return command.Output(cmd)
}

func (m *Machine) note(what string) {
	m.fleet.cluster.Journal.Addf("machine", "%s: %s", m.Instance.NodeName, what)
}
