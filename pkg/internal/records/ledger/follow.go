package ledger

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpentermetrics "sigs.k8s.io/karpenter/pkg/metrics"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/metrics"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// witness keeps the last version of each deleting object. The final steps are written on it only milliseconds before it
// goes, so polling alone would miss them.
func (l *Ledger) witness() handler.Funcs {
	keep := func(o client.Object) {
		if o.GetDeletionTimestamp().IsZero() {
			return
		}
		switch o := o.(type) {
		case *v1.NodeClaim:
			l.lastSeen.SetDefault(string(o.UID), o)
		case *corev1.Node:
			if o.Spec.ProviderID != "" {
				l.lastSeen.SetDefault(o.Spec.ProviderID, o)
			}
		}
	}
	return handler.Funcs{
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ kube.Queue) { keep(e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ kube.Queue) { keep(e.Object) },
	}
}

// follow adds the steps that the cache shows, and reports whether a replacement is still booting.
func (l *Ledger) follow(ctx context.Context, e *entry, now time.Time) bool {
	spec := &e.wanted.Spec
	claim := &v1.NodeClaim{}
	exists := spec.NodeClaim != "" && l.Client.Get(ctx, client.ObjectKeyFromObject(e.claim), claim) == nil && claim.UID == e.claim.UID
	last, _ := recall[*v1.NodeClaim](l.lastSeen, string(e.claim.UID))
	m, _ := lookup.MachineOf(ctx, l.Client, lo.Ternary(exists, claim, lo.CoalesceOrEmpty(last, e.claim)))
	if m.Node == nil {
		m.Node, _ = recall[*corev1.Node](l.lastSeen, m.Claim.Status.ProviderID)
	}
	if spec.ProviderID == "" {
		record.AddInstance(spec, record.New(m, machine.Cause{}, nil).Spec)
	}
	spec.Steps = record.Merge(spec.Steps, record.StepsOf(m))
	if !exists {
		spec.Steps = record.Merge(spec.Steps, record.At(v1alpha1.StepRemoved, now))
	}
	var readyAt time.Time
	for _, name := range spec.Replacements {
		claim := &v1.NodeClaim{}
		if l.Client.Get(ctx, client.ObjectKey{Name: name}, claim) != nil || !claim.DeletionTimestamp.IsZero() {
			return false
		}
		if !machine.Is(claim, v1.ConditionTypeInitialized) {
			return true
		}
		readyAt = lo.Latest(readyAt, machine.Since(claim, v1.ConditionTypeInitialized))
	}
	spec.Steps = record.Merge(spec.Steps, record.At(v1alpha1.StepReplacementReady, readyAt))
	return false
}

func observeRecovery(r *v1alpha1.NodeTermination) {
	at := func(name v1alpha1.StepName) time.Time { return record.TimeOf(r.Spec.Steps, name) }
	freed := lo.CoalesceOrEmpty(at(v1alpha1.StepPodsReleased), at(v1alpha1.StepDrained), at(v1alpha1.StepRemoved))
	if due := at(v1alpha1.StepDue); !due.IsZero() && (len(r.Spec.Replacements) == 0 || !at(v1alpha1.StepReplacementReady).IsZero()) {
		metrics.Recovery.Observe(max(lo.Latest(freed, at(v1alpha1.StepReplacementReady)).Sub(due).Seconds(), 0), map[string]string{karpentermetrics.NodePoolLabel: r.Spec.NodePool})
	}
}
