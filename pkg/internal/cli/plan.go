package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/manifest"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

func (a *app) plan() *cobra.Command {
	var paths []string
	cmd := &cobra.Command{
		Use:               "plan -f FILE",
		Short:             "Show what the NodePools in a file would do to the cluster now, and change nothing",
		Example:           "  kubectl repair plan -f nodepool.yaml\n  kustomize build . | kubectl repair plan -f -",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.RunE = a.run(func(ctx context.Context, c *cluster.Cluster, _ []string) (answer, error) {
		objects, err := readPools(c, paths, cmd.InOrStdin())
		if err != nil {
			return nil, err
		}
		return planOf(ctx, c, objects)
	})
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "A YAML or JSON file, or - for standard input; may be repeated")
	lo.Must0(cmd.MarkFlagRequired("filename"))
	lo.Must0(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
	return cmd
}

func readPools(c *cluster.Cluster, paths []string, stdin io.Reader) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, path := range paths {
		var data []byte
		var err error
		if path == "-" {
			path = "standard input"
			data, err = io.ReadAll(stdin)
		} else {
			data, err = os.ReadFile(path)
		}
		if err != nil {
			return nil, err
		}
		file, err := manifest.Read(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, note := range file.Notes {
			c.Warn(note)
		}
		objects = append(objects, file.Pools...)
	}
	if len(objects) == 0 {
		return nil, errors.New("the input has no NodePool")
	}
	if twice := lo.FindDuplicatesBy(objects, (*unstructured.Unstructured).GetName); len(twice) > 0 {
		return nil, fmt.Errorf("NodePool %s is given more than once", twice[0].GetName())
	}
	return objects, nil
}

func planOf(ctx context.Context, c *cluster.Cluster, objects []*unstructured.Unstructured) (answer, error) {
	state, err := c.State(ctx)
	if err != nil {
		return nil, err
	}
	if err := state.Incomplete(); err != nil {
		return nil, err
	}
	var result view.Plan
	for _, object := range objects {
		pool, err := cluster.ParsePool(object, state.AllNodePools)
		if err == nil {
			err = pool.Invalid
		}
		if err != nil {
			return nil, fmt.Errorf("NodePool %s: %w", object.GetName(), err)
		}
		// A file that was exported from a cluster carries that day's storm and backoff.
		nodepool.StateOf.Remove(pool)
		change := view.Change{NodePool: pool.Name, To: view.ModeOf(pool)}
		if live := state.Pools[pool.Name]; live != nil {
			change.From = view.ModeOf(live)
			nodepool.StateOf.Set(pool, nodepool.StateOf.Value(live))
		}
		state.Pools[pool.Name], result.Changes = pool, append(result.Changes, change)
	}
	// The other pools stay in the decision, as a storm can span them.
	decided := c.Decide(ctx, state.World)
	result.Status = view.NewStatus(state.World, decided, c.Now).Only(lo.Map(result.Changes, func(c view.Change, _ int) string { return c.NodePool })...)
	return result, nil
}
