package sim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

// Host is one node as Karpenter, Kubernetes and the simulator each see it, at the time of the look-up.
type Host struct {
	NodeClaim *karpv1.NodeClaim
	Node      *corev1.Node
	Machine   *kubelet.Machine
}

// HostOf returns the host that a pod is bound to.
func (c *Cluster) HostOf(ctx context.Context, pod *corev1.Pod) (Host, error) {
	return c.Host(ctx, pod.Spec.NodeName)
}

// Moved reports whether a pod really runs, and on none of those hosts. Its node name cannot tell, since names recur.
func (c *Cluster) Moved(pod *corev1.Pod, from ...Host) bool {
	m := c.Fleet.Running(pod)
	return m != nil && !slices.ContainsFunc(from, func(h Host) bool { return h.Machine == m })
}

// Host looks up a node by name. It fails unless the Node, its NodeClaim and its machine all exist.
func (c *Cluster) Host(ctx context.Context, node string) (Host, error) {
	h := Host{Node: &corev1.Node{}}
	if err := c.Client.Get(ctx, client.ObjectKey{Name: node}, h.Node); err != nil {
		return Host{}, err
	}
	if h.Machine = c.Fleet.Machine(h.Node.Spec.ProviderID); h.Machine == nil {
		return Host{}, fmt.Errorf("no machine runs node %q", node)
	}
	var err error
	h.NodeClaim, err = c.NodeClaimOf(ctx, h.Machine)
	return h, err
}

// NodeClaimOf returns a machine's NodeClaim, whether or not it has a Node.
func (c *Cluster) NodeClaimOf(ctx context.Context, m *kubelet.Machine) (*karpv1.NodeClaim, error) {
	claims, err := c.NodeClaims(ctx)
	if err != nil {
		return nil, err
	}
	for n := range claims {
		if claims[n].Status.ProviderID == m.Instance.ProviderID() {
			return &claims[n], nil
		}
	}
	return nil, fmt.Errorf("no NodeClaim has instance %s", m.Instance.ID)
}

// MachineOf returns a NodeClaim's machine, or nil if it has not launched.
func (c *Cluster) MachineOf(claim *karpv1.NodeClaim) *kubelet.Machine {
	return c.Fleet.Machine(claim.Status.ProviderID)
}

// NodeClaims lists every NodeClaim.
func (c *Cluster) NodeClaims(ctx context.Context) ([]karpv1.NodeClaim, error) {
	var list karpv1.NodeClaimList
	err := c.Client.List(ctx, &list)
	return list.Items, err
}

// Nodes lists every Node.
func (c *Cluster) Nodes(ctx context.Context) ([]corev1.Node, error) {
	var list corev1.NodeList
	err := c.Client.List(ctx, &list)
	return list.Items, err
}

// Pods lists a workload's pods, in any state, by name.
func (c *Cluster) Pods(ctx context.Context, app string) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := c.Client.List(ctx, &list, client.InNamespace(Namespace), client.MatchingLabels{AppLabel: app})
	return list.Items, err
}

// ReadyPods lists those of a workload's pods that the API shows as ready. A pod on a machine that has just died
// still is.
func (c *Cluster) ReadyPods(ctx context.Context, app string) ([]corev1.Pod, error) {
	pods, err := c.Pods(ctx, app)
	return slices.DeleteFunc(pods, func(p corev1.Pod) bool { return !kubelet.PodReady(&p) }), err
}

// Events returns an object's events in the order in which they first happened. The object may be gone, and needs
// only its name.
func (c *Cluster) Events(ctx context.Context, obj client.Object) ([]corev1.Event, error) {
	kind, err := c.Client.GroupVersionKindFor(obj)
	if err != nil {
		return nil, err
	}
	var list corev1.EventList
	err = c.Client.List(ctx, &list, client.MatchingFields{"involvedObject.kind": kind.Kind, "involvedObject.name": obj.GetName()})
	slices.SortFunc(list.Items, func(a, b corev1.Event) int {
		return cmp.Or(EventTime(a).Compare(EventTime(b)), cmp.Compare(a.Name, b.Name))
	})
	return list.Items, err
}

// EventTime returns when an event first happened. Its timestamps are whole seconds, but the recorder ends its name
// with the time in nanoseconds.
func EventTime(e corev1.Event) time.Time {
	suffix := e.Name[strings.LastIndex(e.Name, ".")+1:]
	if nanos, err := strconv.ParseInt(suffix, 16, 64); err == nil && len(suffix) == 16 {
		return time.Unix(0, nanos)
	}
	return e.CreationTimestamp.Time
}

// NodeCondition returns one of a Node's conditions, or the zero value.
func NodeCondition(node *corev1.Node, t corev1.NodeConditionType) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == t {
			return c
		}
	}
	return corev1.NodeCondition{}
}

// Edit reads obj, which needs only its name and namespace, calls change, and sends the difference as a merge patch.
func (c *Cluster) Edit(ctx context.Context, obj client.Object, change func()) error {
	if err := c.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
		return err
	}
	before, ok := obj.DeepCopyObject().(client.Object)
	if !ok {
		return fmt.Errorf("cannot copy a %T", obj)
	}
	change()
	return c.Client.Patch(ctx, obj, client.MergeFrom(before))
}

// Annotate sets an annotation; the empty value removes it.
func (c *Cluster) Annotate(ctx context.Context, obj client.Object, key, value string) error {
	return c.Edit(ctx, obj, func() {
		annotations := obj.GetAnnotations()
		if annotations == nil {
			annotations = map[string]string{}
		}
		if annotations[key] = value; value == "" {
			delete(annotations, key)
		}
		obj.SetAnnotations(annotations)
	})
}
