package upstream

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// maskingManager is for stock's status controllers, which copy the message of each changed condition into an event.
type maskingManager struct{ manager.Manager }

func (m maskingManager) GetEventRecorderFor(name string) record.EventRecorder {
	return maskingRecorder{m.Manager.GetEventRecorderFor(name)} //nolint:staticcheck // it is the one that stock asks for
}

type maskingRecorder struct{ record.EventRecorder }

func (r maskingRecorder) Event(object runtime.Object, eventType, reason, message string) {
	r.EventRecorder.Event(object, eventType, reason, text.Outside(message, text.Message))
}
