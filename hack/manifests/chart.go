package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
)

const (
	sourceDir  = "charts/karpenter-repair"
	schemaFile = "config/repair-schema.yaml"
	ownCRDDir  = "config/crd"

	// Within the chart: the CRDs that we extend or add, and the rest of upstream's.
	repairCRDs = "files/crds/repair/"
	stockCRDs  = "files/crds/stock/"

	nodePools = "karpenter.sh_nodepools.yaml"
)

// chart holds files by their path.
type chart map[string][]byte

// assemble adds the CRDs to the chart's source. Those that derive from upstream's are not kept in the repository.
func assemble() (chart, error) {
	c, err := read(sourceDir)
	if err != nil {
		return nil, err
	}
	own, err := read(ownCRDDir)
	if err != nil {
		return nil, err
	}
	for name, data := range own {
		c[repairCRDs+name] = bytes.TrimPrefix(data, []byte("---\n"))
	}
	stock, err := readStockCRDs()
	if err != nil {
		return nil, err
	}
	for name, data := range stock {
		c[stockCRDs+name] = bytes.TrimPrefix(data, []byte("---\n"))
	}
	delete(c, stockCRDs+nodePools)
	carrier, err := os.ReadFile(schemaFile)
	if err != nil {
		return nil, err
	}
	// The provider's copy, not core's: it has more CEL rules, and it is the one that ours replaces.
	c[repairCRDs+nodePools], err = graft(awsapis.NodePoolCRD, carrier)
	return c, err
}

// readStockCRDs reads the module's folder, because its package embeds only some of them.
func readStockCRDs() (chart, error) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/aws/karpenter-provider-aws").Output()
	if err != nil {
		return nil, fmt.Errorf("finding the AWS provider module: %w", err)
	}
	return read(filepath.Join(strings.TrimSpace(string(dir)), "pkg", "apis", "crds"))
}

func read(dir string) (chart, error) {
	c, root := chart{}, os.DirFS(dir)
	return c, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			c[name], err = fs.ReadFile(root, name)
		}
		return err
	})
}

func (c chart) in(dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(name string) bool { return path.Dir(name)+"/" != dir })
}

// write brings the folder up to date without emptying it, as a test may be reading it.
func (c chart) write(dir string) error {
	old, err := read(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for name, data := range c {
		if err := replaceFile(filepath.Join(dir, name), data); err != nil {
			return err
		}
		delete(old, name)
	}
	for name := range old {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
