// Package conditions copies what a plan says to the objects that people and jobs look at. It is told of each plan, and
// writes in the background and at a bounded pace, so that no repair waits for it. No decision reads what it writes.
package conditions

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// everySecond runs sync for as long as the manager leads. A failure that lasts is logged once a minute.
func everySecond(m manager.Manager, name string, sync func(context.Context) error) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		var loggedAt time.Time
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			err := kube.Guard(func() error { return sync(ctx) })
			if err != nil && time.Since(loggedAt) > time.Minute {
				loggedAt = time.Now()
				log.Log.WithValues("controller", name).Error(err, "failed writing conditions; is the karpenter-repair RBAC up to date?")
			}
		}, time.Second)
		return nil
	}))
}
