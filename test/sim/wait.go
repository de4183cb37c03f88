package sim

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

const (
	pollPeriod     = 200 * time.Millisecond
	defaultTimeout = 2 * time.Minute
)

// Wait polls until check returns nil, for as long as the context allows, or 2 minutes if it has no deadline.
func Wait(ctx context.Context, what string, check func() error) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
	}
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w (last: %w)", what, ctx.Err(), err)
		case <-time.After(pollPeriod):
		}
	}
}

// WaitForPods waits until exactly n of a workload's pods are ready and Karpenter has marked their nodes initialized,
// and returns them. A node that breaks sooner counts as one that never came up.
func (c *Cluster) WaitForPods(ctx context.Context, app string, n int) (pods []corev1.Pod, err error) {
	err = Wait(ctx, "the pods of "+app, func() (err error) {
		if pods, err = c.ReadyPods(ctx, app); err != nil {
			return err
		}
		if len(pods) != n {
			return fmt.Errorf("%d are ready, not %d", len(pods), n)
		}
		initialized, err := c.initializedNodes(ctx)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			if m := c.Fleet.Machine(pod.Spec.NodeName); m == nil || !initialized[m.Instance.ProviderID()] {
				return fmt.Errorf("%s is not initialized", pod.Spec.NodeName)
			}
		}
		return nil
	})
	return pods, err
}

// WaitForNodes waits until exactly n NodeClaims are initialized and not being deleted, and returns their machines in
// launch order.
func (c *Cluster) WaitForNodes(ctx context.Context, n int) (machines []*kubelet.Machine, err error) {
	err = Wait(ctx, "initialized nodes", func() error {
		initialized, err := c.initializedNodes(ctx)
		if err != nil {
			return err
		}
		machines = nil
		for _, m := range c.Fleet.Machines() {
			if initialized[m.Instance.ProviderID()] {
				machines = append(machines, m)
			}
		}
		if len(machines) != n {
			return fmt.Errorf("there are %d, not %d", len(machines), n)
		}
		return nil
	})
	return machines, err
}

// initializedNodes is by provider id, since names recur.
func (c *Cluster) initializedNodes(ctx context.Context) (map[string]bool, error) {
	claims, err := c.NodeClaims(ctx)
	ids := map[string]bool{}
	for _, claim := range claims {
		ids[claim.Status.ProviderID] = claim.DeletionTimestamp == nil && claim.StatusConditions().IsTrue(karpv1.ConditionTypeInitialized)
	}
	return ids, err
}

// WaitForCondition waits until a Node's condition has the given status, and returns it.
func (c *Cluster) WaitForCondition(ctx context.Context, node string, t corev1.NodeConditionType, status corev1.ConditionStatus) (cond corev1.NodeCondition, err error) {
	err = Wait(ctx, fmt.Sprintf("%s=%s on %s", t, status, node), func() error {
		var n corev1.Node
		if err := c.Client.Get(ctx, client.ObjectKey{Name: node}, &n); err != nil {
			return err
		}
		if cond = NodeCondition(&n, t); cond.Status != status {
			return fmt.Errorf("it is %q", cond.Status)
		}
		return nil
	})
	return cond, err
}

// AddSystemNode adds a tainted node that Karpenter does not manage, like the one it would itself run on, and waits
// until it is Ready. Kubernetes evicts nothing while every node is down, so a lone node's pods need this to be evicted.
func (c *Cluster) AddSystemNode(ctx context.Context) (*kubelet.Machine, error) {
	name := c.EC2.LaunchUnmanaged().NodeName
	_, err := c.WaitForCondition(ctx, name, corev1.NodeReady, corev1.ConditionTrue)
	return c.Fleet.Machine(name), err
}
