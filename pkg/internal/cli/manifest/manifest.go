// Package manifest finds the NodePools in files, and does for them what the API server would: it refuses mistakes in
// the repair block and fills in the default budget.
package manifest

import (
	"errors"
	"fmt"
	"os"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Read takes what `kubectl apply -f` takes. note is told what was skipped, or may not mean what its author thinks.
func Read(paths []string, note func(string)) ([]*unstructured.Unstructured, error) {
	infos, err := resource.NewLocalBuilder().Unstructured().FilenameParam(false, &resource.FilenameOptions{Filenames: paths}).Flatten().Do().Infos()
	if err != nil {
		return nil, err
	}
	var pools []*unstructured.Unstructured
	for _, info := range infos {
		object := info.Object.(*unstructured.Unstructured)
		switch kind := object.GroupVersionKind(); {
		case kind.Kind != nodepool.Kind.Kind || kind.Group != "" && kind.Group != nodepool.Kind.Group:
			note(fmt.Sprintf("skipped %s %s, which is not a Karpenter NodePool", kind.Kind, info.Name))
		case info.Name == "":
			return nil, fmt.Errorf("%s: a NodePool has no metadata.name", info.Source)
		default:
			if err := admit(object, note); err != nil {
				return nil, fmt.Errorf("%s: NodePool %s: %w", info.Source, info.Name, err)
			}
			pools = append(pools, object)
		}
	}
	for _, path := range lo.UniqMap(infos, func(info *resource.Info, _ int) string { return info.Source }) {
		noteRepeatedKeys(path, note)
	}
	if twice := lo.FindDuplicatesBy(pools, (*unstructured.Unstructured).GetName); len(twice) > 0 {
		return nil, fmt.Errorf("NodePool %s is given more than once", twice[0].GetName())
	}
	return pools, nil
}

// noteRepeatedKeys points out what kubectl takes in silence. It passes over a pipe, which cannot be read again.
func noteRepeatedKeys(path string, note func(string)) {
	if stat, err := os.Stat(path); err != nil || !stat.Mode().IsRegular() {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	decoder := yaml.NewDecoder(file)
	decoder.SetStrict(true)
	for err == nil {
		err = decoder.Decode(new(any))
	}
	if repeated, ok := errors.AsType[*yaml.TypeError](err); ok {
		note(fmt.Sprintf("%s repeats a key, and the last value is used: %v", path, repeated))
	}
}
