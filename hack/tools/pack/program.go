package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// program is a static binary, with the licences of all that is linked into it.
type program struct {
	os, arch string
	binary   file
	licences tree
}

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|notice|copying|patents)([-_]\w+)*(\.(md|txt|rst|mit|bsd|apache\w*))?$`)

func readPrograms(names []string) ([]program, error) {
	programs := make([]program, len(names))
	for i, name := range names {
		var err error
		if programs[i], err = readProgram(name); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return programs, nil
}

func readProgram(name string) (program, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return program{}, err
	}
	info, err := buildinfo.Read(bytes.NewReader(data))
	if err != nil {
		return program{}, err
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	if settings["CGO_ENABLED"] != "0" {
		return program{}, fmt.Errorf("%s was built with cgo, so it may need a C library", info.Path)
	}
	p := program{os: settings["GOOS"], arch: settings["GOARCH"], binary: file{data: data, executable: true}}
	p.licences, err = p.findLicences(info.Path)
	return p, err
}

// findLicences looks from each linked package up to its module's root, since borrowed code has a licence of its own.
func (p program) findLicences(mainPackage string) (tree, error) {
	const format = "{{if .Standard}}go\t{{context.GOROOT}}{{else}}{{.Module.Path}}\t{{.Module.Dir}}{{end}}\t{{.Dir}}"
	cmd := exec.Command("go", "list", "-deps", "-f", format, mainPackage)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS="+p.os, "GOARCH="+p.arch, "CGO_ENABLED=0"), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("listing its packages: %w", err)
	}
	found := tree{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		if err := found.addLicences(fields[0], fields[1], fields[2]); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (t tree) addLicences(module, root, packageDir string) error {
	covered := false
	for dir := packageDir; strings.HasPrefix(dir, root); dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.IsDir() || !licenceName.MatchString(entry.Name()) {
				continue
			}
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return err
			}
			t[path.Join(module, filepath.ToSlash(dir[len(root):]), entry.Name())], covered = file{data: data}, true
		}
	}
	if !covered {
		return fmt.Errorf("found no licence for %s", packageDir)
	}
	return nil
}
