package nodepool

import (
	"encoding/json"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Kind identifies NodePools.
var Kind = schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: "NodePool"}

// Defaults is what the controller adds to every block. It publishes them in each RepairState, for the command line.
type Defaults struct {
	// AllNodePools treats a missing block as an empty one.
	AllNodePools bool `json:"allNodePools,omitempty"`
	// Policies are the provider's, under the controller's feature gates.
	Policies []cloudprovider.RepairPolicy `json:"policies,omitempty"`
}

// Parse reads one NodePool. A bad repair block is no error here: it makes the pool Invalid.
func Parse(object *unstructured.Unstructured, defaults Defaults) (*Pool, error) {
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
	return Configure(nodePool, extra.Spec.Disruption.Repair, defaults), nil
}

// Configure gives a NodePool its block, which may be nil.
func Configure(nodePool *v1.NodePool, block *json.RawMessage, defaults Defaults) *Pool {
	pool := &Pool{NodePool: nodePool, Block: block, Defaults: defaults, State: migrated(nodePool)}
	if block == nil && !defaults.AllNodePools {
		return pool
	}
	var err error
	pool.Implied = block == nil
	if pool.Config, err = compile(lo.FromPtrOr(block, json.RawMessage("{}")), defaults); err != nil {
		Disable(pool, err)
	}
	pool.Config.Storms = pool.State.Storms()
	if request, ok := pool.Spec.Template.Annotations[v1alpha1.RequestedAnnotationKey]; ok {
		pool.Config.TemplateRequest = &request
	}
	return pool
}

func compile(raw json.RawMessage, defaults Defaults) (*Config, error) {
	var block v1alpha1.Repair
	if err := json.Unmarshal(raw, &block); err != nil {
		return nil, fmt.Errorf("%s: %s", Path, text.Clean(err.Error(), text.Quote))
	}
	return Compile(block, defaults.Policies)
}

// Disable makes the pool ours, and Invalid for that reason.
func Disable(pool *Pool, why error) {
	pool.Invalid = why
	pool.Config = lo.Must(Compile(v1alpha1.Repair{Mode: v1alpha1.ModeDisabled}, nil))
}
