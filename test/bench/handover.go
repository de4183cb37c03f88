package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// measureHandover stops a leader as a rollout does, and waits for its standby to run the disruption loop.
func measureHandover(ctx context.Context, r *rig) error {
	r.controller.Kill()
	opts := r.options()
	opts.LeaderElection = true
	passed := func(c *sim.Controller) error {
		return sim.Wait(ctx, "a pass", func() error {
			m, _ := c.Metrics(ctx) // one that fails has no pass in it
			return lo.Validate(m.Sum("karpenter_cluster_state_synced", nil) > 0 &&
				m.Sum("controller_runtime_reconcile_total", map[string]string{"controller": "disruption"}) > 0, "there has been none")
		})
	}
	leader, err := r.StartController(ctx, opts)
	if err != nil {
		return err
	}
	if err := passed(leader); err != nil {
		return err
	}
	if r.controller, err = r.StartController(ctx, opts); err != nil {
		return err
	}
	// Out of step with the standby's polls of the Lease.
	if err := sleep(ctx, 3*time.Second+rand.N(4*time.Second)); err != nil {
		return err
	}
	began := time.Now()
	leader.Stop()
	if err := passed(r.controller); err != nil {
		return err
	}
	r.note("SIGTERM to the next leader's first pass", " s", time.Since(began).Seconds())
	return nil
}
