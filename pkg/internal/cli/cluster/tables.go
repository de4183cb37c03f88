package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// Client can also list our records as `kubectl get` does. A table costs the API server a fraction of what whole objects
// do: see designs/tables.md.
type Client interface {
	client.Client
	// Table returns a metav1.Table as JSON.
	Table(ctx context.Context, resource string, selector labels.Set) ([]byte, error)
}

type connection struct {
	client.Client
	raw rest.Interface
}

func (c connection) Table(ctx context.Context, resource string, selector labels.Set) ([]byte, error) {
	return c.raw.Get().AbsPath("apis", v1alpha1.GroupVersion.String(), resource).
		SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").
		Param("includeObject", string(metav1.IncludeNone)).Param("labelSelector", selector.String()).
		Param("resourceVersion", "0"). // the API server's cache will do for history
		DoRaw(ctx)
}

// columns says, for each column that is read, where in the object its cell is decoded to.
type columns[T any] map[string]func(*T) any

// list is the target of a cell that holds a list, which the API server writes as JSON within a string.
type list[T any] struct{ items *[]T }

func listOf[T any](items *[]T) *list[T] { return &list[T]{items} }

func (l *list[T]) UnmarshalText(text []byte) error {
	*l.items = make([]T, 0, bytes.Count(text, []byte("{"))) // room for its objects, so that it need not grow
	return json.Unmarshal(text, l.items)
}

// errOldColumns means that the CRD is of an earlier release.
var errOldColumns = errors.New("the CRD lacks columns; apply this release's install.yaml")

// summaries returns an object for each row, with only the fields that the columns fill.
func summaries[T any](ctx context.Context, c Client, resource string, selector labels.Set, wanted columns[T]) ([]*T, error) {
	data, err := c.Table(ctx, resource, selector)
	if err != nil {
		return nil, err
	}
	type row struct{ Cells []json.RawMessage }
	var table struct {
		ColumnDefinitions []metav1.TableColumnDefinition
		Rows              []row
	}
	if err := json.Unmarshal(data, &table); err != nil {
		return nil, err
	}
	names := lo.Map(table.ColumnDefinitions, func(d metav1.TableColumnDefinition, _ int) string { return d.Name })
	if !lo.Every(names, lo.Keys(wanted)) {
		return nil, errOldColumns
	}
	decode := func(r row, _ int) (*T, error) {
		object := new(T)
		for i, cell := range lo.Slice(r.Cells, 0, len(names)) {
			if target := wanted[names[i]]; target != nil && string(cell) != "null" {
				if err := json.Unmarshal(cell, target(object)); err != nil {
					return nil, fmt.Errorf("column %s of %s: %w", names[i], r.Cells[0], err)
				}
			}
		}
		return object, nil
	}
	parts, errs := lo.Unzip2(parallel.Map(lo.Chunk(table.Rows, len(table.Rows)/runtime.GOMAXPROCS(0)+1), func(rows []row, _ int) lo.Tuple2[[]*T, error] {
		return lo.T2(lo.MapErr(rows, decode))
	}))
	return slices.Concat(parts...), errors.Join(errs...)
}
