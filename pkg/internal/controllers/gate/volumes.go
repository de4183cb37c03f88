package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// strandPatience is how long a Node is kept while its stranded claims cannot be stored.
const strandPatience = time.Minute

// strand stores the local claims of an instance whose end is confirmed, while its Node still says which they are.
func (g *Gate) strand(ctx context.Context, m machine.Machine, goneAt time.Time) error {
	stranded, err := g.strandedBy(ctx, m, goneAt)
	if err == nil && len(stranded) > 0 {
		err = g.EditStranded(ctx, m.PoolName(), func(stored []machine.Stranded) []machine.Stranded {
			all := lo.UniqBy(append(stored, stranded...), func(s machine.Stranded) machine.LocalClaim { return s.LocalClaim })
			return all[max(len(all)-machine.MaxStranded, 0):]
		})
		// At once, before the Node's name can pass to another machine. What fails is tried again from the store.
		for i, refusal := range g.FreeClaims(ctx, m.PoolName(), stranded) {
			if refusal != nil {
				g.Events.Warning(m, v1alpha1.EventClaimStranded, DescribeStranded(stranded[i], refusal))
			}
		}
	}
	if err != nil && g.Clock.Since(goneAt) > strandPatience {
		log.FromContext(ctx).Error(err, "failed storing stranded claims")
		return nil
	}
	return err
}

func (g *Gate) strandedBy(ctx context.Context, m machine.Machine, goneAt time.Time) (stranded []machine.Stranded, _ error) {
	claims, err := lookup.LocalClaims(ctx, g.Client, m.Node)
	if err != nil {
		return nil, err
	}
	deletedAt := lo.CoalesceOrEmpty(m.Node.DeletionTimestamp, m.Claim.DeletionTimestamp)
	for _, claim := range claims {
		var volume corev1.PersistentVolume
		users, err := lookup.Users(ctx, g.Client, claim)
		if err = errors.Join(err, g.Client.Get(ctx, client.ObjectKey{Name: claim.Volume}, &volume)); err != nil {
			return nil, err
		}
		// A later volume may lie on a new machine that has taken the name.
		if !deletedAt.Before(&volume.CreationTimestamp) {
			stranded = append(stranded, machine.Stranded{
				LocalClaim: claim, Pool: m.PoolName(), Node: m.Node.Name, Names: machine.Names(m.Node), ProviderID: m.Node.Spec.ProviderID,
				Since: metav1.NewTime(goneAt), Pod: machine.StatefulPod(users),
			})
		}
	}
	return stranded, nil
}

// EditStranded changes a pool's stranded claims.
func (g *Gate) EditStranded(ctx context.Context, name string, edit func([]machine.Stranded) []machine.Stranded) error {
	g.stranding.Lock()
	defer g.stranding.Unlock()
	// A pass may store the rest of the state meanwhile.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		pool := g.Pools.All(ctx)[name]
		if pool == nil {
			return nil
		}
		state := pool.State
		state.Stranded = edit(slices.Clone(state.Stranded))
		if state.Equal(pool.State) {
			return nil
		}
		return g.Pools.Store(ctx, pool, state)
	})
}

// ErrKept means that the pool leaves its stranded claims to a person.
var ErrKept = errors.New("the NodePool does not release local volumes")

// FreeClaims deletes stranded claims if a fresh read of their pool allows it, and returns for each why it did not.
func (g *Gate) FreeClaims(ctx context.Context, pool string, stranded []machine.Stranded) []error {
	err := g.Pools.Refresh(ctx, pool)
	if err == nil && !decide.ReleasesClaims(g.Pools.All(ctx)[pool]) {
		err = ErrKept
	}
	return kube.Each(stranded, func(s machine.Stranded) error {
		if err != nil {
			return err
		}
		return g.free(ctx, s)
	})
}

// DescribeStranded adds why the claim was not deleted, if it should have been.
func DescribeStranded(s machine.Stranded, refusal error) string {
	switch {
	case errors.Is(refusal, ErrKept):
		return s.Describe()
	case apierrors.IsForbidden(refusal):
		return fmt.Sprintf("%s. localVolumes: Release needs permission to delete persistentvolumeclaims, which the chart's value localVolumes.allowRelease grants: %s", s.Describe(), text.Error(refusal))
	}
	return fmt.Sprintf("%s. It was not deleted: %s", s.Describe(), text.Error(refusal))
}

func (g *Gate) free(ctx context.Context, s machine.Stranded) error {
	claim := &corev1.PersistentVolumeClaim{}
	switch err := g.Live.Get(ctx, s.Key(), claim); {
	case apierrors.IsNotFound(err):
	case err != nil, claim.UID != s.UID:
		return err
	case claim.DeletionTimestamp.IsZero():
		if err := g.unreachable(ctx, s, claim.Spec.VolumeName); err != nil {
			return err
		}
		if err := g.Client.Delete(ctx, claim, client.Preconditions{UID: &s.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
		log.FromContext(ctx).Info("deleted stranded claim", "PersistentVolumeClaim", s.Key().String(), "PersistentVolume", s.Volume)
		if pool := g.Pools.All(ctx)[s.Pool]; pool != nil {
			g.Events.Event(pool.NodePool, corev1.EventTypeNormal, v1alpha1.EventClaimReleased,
				fmt.Sprintf("Deleted the claim %s, whose local volume went with the node %s, so that its owner makes a new one", s.Key(), s.Node))
		}
	}
	return g.restartUsers(ctx, s.LocalClaim)
}

// restartUsers deletes the pods that wait for a deleted claim. A StatefulSet does not watch claims, and a pod that has a
// node keeps the old one from going.
func (g *Gate) restartUsers(ctx context.Context, claim machine.LocalClaim) error {
	users, err := lookup.Users(ctx, g.Client, claim)
	for _, pod := range users {
		if pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp.IsZero() && machine.IsStateful(pod) {
			if failed := g.Client.Delete(ctx, pod.DeepCopy(), client.Preconditions{UID: &pod.UID}); !kube.Raced(failed) {
				err = errors.Join(err, failed)
			}
		}
	}
	return err
}

// unreachable returns an error if a Node whose instance is not confirmed to have ended can reach the volume as it is now.
func (g *Gate) unreachable(ctx context.Context, s machine.Stranded, name string) error {
	var volume corev1.PersistentVolume
	if err := g.Live.Get(ctx, client.ObjectKey{Name: name}, &volume); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !lo.Some(machine.Pins(&volume), s.Names) {
		return fmt.Errorf("the volume %s is not tied to that node", name)
	}
	selector, err := nodeaffinity.NewNodeSelector(volume.Spec.NodeAffinity.Required)
	var nodes corev1.NodeList
	if err = errors.Join(err, g.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	if i := slices.IndexFunc(nodes.Items, func(n corev1.Node) bool { return selector.Match(&n) && machine.FenceOf.Value(&n).GoneAt.IsZero() }); i >= 0 {
		return fmt.Errorf("the node %s matches the affinity of its volume, and may be running", nodes.Items[i].Name)
	}
	return nil
}
