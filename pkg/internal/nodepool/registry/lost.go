package registry

import (
	"encoding/json"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

// Why a pool that has lost its block is Invalid. The defaults, or stock's repair, may be just what the block ruled out.
var (
	// ErrSchemaMissing lasts until the pool has a block again: the CRD's return does not bring it back.
	ErrSchemaMissing = errors.New("the NodePool CRD was replaced by one without spec.disruption.repair, which dropped the block; " +
		"install the karpenter-repair CRDs, then apply the NodePool again")
	// ErrSchemaUnknown lasts until the schema has been read.
	ErrSchemaUnknown = errors.New("the repair block is gone, and the API server's OpenAPI document, " +
		"which shows whether the NodePool CRD dropped it, could not be read; trying again")
)

// disableIfLost disables a pool that had a block and has none. It goes by the object alone, so the hold is there before
// any controller sees the pool, and after a restart. It ends when the planner takes RepairReady off the pool, or makes
// it Defaulted.
func disableIfLost(pool *nodepool.Pool) {
	if pool.OptedIn() && !pool.Implied {
		return
	}
	switch ready := machine.Condition(pool.Status.Conditions, v1alpha1.ConditionRepairReady); {
	case ready.Reason == v1alpha1.RepairSchemaMissing || blockIsManaged(pool):
		nodepool.Disable(pool, ErrSchemaMissing)
	case ready.Type != "" && ready.Reason != v1alpha1.RepairDefaulted:
		nodepool.Disable(pool, ErrSchemaUnknown)
	}
}

// Explained returns the pool as it is once the schema has said why its block is gone. It asks only about such a pool.
func (r *Registry) Explained(pool *nodepool.Pool, schemaMissing func() (bool, error)) *nodepool.Pool {
	if !errors.Is(pool.Invalid, ErrSchemaUnknown) {
		return pool
	}
	missing, err := schemaMissing()
	if err != nil {
		return pool
	}
	out := nodepool.Configure(pool.NodePool, nil, r.defaults).WithState(pool.State)
	out.Pause, out.Deleted = pool.Pause, pool.Deleted
	if missing {
		nodepool.Disable(out, ErrSchemaMissing)
	}
	return out
}

// blockIsManaged reports whether a field manager lists the block. Whoever removes a block takes it off those lists;
// a CRD that drops it does not.
func blockIsManaged(pool metav1.Object) bool {
	return slices.ContainsFunc(pool.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		var fields struct {
			Spec struct {
				Disruption struct {
					Repair *struct{} `json:"f:repair"`
				} `json:"f:disruption"`
			} `json:"f:spec"`
		}
		return entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec.Disruption.Repair != nil
	})
}
