// Package webhook learns who deletes Nodes, NodeClaims and NodePools, and puts that name in their records. It allows
// every request, and reads only the cache before it answers.
package webhook

import (
	"context"
	"encoding/json"
	"net"
	"strconv"
	"time"

	"github.com/samber/lo"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/reasons"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/store"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/options"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Path is where the API server must send its reviews.
const Path = "/record-deletion"

const (
	// certificatePeriod is how often a missing certificate is looked for.
	certificatePeriod = 30 * time.Second
	writePeriod       = 100 * time.Millisecond
	// maxPending bounds memory, whatever is sent to the port.
	maxPending = 20000
)

// Webhook runs in every replica. Any of them may get a request, so each writes to the records itself.
type Webhook struct {
	reasons *reasons.Log
	options options.Options
	// writer is its own, so that no flood of requests holds up the other records.
	writer *store.Writer
}

type deletion struct {
	record, kind, user string
	claim              client.ObjectKey
}

// New returns the webhook, which does nothing unless it has an address.
func New(l *reasons.Log, o options.Options) *Webhook {
	return &Webhook{reasons: l, options: o, writer: &store.Writer{Clock: l.Clock, Client: l.Client, Live: l.Live}}
}

// Register implements operatorpkg's Controller.
func (w *Webhook) Register(_ context.Context, m manager.Manager) error {
	if w.options.WebhookAddress == "" {
		return nil
	}
	return m.Add(w)
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*Webhook) NeedLeaderElection() bool { return false }

// Start serves until the context ends. A missing certificate is logged and waited for: it must not stop Karpenter.
func (w *Webhook) Start(ctx context.Context) error {
	go wait.UntilWithContext(ctx, w.writer.Flush, writePeriod)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := w.serve(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "failed serving the webhook, so records will not name users")
		}
	}, certificatePeriod)
	return nil
}

func (w *Webhook) serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx) // a failed start leaves its certificate watcher running
	defer cancel()
	host, port, _ := net.SplitHostPort(w.options.WebhookAddress) // checked with the flags
	server := webhook.NewServer(webhook.Options{Host: host, Port: lo.Must(strconv.Atoi(port)), CertDir: w.options.WebhookCertDir})
	server.Register(Path, &admission.Webhook{Handler: w})
	return server.Start(ctx)
}

// Handle implements admission.Handler.
func (w *Webhook) Handle(ctx context.Context, req admission.Request) admission.Response {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := kube.Guard(func() error { return w.note(ctx, req) }); err != nil {
		log.FromContext(ctx).Error(err, "failed noting who deleted an object")
	}
	return admission.Allowed("")
}

func (w *Webhook) note(ctx context.Context, req admission.Request) error {
	if req.Operation != admissionv1.Delete || lo.FromPtr(req.DryRun) || w.writer.Len() > maxPending {
		return nil
	}
	// A request to delete a whole collection has no name, but each of its objects has.
	var old metav1.PartialObjectMetadata
	if err := json.Unmarshal(req.OldObject.Raw, &old); err != nil || !old.DeletionTimestamp.IsZero() {
		return err
	}
	var claims v1.NodeClaimList
	if err := w.reasons.Client.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	kind, user := req.Kind.Kind, text.Clean(req.UserInfo.Username, text.Quote)
	for i := range claims.Items {
		claim := &claims.Items[i]
		if name := reasons.NameOf(claim, kind); name != "" && name == old.Name && claim.DeletionTimestamp.IsZero() {
			w.reasons.NoteUser(kind, name, user)
			d := deletion{record: record.Name(claim), kind: kind, user: user, claim: client.ObjectKeyFromObject(claim)}
			w.writer.Queue(d.record+"/"+kind, func(ctx context.Context) error { return w.attribute(ctx, d) })
		}
	}
	return nil
}

// attribute names the user in the record, if its reason is that user's deletion. Karpenter's own deletions, and the
// garbage collector's, only follow from some other reason and so match none.
func (w *Webhook) attribute(ctx context.Context, d deletion) error {
	var claim v1.NodeClaim
	if w.reasons.Client.Get(ctx, d.claim, &claim) == nil && claim.DeletionTimestamp.IsZero() {
		return store.ErrTooEarly
	}
	return store.Amend(ctx, w.writer, d.record, func(r *v1alpha1.NodeTermination) {
		if reasons.DeletedKinds[r.Spec.Reason] == d.kind && r.Spec.Initiator == v1alpha1.InitiatorExternal {
			r.Spec.Initiator = d.user
		}
	})
}
