// Package manifest finds the NodePools in a file, and does for them what the API server would: it refuses mistakes in
// the repair block and fills in the default budget.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// File is what a file holds.
type File struct {
	Pools []*unstructured.Unstructured
	// Notes says what was skipped, or may not mean what its author thinks.
	Notes []string
}

// Read takes YAML or JSON, with any number of documents and lists.
func Read(data []byte) (*File, error) {
	f := &File{}
	documents, err := f.documents(decode(data))
	if err != nil {
		return nil, err
	}
	for i, document := range documents {
		if err := f.add(document); err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	return f, nil
}

func (f *File) add(document json.RawMessage) error {
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Name string `json:"name"`
		} `json:"metadata"`
		Items []json.RawMessage `json:"items"`
	}
	switch {
	case string(document) == "null":
		return nil
	case bytes.HasPrefix(document, []byte("[")):
		head.Kind = "List"
		if err := json.Unmarshal(document, &head.Items); err != nil {
			return err
		}
	case !bytes.HasPrefix(document, []byte("{")):
		return errors.New("it is not a Kubernetes object")
	default:
		if err := json.Unmarshal(document, &head); err != nil {
			return plainly("", err)
		}
	}
	switch kind := schema.FromAPIVersionAndKind(head.APIVersion, head.Kind); {
	case head.Kind == "":
		return errors.New("it has no kind")
	case strings.HasSuffix(head.Kind, "List"):
		for _, item := range head.Items {
			if err := f.add(item); err != nil {
				return err
			}
		}
	case head.Kind != nodepool.Kind.Kind || kind.Group != "" && kind.Group != nodepool.Kind.Group:
		f.Notes = append(f.Notes, fmt.Sprintf("skipped %s %s, which is not a Karpenter NodePool", head.Kind, head.Metadata.Name))
	case head.Metadata.Name == "":
		return errors.New("a NodePool has no metadata.name")
	case kind != nodepool.Kind:
		return fmt.Errorf("NodePool %s: apiVersion must be %s, not %q", head.Metadata.Name, nodepool.Kind.GroupVersion(), head.APIVersion)
	default:
		if err := f.addPool(document); err != nil {
			return fmt.Errorf("NodePool %s: %w", head.Metadata.Name, err)
		}
	}
	return nil
}
