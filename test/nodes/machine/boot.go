//go:build linux

package machine

import (
	"embed"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

//go:embed files
var files embed.FS

const namespaces = syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC

func (m *Machine) powerOn() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := errors.Join(CheckSandbox(), m.writeConfig(), os.MkdirAll(m.fleet.Volumes(), 0o700)); err != nil {
		return err
	}
	console, err := os.OpenFile(m.consolePath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	first := exec.Command(m.busybox(), "sh", filepath.Join(m.configDir(), "init.sh"))
	first.Dir, first.Env, first.Stdout, first.Stderr = "/", m.env(), console, console
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Setpgid: true}
	if err := first.Start(); err != nil {
		return err
	}
	m.first = first
	m.note("powered on")
	return m.outside(m.cable.plug(first.Process.Pid))
}

// powerOff returns once nothing runs on the machine: the kernel ends the first process of a PID namespace last.
func (m *Machine) powerOff() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.first == nil {
		return
	}
	// The link goes first, so that no connection is closed politely.
	_ = m.outside(m.cable.set("down")) // A machine that failed to boot has none.
	_ = m.first.Process.Kill()         // It fails only if the process has exited.
	_ = m.first.Wait()                 // It reports the kill.
	m.first = nil
	m.note("powered off")
}

func (m *Machine) configDir() string   { return filepath.Join(m.dir, "config") }
func (m *Machine) consolePath() string { return filepath.Join(m.dir, "console.log") }
func (m *Machine) tools() string       { return filepath.Join(m.fleet.cluster.Root, ".tools", "node", "bin") }
func (m *Machine) busybox() string     { return filepath.Join(m.tools(), "busybox") }

func (m *Machine) writeConfig() error {
	config, err := fs.Sub(files, "files")
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(m.configDir()), os.CopyFS(m.configDir(), config)); err != nil {
		return err
	}
	if m.boot.NoCNIConfig {
		if err := os.Remove(filepath.Join(m.configDir(), "cni.conflist")); err != nil {
			return err
		}
	}
	kubeconfig, err := clientcmd.LoadFromFile(m.fleet.cluster.ControlPlane.Kubeconfig)
	if err != nil {
		return err
	}
	for _, cluster := range kubeconfig.Clusters {
		server, err := url.Parse(cluster.Server)
		if err != nil {
			return err
		}
		cluster.Server, cluster.TLSServerName = "https://"+net.JoinHostPort(m.cable.api, server.Port()), server.Hostname()
	}
	return clientcmd.WriteToFile(*kubeconfig, filepath.Join(m.configDir(), "kubeconfig"))
}

// env is what init.sh is told: the part of an instance's user data and metadata.
func (m *Machine) env() []string {
	i, cluster := m.Instance, m.fleet.cluster
	nodeLabels := labels.Set{corev1.LabelTopologyRegion: ec2.Region, corev1.LabelTopologyZone: i.Zone, corev1.LabelInstanceTypeStable: i.Type.Name}
	taint := corev1.Taint{Key: "CriticalAddonsOnly", Effect: corev1.TaintEffectNoSchedule}
	if pool, ok := i.Tags[ec2.NodePoolTag]; ok {
		nodeLabels[karpv1.NodePoolLabelKey], taint = pool, karpv1.UnregisteredNoExecuteTaint
	}
	return []string{
		"CONFIG=" + m.configDir(),
		"VOLUMES=" + m.fleet.Volumes(),
		"TOOLS=" + m.tools(),
		"KUBELET=" + cluster.ControlPlane.Program("kubelet"),
		"ETCD=" + cluster.ControlPlane.Program("etcd"),
		"CSI_NODE=" + filepath.Join(cluster.Root, ".tools", "csi-node"),
		"DRIVER=" + kubelet.Driver,
		"IMAGE=" + Image,
		"ARCH=" + runtime.GOARCH,
		"INSTANCE=" + i.ID,
		"NODE=" + i.NodeName,
		"ADDRESS=" + m.cable.far,
		"PROVIDER_ID=" + i.ProviderID(),
		"LABELS=" + nodeLabels.String(),
		"TAINT=" + taint.ToString(),
	}
}
