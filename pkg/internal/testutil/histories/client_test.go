package histories_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// api is the API server, or the cache of it. It serves the calls that the controllers make, and panics on any other.
// A machine's NodeClaim, Node and local volume all have the same name.
type api struct {
	client.Client
	c    *cluster
	live bool
}

func notFound(name string) error { return apierrors.NewNotFound(schema.GroupResource{}, name) }

func conflict(name string) error {
	return apierrors.NewConflict(schema.GroupResource{}, name, errors.New("the object has changed"))
}

func (a api) node(m *host) *corev1.Node {
	if !a.live {
		return m.cachedNode()
	}
	a.c.lagNoticed = a.c.lagNoticed || m.staleNode != nil
	return m.Node
}

// hostOf returns the machine that an object of that kind and name belongs to, or nil.
func (c *cluster) hostOf(kind client.Object, key client.ObjectKey) *host {
	switch kind.(type) {
	case *corev1.Pod:
		return lo.FindOrElse(c.machines, nil, func(m *host) bool { return m.pod != nil && client.ObjectKeyFromObject(m.pod) == key })
	case *corev1.PersistentVolumeClaim:
		return c.holder(key)
	}
	return c.find(key.Name)
}

func (a api) Get(_ context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	if out, ok := object.(*v1.NodePool); ok {
		a.c.findPool(key.Name).DeepCopyInto(out)
		return nil
	}
	m := a.c.hostOf(object, key)
	if m == nil || m.gone {
		return notFound(key.Name)
	}
	switch out := object.(type) {
	case *v1.NodeClaim:
		m.Claim.DeepCopyInto(out)
	case *corev1.Pod:
		m.pod.DeepCopyInto(out)
	case *corev1.PersistentVolumeClaim:
		*out = *m.disk.claim
	case *corev1.PersistentVolume:
		if m.disk == nil {
			return notFound(key.Name)
		}
		*out = *m.disk.volume
	case *corev1.Node:
		node := a.node(m)
		if node == nil {
			return notFound(key.Name)
		}
		if *out = *node; len(opts) == 0 {
			node.DeepCopyInto(out)
		}
	default:
		panic(fmt.Sprintf("get of %T", object))
	}
	return nil
}

// List shares what the items point to, as a cache does with UnsafeDisableDeepCopy.
func (a api) List(_ context.Context, list client.ObjectList, opts ...client.ListOption) error {
	machines, unscheduled := a.c.machines, false
	var namespace *pool
	for _, opt := range opts {
		switch opt := opt.(type) {
		case client.MatchingFields:
			for _, value := range opt {
				unscheduled = value == ""
				machines = lo.Filter(machines, func(m *host, _ int) bool { return m.goesBy(value) })
			}
		case client.InNamespace:
			namespace = a.c.findPool(string(opt))
		case client.UnsafeDisableDeepCopyOption:
		default:
			panic(fmt.Sprintf("list with %T", opt))
		}
	}
	switch out := list.(type) {
	case *v1.NodeClaimList:
		out.Items = items(machines, func(m *host) *v1.NodeClaim { return m.Claim })
	case *corev1.NodeList:
		out.Items = items(machines, a.node)
	case *corev1.PodList:
		if namespace != nil {
			out.Items = a.c.podsIn(namespace)
			break
		}
		out.Items = items(machines, func(m *host) *corev1.Pod { return m.pod })
		for _, p := range lo.Ternary(unscheduled, a.c.pools, nil) {
			out.Items = append(out.Items, lo.FromSlicePtr(p.waiting)...)
		}
	case *storagev1.VolumeAttachmentList:
		out.Items = items(machines, func(m *host) *storagev1.VolumeAttachment { return m.volume })
	case *policyv1.PodDisruptionBudgetList:
		out.Items = a.c.budgets()
	case *appsv1.StatefulSetList:
		out.Items = []appsv1.StatefulSet{namespace.statefulSet()}
	case *corev1.PersistentVolumeList:
		for _, m := range machines {
			if m.disk != nil && !m.gone {
				out.Items = append(out.Items, *m.disk.volume)
			}
		}
	default:
		panic(fmt.Sprintf("list of %T", list))
	}
	return nil
}

// goesBy reports whether an index has the machine's objects under that value.
func (m *host) goesBy(value string) bool {
	if m.disk != nil && client.ObjectKeyFromObject(m.disk.claim).String() == value {
		return true
	}
	return m.Claim.Name == value || m.Claim.Status.ProviderID == value
}

func items[T any](machines []*host, of func(*host) *T) []T {
	out := make([]T, 0, len(machines))
	for _, m := range machines {
		if object := of(m); object != nil && !m.gone {
			out = append(out, *object)
		}
	}
	return out
}

func (a api) Patch(_ context.Context, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
	return a.patch(object, patch, false)
}

func (a api) Status() client.SubResourceWriter { return statusAPI{a: a} }

// SubResource serves the dry run of an eviction, which no webhook here denies.
func (api) SubResource(string) client.SubResourceClient { return evictionAPI{} }

type evictionAPI struct{ client.SubResourceClient }

func (evictionAPI) Create(context.Context, client.Object, client.Object, ...client.SubResourceCreateOption) error {
	return nil
}

type statusAPI struct {
	client.SubResourceWriter
	a api
}

func (s statusAPI) Patch(_ context.Context, object client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
	return s.a.patch(object, patch, true)
}

var rawPatch = reflect.TypeOf(client.RawPatch(types.MergePatchType, nil))

// patched returns the object to store. A raw patch sets annotations, with no lock. Any other is taken to be locked, so
// that its result is the object that was sent, and no JSON need be worked out.
func patched[T kube.Object[T]](stored, sent T, patch client.Patch) (T, error) {
	if reflect.TypeOf(patch) != rawPatch {
		if sent.GetResourceVersion() != stored.GetResourceVersion() {
			return stored, conflict(sent.GetName())
		}
		return sent.DeepCopy(), nil
	}
	var body struct {
		Metadata struct{ Annotations map[string]*string }
	}
	lo.Must0(json.Unmarshal(lo.Must(patch.Data(sent)), &body))
	out, annotations := stored.DeepCopy(), lo.Assign(stored.GetAnnotations())
	for key, value := range body.Metadata.Annotations {
		if delete(annotations, key); value != nil {
			annotations[key] = *value
		}
	}
	out.SetAnnotations(annotations)
	return out, nil
}

func (a api) patch(object client.Object, patch client.Patch, status bool) error {
	if sent, ok := object.(*v1.NodePool); ok {
		return a.patchPool(sent, patch, status)
	}
	return a.write(object, func(m *host) error {
		switch sent := object.(type) {
		case *v1.NodeClaim:
			return a.patchClaim(m, sent, patch, status)
		case *corev1.Node:
			return a.patchNode(m, sent, patch, status)
		case *corev1.Pod:
			return nil // nothing here reads the condition that it adds
		}
		panic(fmt.Sprintf("patch of %T", object))
	})
}

// write makes one write to a machine's objects, if the controller lives to, and checks the change of phase.
func (a api) write(object client.Object, change func(*host) error) error {
	if !a.c.write() {
		return errCrashed
	}
	m := a.c.hostOf(object, client.ObjectKeyFromObject(object))
	if m == nil || m.gone {
		return notFound(object.GetName())
	}
	defer a.c.checkTransition(m, m.Phase())
	return change(m)
}

func (a api) patchPool(sent *v1.NodePool, patch client.Patch, status bool) error {
	if !a.c.writePool() {
		return errCrashed
	}
	p := a.c.findPool(sent.Name)
	next, err := patched(p.NodePool, sent, patch)
	if err != nil {
		return err
	}
	if status {
		a.c.putPool(p, func(p *nodepool.Pool) { p.Status = next.Status })
	} else {
		a.c.editPool(p, func(p *nodepool.Pool) { p.ObjectMeta, p.Spec = next.ObjectMeta, next.Spec })
	}
	p.DeepCopyInto(sent)
	return nil
}

func (a api) patchClaim(m *host, sent *v1.NodeClaim, patch client.Patch, status bool) error {
	next, err := patched(m.Claim, sent, patch)
	if err != nil {
		return err
	}
	if status {
		next.ObjectMeta, next.Spec = m.Claim.ObjectMeta, m.Claim.Spec
	} else {
		next.Status = m.Claim.Status
	}
	if !m.preserved && next.Annotations[v1alpha1.PreservedKey] != "" {
		a.c.checkTakeDown(m)
		a.c.noteEnded(m)
	} else if !m.rebooting && machine.Is(next, v1.ConditionTypeRebooting) {
		a.c.checkTakeDown(m)
	}
	a.c.putClaim(m, next)
	next.DeepCopyInto(sent)
	return nil
}

func (a api) patchNode(m *host, sent *corev1.Node, patch client.Patch, status bool) error {
	if m.Node == nil {
		return notFound(sent.Name)
	}
	// Whoever writes to a Node that lags gets a conflict, or waits to see the write.
	a.c.lagNoticed = a.c.lagNoticed || m.staleNode != nil
	next, err := patched(m.Node, sent, patch)
	if err != nil {
		return err
	}
	if status {
		next.ObjectMeta, next.Spec = m.Node.ObjectMeta, m.Node.Spec
	} else {
		next.Status = m.Node.Status
	}
	if outOfService(next) {
		a.c.checkRelease(m, "its Node is tainted out of service")
	}
	a.c.putNode(m, next)
	next.DeepCopyInto(sent)
	return nil
}

func (a api) Delete(_ context.Context, object client.Object, opts ...client.DeleteOption) error {
	options := (&client.DeleteOptions{}).ApplyOptions(opts)
	if len(options.DryRun) > 0 {
		return nil
	}
	unmet := func(stored client.Object) bool {
		want := lo.FromPtr(options.Preconditions)
		return want.UID != nil && *want.UID != stored.GetUID() || want.ResourceVersion != nil && *want.ResourceVersion != stored.GetResourceVersion()
	}
	return a.write(object, func(m *host) error {
		switch object.(type) {
		case *v1.NodeClaim:
			if unmet(m.Claim) {
				return conflict(object.GetName())
			}
			if !m.Deleting() {
				a.c.checkTakeDown(m)
				a.c.noteEnded(m)
				if m.drifting { // it has no repair, so only the cause that the ledger stores says whose doing this is
					a.c.edit(m, func(m *machine.Machine) {
						machine.CauseOf.Set(m.Claim, machine.Cause{Reason: v1alpha1.ReasonUnhealthy})
					})
				}
			}
			a.c.deleteClaim(m)
		case *corev1.Pod:
			switch {
			case unmet(m.pod):
				return conflict(object.GetName())
			case *options.GracePeriodSeconds > 0:
				grace := time.Duration(*options.GracePeriodSeconds) * time.Second
				a.c.checkForcedDeletion(m, grace)
				a.c.deletePod(m, grace)
			default:
				a.c.checkRelease(m, "its pod is force-deleted")
				a.c.putPod(m, nil)
			}
		case *corev1.PersistentVolumeClaim:
			a.c.deleteDisk(m)
		default:
			panic(fmt.Sprintf("delete of %T", object))
		}
		return nil
	})
}
