// Package webhook learns who deletes Nodes, NodeClaims and NodePools, and puts that name in their records. It allows
// every request, and reads only the cache before it answers.
package webhook

import (
	"context"
	"encoding/json"
	"net"
	"strconv"
	"time"

	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/options"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Path is where the API server must send its reviews.
const Path = "/record-deletion"

const (
	// patience is how long after a deletion its records are waited for.
	patience   = 2 * time.Minute
	pollPeriod = time.Second
	// certificatePeriod is how often a missing certificate is looked for.
	certificatePeriod = 30 * time.Second
	// maxPending bounds memory, whatever is sent to the port.
	maxPending = 20000
)

// Webhook runs in every replica. Any of them may get a request, so each writes to the records itself.
type Webhook struct {
	reasons *reasons.Log
	options options.Options
	// pending holds a deletion by the name of a record that it may lead to, and its kind.
	pending *cache.Cache
}

type deletion struct {
	record, kind, user string
	claim              client.ObjectKey
}

// New returns the webhook, which does nothing unless it has an address.
func New(l *reasons.Log, o options.Options) *Webhook {
	return &Webhook{reasons: l, options: o, pending: cache.New(patience, time.Minute)}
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
	go wait.UntilWithContext(ctx, w.attribute, pollPeriod)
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
	if req.Operation != admissionv1.Delete || lo.FromPtr(req.DryRun) || w.pending.ItemCount() > maxPending {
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
			w.pending.SetDefault(d.record+"/"+kind, d)
		}
	}
	return nil
}

// attribute names the user in each record whose reason is that user's deletion. Karpenter's own deletions, and the
// garbage collector's, only follow from some other reason and so match none.
func (w *Webhook) attribute(ctx context.Context) {
	l := w.reasons
	for key, item := range w.pending.Items() {
		d, _ := item.Object.(deletion)
		var claim v1.NodeClaim
		if l.Client.Get(ctx, d.claim, &claim) == nil && claim.DeletionTimestamp.IsZero() {
			continue
		}
		r := &v1alpha1.NodeTermination{}
		if err := l.Live.Get(ctx, client.ObjectKey{Name: d.record}, r); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return // the rest would fail too
		}
		_, err := kube.Patch(ctx, l.Client, r, func(r *v1alpha1.NodeTermination) {
			if reasons.DeletedKinds[r.Spec.Reason] == d.kind && r.Spec.Initiator == v1alpha1.InitiatorExternal {
				r.Spec.Initiator = d.user
			}
		})
		if err == nil {
			w.pending.Delete(key)
		}
	}
}
