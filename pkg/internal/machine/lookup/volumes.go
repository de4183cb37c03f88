package lookup

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// The indexes that we add to upstream's: of PersistentVolumes by their pins, and of pods by their claims.
const (
	PinIndex   = "repair.pin"
	claimIndex = "repair.claim"
)

// Index adds them to a cache.
func Index(ctx context.Context, cache client.FieldIndexer) error {
	return errors.Join(index(ctx, cache, &corev1.PersistentVolume{}, PinIndex, machine.Pins), index(ctx, cache, &corev1.Pod{}, claimIndex, machine.ClaimsOf))
}

func index[T client.Object](ctx context.Context, cache client.FieldIndexer, kind T, name string, values func(T) []string) error {
	return cache.IndexField(ctx, kind, name, func(o client.Object) []string {
		if typed, ok := o.(T); ok {
			return values(typed)
		}
		return nil
	})
}

// LocalClaims returns the claims whose volumes only this Node can reach.
func LocalClaims(ctx context.Context, cache client.Reader, node *corev1.Node) ([]machine.LocalClaim, error) {
	s := &storage{ctx: ctx, cache: cache, labelled: map[[2]string][]*corev1.Node{}}
	claims := machine.LocalClaims(node, s)
	if s.err != nil {
		return nil, fmt.Errorf("looking for local volumes, %w", s.err)
	}
	return claims, nil
}

// storage is a machine.Storage for one lookup, which keeps its errors for the end.
type storage struct {
	ctx      context.Context
	cache    client.Reader
	labelled map[[2]string][]*corev1.Node
	err      error
}

func (s *storage) Pinned(value string) []*corev1.PersistentVolume {
	var list corev1.PersistentVolumeList
	s.err = errors.Join(s.err, s.cache.List(s.ctx, &list, client.MatchingFields{PinIndex: value}, client.UnsafeDisableDeepCopy))
	return lo.ToSlicePtr(list.Items)
}

func (s *storage) Claim(key client.ObjectKey) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{}
	err := s.cache.Get(s.ctx, key, claim, client.UnsafeDisableDeepCopy)
	s.err = errors.Join(s.err, client.IgnoreNotFound(err))
	return lo.Ternary(err == nil, claim, nil)
}

func (s *storage) Labelled(key, value string) []*corev1.Node {
	label := [2]string{key, value}
	if !lo.HasKey(s.labelled, label) {
		var list corev1.NodeList
		s.err = errors.Join(s.err, s.cache.List(s.ctx, &list, client.MatchingLabels{key: value}, client.UnsafeDisableDeepCopy))
		s.labelled[label] = lo.ToSlicePtr(list.Items)
	}
	return s.labelled[label]
}

// Users lists the pods that mount a claim of that name. They are the cache's own.
func Users(ctx context.Context, cache client.Reader, claim machine.LocalClaim) ([]*corev1.Pod, error) {
	var list corev1.PodList
	if err := cache.List(ctx, &list, client.MatchingFields{claimIndex: claim.Key().String()}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing pods, %w", err)
	}
	return lo.ToSlicePtr(list.Items), nil
}
