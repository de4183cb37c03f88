package schema

import (
	"context"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/openapi"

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
	body, err := entry.SchemaWithContext(ctx, "application/json")
	if err != nil {
		return answer{}, fmt.Errorf("getting the OpenAPI document, %w", err)
	}
	var document struct {
		Components struct{ Schemas map[string]shape }
	}
	if err := json.Unmarshal(body, &document); err != nil {
		return answer{}, fmt.Errorf("reading the OpenAPI document, %w", err)
	}
	pool, published := document.Components.Schemas["sh.karpenter.v1.NodePool"]
	if !published {
		return answer{}, errors.New("no NodePool is published")
	}
	_, found := pool.Properties["spec"].Properties["disruption"].Properties["repair"]
	return answer{missing: !found, hash: fmt.Sprintf("%X", sha512.Sum512(body))}, nil
}

// shape is all that is read of a schema.
type shape struct{ Properties map[string]shape }
