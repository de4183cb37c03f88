//go:build linux

package main

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

func TestSurveyFindsWhatANodeLeaves(t *testing.T) {
	g, root := NewWithT(t), t.TempDir()
	write := func(files map[string]string) {
		for name, content := range files {
			path := filepath.Join(root, name)
			g.Expect(os.MkdirAll(filepath.Dir(path), 0o700)).To(Succeed())
			g.Expect(os.WriteFile(path, []byte(content), 0o600)).To(Succeed())
		}
	}
	write(map[string]string{"proc/net/dev": "lo: 1\n", "proc/net/route": "", "proc/mounts": "", "proc/sys/kernel/panic": "0\n"})
	before, err := survey(root, "/tmp/ours")
	g.Expect(err).NotTo(HaveOccurred())

	write(map[string]string{
		"proc/net/dev":                     "lo: 2\nnode1-1: 0\n",
		"proc/net/route":                   "node1-1 000112C6 00000000 0001\n",
		"proc/mounts":                      "tmpfs /var/lib tmpfs\n",
		"proc/sys/kernel/panic":            "10\n",
		"proc/7/mountinfo":                 "1 0 0:1 / /tmp/ours rw",
		"proc/8/cmdline":                   "editor",
		"sys/fs/cgroup/cpu/kubepods/tasks": "",
		"sys/fs/cgroup/cpu/session/tasks":  "",
		"var/lib/kubelet/state":            "",
	})
	after, err := survey(root, "/tmp/ours")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(changes(before, after)).To(ConsistOf(
		"+ link node1-1:", "+ route node1-1 000112C6 00000000", "+ mount tmpfs /var/lib tmpfs", "- sysctl kernel/panic=0",
		"+ sysctl kernel/panic=10", "+ process 7", "+ cgroup /sys/fs/cgroup/cpu/kubepods", "+ folder /var/lib/kubelet",
	))
}
