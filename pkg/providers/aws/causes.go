package aws

import (
	"context"
	"fmt"

	"github.com/awslabs/operatorpkg/controller"
	"github.com/go-logr/logr"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// Explain says why the AWS controller in the context ends a machine. The reason is empty for any other controller.
func Explain(ctx context.Context) (v1alpha1.TerminationReason, string) {
	switch injection.GetControllerName(ctx) {
	case "interruption", "interruption.instancestatus":
		sink, _ := log.FromContext(ctx).GetSink().(kindSink)
		return v1alpha1.ReasonInterrupted, "EC2 reported " + lo.CoalesceOrEmpty(sink.kind, "an interruption")
	case "capacityreservation.expiration":
		return v1alpha1.ReasonReservationExpired, "its capacity reservation is ending"
	case "instance.garbagecollection":
		return v1alpha1.ReasonOrphanedInstance, "the instance has the cluster's tags and no NodeClaim"
	}
	return "", ""
}

// Explained lets Explain name the kind of an interruption, which these controllers tell only their logger.
func Explained(controllers ...controller.Controller) []controller.Controller {
	return lo.Map(controllers, func(c controller.Controller, _ int) controller.Controller { return explained{c} })
}

type explained struct{ controller.Controller }

func (e explained) Register(ctx context.Context, m manager.Manager) error {
	return e.Controller.Register(ctx, kindManager{m})
}

type kindManager struct{ manager.Manager }

func (m kindManager) GetLogger() logr.Logger {
	logger := m.Manager.GetLogger()
	return logger.WithSink(kindSink{LogSink: logger.GetSink()})
}

// kindSink remembers the value of one key, and passes everything on.
type kindSink struct {
	logr.LogSink
	kind string
}

func (s kindSink) WithName(name string) logr.LogSink {
	s.LogSink = s.LogSink.WithName(name)
	return s
}

func (s kindSink) WithValues(keysAndValues ...any) logr.LogSink {
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		if keysAndValues[i] == "messageKind" {
			s.kind = fmt.Sprint(keysAndValues[i+1])
		}
	}
	s.LogSink = s.LogSink.WithValues(keysAndValues...)
	return s
}
