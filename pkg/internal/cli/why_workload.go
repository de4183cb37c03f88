package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/view"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// question is what `why` was asked. home is the namespace of the kubeconfig's context.
type question struct{ name, namespace, home string }

// target is a pod or a workload. An empty kind or namespace stands for any.
type target struct{ kind, namespace, name string }

var shortKinds = map[string]string{"po": "pod", "deploy": "deployment", "sts": "statefulset", "rs": "replicaset", "rc": "replicationcontroller"}

// readings lists what the name may mean, likeliest first: NAME, KIND/NAME as kubectl takes it, or NAMESPACE/NAME as we print it.
func (q question) readings() []target {
	prefix, name, qualified := strings.Cut(q.name, "/")
	if !qualified {
		return []target{{"pod", q.namespace, q.name}, {"", q.namespace, q.name}}
	}
	kind, _, _ := strings.Cut(strings.ToLower(prefix), ".")
	all := []target{{cmp.Or(shortKinds[kind], kind), q.namespace, name}, {strings.TrimSuffix(kind, "s"), q.namespace, name}}
	if q.namespace == "" || q.namespace == prefix {
		all = append(all, target{"pod", prefix, name}, target{"", prefix, name})
	}
	return lo.Uniq(all)
}

func (t target) matches(w v1alpha1.Workload) bool {
	if cmp.Or(t.namespace, w.Namespace) != w.Namespace {
		return false
	}
	if t.kind == "pod" && slices.Contains(w.Pods, t.name) {
		return true
	}
	return t.name == w.Name && strings.EqualFold(cmp.Or(t.kind, w.Kind), w.Kind)
}

// mention is a record that names the target.
type mention struct {
	owner    view.Owner
	machine  string
	incident *v1alpha1.NodeIncident
	at       time.Time
	// lost is set if it cost the target a pod.
	lost bool
}

// mentions lists them newest first. A termination knows pods only, and not their owners.
func (a archive) mentions(t target) []mention {
	var all []mention
	told := map[string]bool{}
	for _, i := range a.incidents {
		for _, w := range i.Spec.Workloads {
			if !t.matches(w) {
				continue
			}
			all = append(all, mention{view.OwnerOf(w), i.Spec.Machine, i, i.Spec.BeganAt.Time, !w.DownAt.IsZero()})
			if !w.DownAt.IsZero() && record.Fatal(i.Spec.Outcome) {
				told[i.Spec.Machine] = true
			}
		}
	}
	for _, r := range lo.Ternary(t.kind == "pod", a.records, nil) {
		for _, pod := range r.Spec.Pods {
			if namespace, name, _ := strings.Cut(pod, "/"); name == t.name && cmp.Or(t.namespace, namespace) == namespace && !told[r.Name] {
				all = append(all, mention{view.OwnerOf(v1alpha1.Workload{Kind: "Pod", Namespace: namespace, Name: name}), r.Name, nil, r.Spec.Time.Time, true})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b mention) int { return b.at.Compare(a.at) })
	return all
}

// workloadStory tells of the last node that a pod or a workload lost.
func workloadStory(ctx context.Context, c *cluster.Cluster, known archive, q question) (answer, error) {
	for _, t := range q.readings() {
		found := known.mentions(t)
		if t.kind == "pod" && t.name != "" && !slices.ContainsFunc(found, in(cmp.Or(t.namespace, q.home))) {
			// A pod that took the place of a lost one is on no record, but its owner is.
			if pod := c.Pod(ctx, cmp.Or(t.namespace, q.home), t.name); pod != nil {
				owner := machine.OwnerOf(pod)
				found = known.mentions(target{owner.Kind, owner.Namespace, owner.Name})
				if len(found) == 0 {
					return hostStory(ctx, c, known, pod.Namespace+"/"+pod.Name, pod.Spec.NodeName)
				}
			}
		}
		if slices.ContainsFunc(found, in(q.home)) {
			found = lo.Filter(found, func(m mention, _ int) bool { return in(q.home)(m) })
		}
		switch namespaces := lo.UniqMap(found, func(m mention, _ int) string { return m.owner.Namespace }); {
		case len(namespaces) > 1:
			return nil, fmt.Errorf("%q is in the namespaces %s; choose one with --namespace", q.name, text.List(namespaces))
		case len(namespaces) == 1:
			return mentionedStory(ctx, c, known, found), nil
		}
	}
	return nil, fmt.Errorf("found no machine and no record named %q; give %s, or a pod or a workload that was on a node that failed", q.name, machineNames)
}

func in(namespace string) func(mention) bool {
	return func(m mention) bool { return m.owner.Namespace == namespace }
}

func mentionedStory(ctx context.Context, c *cluster.Cluster, known archive, found []mention) view.Story {
	chosen := lo.FindOrElse(found, found[0], func(m mention) bool { return m.lost })
	subject := known.subject(chosen.machine, chosen.incident)
	subject.Others = lo.Without(lo.UniqMap(found, func(m mention, _ int) *v1alpha1.NodeIncident { return m.incident }), nil, subject.Incident)
	story := tell(ctx, c, known.State, subject)
	story.Workload = &chosen.owner
	return story
}

// hostStory answers for a pod that no failure has touched.
func hostStory(ctx context.Context, c *cluster.Cluster, known archive, pod, node string) (answer, error) {
	if len(known.Named(node)) == 0 {
		return nil, fmt.Errorf("no record names the pod %s or its owner, and it is on no node of Karpenter's", pod)
	}
	c.Warn(fmt.Sprintf("no record names the pod %s or its owner; this is the node that it is on", pod))
	return tell(ctx, c, known.State, known.named(node)[0]), nil
}
