//go:build linux

package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	// What a kubelet or a CNI plugin sets.
	sysctls = []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys",
		"kernel/keys/root_maxbytes", "kernel/hostname", "net/ipv4/ip_forward",
	}
	// Where a node's programs write.
	folders = []string{
		"etc/cni", "etc/containerd", "opt/cni", "opt/containerd", "run/containerd", "run/netns", "run/runc", "usr/libexec/kubernetes",
		"var/lib/cni", "var/lib/containerd", "var/lib/kubelet", "var/log/containers", "var/log/pods",
	}
	// What a kubelet, containerd and runc call their cgroups. Others come and go on any host.
	nodeCgroup = regexp.MustCompile(`^(kubepods.*|k8s\.io|[0-9a-f]{64})$`)
)

// survey lists what a node could leave behind on the host whose files are under root. A process counts if its command
// line or its mounts name the sandbox's folder.
func survey(root, folder string) (sets.Set[string], error) {
	host, found := os.DirFS(root), sets.New[string]()
	for _, table := range []struct {
		kind, path string
		// key keeps the columns that are not counters.
		key func(columns []string) []string
	}{
		{"link", "proc/net/dev", func(c []string) []string { return c[:1] }},
		{"route", "proc/net/route", func(c []string) []string { return c[:min(3, len(c))] }},
		{"mount", "proc/mounts", func(c []string) []string { return c }},
	} {
		data, err := fs.ReadFile(host, table.path)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(data)) {
			if columns := strings.Fields(line); len(columns) > 0 {
				found.Insert(table.kind + " " + strings.Join(table.key(columns), " "))
			}
		}
	}
	for _, name := range sysctls {
		if value, err := fs.ReadFile(host, "proc/sys/"+name); err == nil {
			found.Insert("sysctl " + name + "=" + string(bytes.TrimSpace(value)))
		}
	}
	for _, name := range folders {
		if _, err := fs.Stat(host, name); err == nil {
			found.Insert("folder /" + name)
		}
	}
	// A cgroup or a process that cannot be read has just gone.
	_ = fs.WalkDir(host, "sys/fs/cgroup", func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && nodeCgroup.MatchString(entry.Name()) {
			found.Insert("cgroup /" + path)
		}
		return nil
	})
	processes, err := fs.Glob(host, "proc/[0-9]*")
	for _, process := range processes {
		command, _ := fs.ReadFile(host, process+"/cmdline")
		mounts, _ := fs.ReadFile(host, process+"/mountinfo")
		if bytes.Contains(append(mounts, command...), []byte(folder)) {
			found.Insert("process " + filepath.Base(process))
		}
	}
	return found, err
}

// changes lists what has gone, and then what is new.
func changes(before, after sets.Set[string]) []string {
	var lines []string
	for _, item := range sets.List(before.Difference(after)) {
		lines = append(lines, "- "+item)
	}
	for _, item := range sets.List(after.Difference(before)) {
		lines = append(lines, "+ "+item)
	}
	return lines
}
