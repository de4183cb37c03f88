package lookup

import (
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// pdbsIn returns the PodDisruptionBudgets of those namespaces, in order of name.
func pdbsIn(ctx context.Context, reader client.Reader, namespaces sets.Set[string]) ([]machine.PDB, error) {
	if len(namespaces) == 0 {
		return nil, nil
	}
	var list policyv1.PodDisruptionBudgetList
	if err := reader.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, &ListError{"poddisruptionbudgets.policy", err}
	}
	var pdbs []machine.PDB
	for name, budgets := range lo.GroupBy(lo.ToSlicePtr(list.Items), (*policyv1.PodDisruptionBudget).GetNamespace) {
		if !namespaces.Has(name) {
			continue
		}
		n, err := readNamespace(ctx, reader, name)
		if err != nil {
			return nil, err
		}
		for _, budget := range budgets {
			pods := n.selected(budget.Spec.Selector)
			pdbs = append(pdbs, machine.PDBOf(budget, pods, n.owners(pods)))
		}
	}
	slices.SortFunc(pdbs, func(a, b machine.PDB) int { return strings.Compare(a.Name, b.Name) })
	return pdbs, nil
}

type namespace struct {
	pods []*corev1.Pod
	sets map[string]*appsv1.StatefulSet
	// byLabel saves trying every selector on every pod. It is by key and then by value, and is filled as needed.
	byLabel map[string]map[string][]*corev1.Pod
}

func readNamespace(ctx context.Context, reader client.Reader, name string) (*namespace, error) {
	var pods corev1.PodList
	if err := reader.List(ctx, &pods, client.InNamespace(name), client.UnsafeDisableDeepCopy); err != nil {
		return nil, &ListError{"pods", err}
	}
	n := &namespace{pods: lo.ToSlicePtr(pods.Items), byLabel: map[string]map[string][]*corev1.Pod{}}
	if !slices.ContainsFunc(n.pods, machine.IsStateful) {
		return n, nil
	}
	var owners appsv1.StatefulSetList
	if err := reader.List(ctx, &owners, client.InNamespace(name), client.UnsafeDisableDeepCopy); err != nil {
		return nil, &ListError{"statefulsets.apps", err}
	}
	n.sets = lo.KeyBy(lo.ToSlicePtr(owners.Items), (*appsv1.StatefulSet).GetName)
	return n, nil
}

func (n *namespace) selected(by *metav1.LabelSelector) []*corev1.Pod {
	selector, err := metav1.LabelSelectorAsSelector(by)
	if err != nil {
		return nil // as for an eviction
	}
	candidates := n.pods
	for key, value := range lo.FromPtr(by).MatchLabels {
		if n.byLabel[key] == nil {
			n.byLabel[key] = lo.GroupBy(n.pods, func(pod *corev1.Pod) string { return pod.Labels[key] })
		}
		if labelled := n.byLabel[key][value]; len(labelled) < len(candidates) {
			candidates = labelled
		}
	}
	return lo.Filter(candidates, func(pod *corev1.Pod, _ int) bool { return selector.Matches(labels.Set(pod.Labels)) })
}

func (n *namespace) owners(pods []*corev1.Pod) []*appsv1.StatefulSet {
	return lo.Compact(lo.UniqMap(pods, func(pod *corev1.Pod, _ int) *appsv1.StatefulSet {
		name, _ := machine.StatefulSetOf(pod)
		return n.sets[name]
	}))
}
