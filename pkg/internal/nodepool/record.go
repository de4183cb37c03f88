package nodepool

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// ownManager is the field manager of Karpenter's writes, and so of ours.
const ownManager = "karpenter"

// Record is the contents of a RepairState.
type Record struct {
	Seen  Seen
	State State
}

// Seen is a NodePool as it was last seen.
type Seen struct {
	UID      types.UID        `json:"uid"`
	Spec     v1.NodePoolSpec  `json:"spec"`
	Block    *json.RawMessage `json:"repair,omitempty"`
	Defaults Defaults         `json:"defaults"`
	// Writers holds when each field manager had last written the pool.
	Writers map[string]metav1.Time `json:"writers,omitempty"`
}

// RecordOf reads a RepairState. As with an annotation, a part that is unreadable counts as missing.
func RecordOf(object *v1alpha1.RepairState) Record {
	return Record{Seen: decode[Seen](object.Spec.NodePool), State: decode[State](object.Spec.State)}
}

// Spec returns the record as a RepairState holds it.
func (r Record) Spec() v1alpha1.RepairStateSpec {
	return v1alpha1.RepairStateSpec{NodePool: encode(r.Seen), State: encode(r.State)}
}

// DeletedPool returns the pool that the record stands for once its NodePool is gone, or nil if it does not say.
func (r Record) DeletedPool(name string, defaults Defaults) *Pool {
	if r.Seen.Spec.Template.Spec.NodeClassRef == nil {
		return nil
	}
	nodePool := &v1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name, UID: r.Seen.UID}, Spec: r.Seen.Spec}
	return Configure(nodePool, r.Seen.Block, defaults).WithState(r.State).AsDeleted()
}

// Equal reports whether both would be stored alike.
func (s State) Equal(other State) bool { return storedAlike(s, other) }

// Equal reports whether both would be stored alike.
func (s Seen) Equal(other Seen) bool { return storedAlike(s, other) }

// WritersSince names the field managers that have written the pool since it was seen before. The API server notes only
// those that set a field, and not one that only removed some.
func (s Seen) WritersSince(before Seen) []string {
	return slices.Sorted(slices.Values(lo.Keys(lo.PickBy(s.Writers, func(manager string, at metav1.Time) bool {
		return at.After(before.Writers[manager].Time)
	}))))
}

// Seen returns what is to be remembered of the pool.
func (p *Pool) Seen() Seen {
	seen := Seen{UID: p.UID, Spec: p.Spec, Block: p.Block, Defaults: p.Defaults, Writers: map[string]metav1.Time{}}
	seen.Spec.Replicas = nil // or each scaling would cost a write
	for _, entry := range p.ManagedFields {
		if entry.Subresource != "" || entry.Manager == ownManager {
			continue
		}
		if at := lo.FromPtr(entry.Time); at.After(seen.Writers[entry.Manager].Time) {
			seen.Writers[entry.Manager] = at
		}
	}
	return seen
}

// WithState returns a copy of the pool that has that state.
func (p *Pool) WithState(state State) *Pool {
	out := *p
	out.State = state
	if p.OptedIn() {
		out.Config = new(*p.Config)
		out.Config.Storms = state.Storms()
	}
	return &out
}

// AsDeleted returns a copy of the pool that asks for no nodes, and has no annotation that would need an answer.
func (p *Pool) AsDeleted() *Pool {
	out := *p
	out.NodePool = p.DeepCopy()
	out.Deleted = true
	out.Annotations = nil
	out.Spec.Replicas = nil
	return &out
}

func encode[T any](value T) runtime.RawExtension {
	return runtime.RawExtension{Raw: lo.Must(json.Marshal(value))}
}

func decode[T any](stored runtime.RawExtension) T {
	var value T
	if json.Unmarshal(stored.Raw, &value) != nil {
		return lo.Empty[T]()
	}
	return value
}

// storedAlike goes by the JSON, in which times are whole seconds, and not by its bytes, as the API server sorts the keys.
func storedAlike[T any](a, b T) bool {
	return reflect.DeepEqual(decode[any](encode(a)), decode[any](encode(b)))
}
