package show

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/journal"
)

// routine holds the reasons of NodeClaim events that only mirror a status condition, or that every node gets.
var routine = sets.New(
	karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized, karpv1.ConditionTypeConsistentStateFound,
	karpv1.ConditionTypeConsolidatable, karpv1.ConditionTypeDrifted, karpv1.ConditionTypeDisruptionReason, karpv1.ConditionTypeRebooting,
	karpv1.ConditionTypeDrained, karpv1.ConditionTypeVolumesDetached, karpv1.ConditionTypeInstanceTerminating,
	"Ready", "Unconsolidatable", "DisruptionBlocked", "Finalized",
)

// Timeline prints what happens in a cluster, in order, with the seconds since it began.
type Timeline struct {
	cluster *sim.Cluster
	began   time.Time
	printed int
	events  sets.Set[types.UID]
	nodes   map[string]string
}

// NewTimeline begins a timeline now.
func NewTimeline(c *sim.Cluster) *Timeline {
	return &Timeline{cluster: c, began: time.Now(), printed: len(c.Journal.Entries()), events: sets.New[types.UID](), nodes: map[string]string{}}
}

// Print prints what has happened since the last call.
func (t *Timeline) Print(ctx context.Context) error {
	events, err := t.newEvents(ctx)
	if err != nil {
		return err
	}
	nodes, err := t.nodeChanges(ctx)
	if err != nil {
		return err
	}
	simulated := t.cluster.Journal.Entries()[t.printed:]
	t.printed += len(simulated)
	entries := slices.Concat(events, nodes, simulated)
	slices.SortStableFunc(entries, func(a, b journal.Entry) int { return a.Time.Compare(b.Time) })
	for _, e := range entries {
		fmt.Printf("%6.1fs  %-9s  %s\n", e.Time.Sub(t.began).Seconds(), e.Source, e.Message)
	}
	return nil
}

func (t *Timeline) newEvents(ctx context.Context) ([]journal.Entry, error) {
	var list corev1.EventList
	if err := t.cluster.Client.List(ctx, &list, client.MatchingFields{"involvedObject.kind": "NodeClaim"}); err != nil {
		return nil, err
	}
	var entries []journal.Entry
	for _, e := range list.Items {
		at := sim.EventTime(e)
		if t.events.Has(e.UID) || at.Before(t.began) || routine.Has(e.Reason) {
			continue
		}
		t.events.Insert(e.UID)
		entries = append(entries, journal.Entry{Time: at, Source: "karpenter", Message: fmt.Sprintf("%s %s: %s", e.InvolvedObject.Name, e.Reason, e.Message)})
	}
	return entries, nil
}

// nodeChanges reports changes to the nodes. One that is new and healthy is no news: its kubelet has said so.
func (t *Timeline) nodeChanges(ctx context.Context) ([]journal.Entry, error) {
	nodes, err := t.cluster.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	var entries []journal.Entry
	report := func(node, what string) {
		entries = append(entries, journal.Entry{Time: time.Now(), Source: "node", Message: node + " " + what})
	}
	now := map[string]string{}
	for _, node := range nodes {
		now[node.Name] = describe(&node)
		if before, known := t.nodes[node.Name]; known && before != now[node.Name] {
			report(node.Name, now[node.Name])
		}
	}
	for name := range t.nodes {
		if _, ok := now[name]; !ok {
			report(name, "is gone")
		}
	}
	t.nodes = now
	return entries, nil
}

func describe(node *corev1.Node) string {
	state := "is Ready=" + string(sim.NodeCondition(node, corev1.NodeReady).Status)
	if instance := sim.NodeCondition(node, v1alpha1.NodeInstanceHealthy); instance.Status == corev1.ConditionFalse {
		state += fmt.Sprintf(", %s=False (%s)", instance.Type, instance.Reason)
	}
	if node.DeletionTimestamp != nil {
		state += ", deleting"
	}
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
		state += ", out of service"
	}
	return state
}
