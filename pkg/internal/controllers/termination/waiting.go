package termination

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/objects"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/plan"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/snapshot"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/text"
)

const (
	// patience is how long a deletion may take before it is explained.
	patience      = 10 * time.Second
	explainPeriod = time.Minute
)

// explainWait says what a slow deletion waits for, and until when.
func (c *Controller) explainWait(ctx context.Context, m plan.Machine) {
	if c.karpenter.Clock.Since(m.Node.DeletionTimestamp.Time) < patience || objects.Is(m.Claim, v1.ConditionTypeInstanceTerminating) ||
		!c.notifier.Due(m.Claim, v1alpha1.EventTerminationWaiting, explainPeriod) {
		return
	}
	awaited, err := c.awaited(ctx, m)
	if err != nil {
		log.FromContext(ctx).Error(err, "failed finding what a deletion waits for")
	}
	if awaited == "" {
		return
	}
	until := "Nothing bounds this wait while the node is healthy"
	if deadline, ok := m.Claim.Annotations[v1.NodeClaimTerminationTimestampAnnotationKey]; ok {
		until = "The wait ends at " + text.Clean(deadline, text.Quote)
	} else if objects.Is(m.Claim, v1.ConditionTypeDrained) {
		until = "With repair enabled, the wait ends after its terminationGracePeriod"
	}
	c.notifier.Warning(m, v1alpha1.EventTerminationWaiting, fmt.Sprintf("The deletion waits for %s. %s", awaited, until))
}

func (c *Controller) awaited(ctx context.Context, m plan.Machine) (string, error) {
	k := c.karpenter
	if objects.Is(m.Claim, v1.ConditionTypeDrained) {
		attachments, err := nodeutils.GetVolumeAttachments(ctx, k.Client, m.Node)
		return lo.Ternary(len(attachments) == 0, "", "the VolumeAttachment "+namesOf(attachments)), err
	}
	pods, err := snapshot.Pods(ctx, k.Client, m.Node.Name)
	if err != nil {
		return "", err
	}
	budgets, err := pdb.NewLimits(ctx, k.Client)
	if err != nil {
		return "", err
	}
	var waits []string
	for _, pod := range pods {
		if !podutils.IsWaitingEviction(pod, k.Clock) {
			continue
		}
		name := "the pod " + client.ObjectKeyFromObject(pod).String()
		blockers, evictable := budgets.CanEvictPods([]*corev1.Pod{pod}, k.Clock, k.Recorder)
		switch {
		case podutils.IsTerminating(pod):
			waits = append(waits, name+" to stop")
		case podutils.IsDoNotDisruptActive(pod, k.Clock, k.Recorder):
			waits = append(waits, fmt.Sprintf("%s (%s)", name, v1.DoNotDisruptAnnotationKey))
		case !evictable:
			names := lo.Map(blockers, func(key client.ObjectKey, _ int) string { return key.Name })
			waits = append(waits, fmt.Sprintf("%s (PodDisruptionBudget %s)", name, strings.Join(names, ", ")))
		}
	}
	slices.Sort(waits)
	return text.Clean(text.List(waits), 4*text.Quote), nil
}
