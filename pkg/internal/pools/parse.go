// Package pools reads NodePools together with their repair block, which upstream's Go type has no field for.
package pools

import (
	"encoding/json"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/config"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

// Kind identifies NodePools.
var Kind = schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: "NodePool"}

// Defaults is what the controller adds to every block.
type Defaults struct {
	// AllNodePools treats a missing block as an empty one.
	AllNodePools bool
	Policies     []cloudprovider.RepairPolicy
}

// Parse reads one NodePool. A bad repair block is no error here: it makes the pool Invalid.
func Parse(object *unstructured.Unstructured, defaults Defaults) (*plan.Pool, error) {
	raw, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	nodePool := &v1.NodePool{}
	var extra struct {
		Spec struct {
			Disruption struct {
				Repair *json.RawMessage `json:"repair"`
			} `json:"disruption"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(raw, nodePool); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(raw, &extra); err != nil {
		return nil, err
	}
	return configure(nodePool, extra.Spec.Disruption.Repair, defaults), nil
}

func configure(nodePool *v1.NodePool, block *json.RawMessage, defaults Defaults) *plan.Pool {
	pool := &plan.Pool{NodePool: nodePool}
	if block == nil && !defaults.AllNodePools {
		return pool
	}
	var err error
	pool.Implied = block == nil
	if pool.Config, err = compile(lo.FromPtrOr(block, json.RawMessage("{}")), defaults); err != nil {
		Disable(pool, err)
	}
	if request, ok := pool.Spec.Template.Annotations[v1alpha1.RequestedAnnotationKey]; ok {
		pool.Config.TemplateRequest = &request
	}
	return pool
}

func compile(raw json.RawMessage, defaults Defaults) (*config.Config, error) {
	var block v1alpha1.Repair
	if err := json.Unmarshal(raw, &block); err != nil {
		return nil, fmt.Errorf("%s: %s", config.Path, text.Clean(err.Error(), text.Quote))
	}
	return config.Compile(block, defaults.Policies)
}

// Disable makes the pool ours, and Invalid for that reason.
func Disable(pool *plan.Pool, why error) {
	pool.Invalid = why
	pool.Config = lo.Must(config.Compile(v1alpha1.Repair{Mode: v1alpha1.ModeDisabled}, nil))
}
