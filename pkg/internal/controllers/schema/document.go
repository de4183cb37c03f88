package schema

import (
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/openapi"
	"k8s.io/client-go/openapi3"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// answer is what one version of the document says.
type answer struct {
	missing bool
	// hash is of the bytes that came, and not the one that was asked for: the index can lag, and the server answers a
	// stale hash with a redirect, which client-go follows in silence.
	hash string
}

// read fetches the document, unless the index still names the one that gave the known answer.
func read(ctx context.Context, api openapi.ClientWithContext, known answer) (answer, error) {
	index, err := api.PathsWithContext(ctx)
	if err != nil {
		return answer{}, fmt.Errorf("getting the OpenAPI index, %w", err)
	}
	path := "apis/" + nodepool.Kind.GroupVersion().String()
	entry, listed := index[path]
	if !listed {
		return answer{}, errors.New("the OpenAPI index has no " + path)
	}
	if known.hash != "" && strings.HasSuffix(entry.ServerRelativeURL(), "hash="+known.hash) {
		return known, nil
	}
	fetched := &document{path: path, url: entry.ServerRelativeURL()}
	if fetched.body, err = entry.SchemaWithContext(ctx, "application/json"); err != nil {
		return answer{}, fmt.Errorf("getting the OpenAPI document, %w", err)
	}
	spec, err := openapi3.NewRoot(fetched).GVSpec(nodepool.Kind.GroupVersion())
	if err != nil {
		return answer{}, fmt.Errorf("reading the OpenAPI document, %w", err)
	}
	if spec.Components == nil || spec.Components.Schemas["sh.karpenter.v1.NodePool"] == nil {
		return answer{}, errors.New("no NodePool is published")
	}
	_, found := spec.Components.Schemas["sh.karpenter.v1.NodePool"].Properties["spec"].Properties["disruption"].Properties["repair"]
	return answer{missing: !found, hash: fmt.Sprintf("%X", sha512.Sum512(fetched.body))}, nil
}

// document gives openapi3 what has been fetched. Left to fetch for itself, it takes no context and shows no bytes.
type document struct {
	path, url string
	body      []byte
}

func (d *document) Paths() (map[string]openapi.GroupVersion, error) {
	return map[string]openapi.GroupVersion{d.path: d}, nil
}

func (d *document) Schema(string) ([]byte, error) { return d.body, nil }

func (d *document) ServerRelativeURL() string { return d.url }
