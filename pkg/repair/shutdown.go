package repair

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"
)

// shutdownPatience is less than the Lease lasts, so stopping is never slower than being killed.
const shutdownPatience = 8 * time.Second

// UntilSignalled returns a context for the operator's Start, which SIGTERM or an interrupt ends. The controllers then
// stop and the Lease is given up, so a standby need not wait for it to run out. If they do not stop, the process exits.
func UntilSignalled(ctx context.Context) context.Context {
	signalled, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(signalled, func() {
		stop() // a second signal kills
		time.Sleep(shutdownPatience)
		log.FromContext(ctx).Info("exiting before every controller has stopped")
		os.Exit(1)
	})
	return signalled
}
