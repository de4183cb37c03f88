package reasons

import (
	"context"
	"errors"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// DecoratedClient returns a client that notes the cause on each NodeClaim that it deletes.
func (l *Log) DecoratedClient() client.Client { return decoratedClient{Client: l.Client, reasons: l} }

type decoratedClient struct {
	client.Client
	reasons *Log
}

func (c decoratedClient) Delete(ctx context.Context, object client.Object, opts ...client.DeleteOption) error {
	asked, ok := object.(*v1.NodeClaim)
	if !ok {
		return c.Client.Delete(ctx, object, opts...)
	}
	l := c.reasons
	options := (&client.DeleteOptions{}).ApplyOptions(opts)
	claim, noted := l.note(ctx, asked, options)
	err := c.Client.Delete(ctx, object, options)
	var refusal apierrors.APIStatus
	switch {
	case claim == nil:
	case !claim.DeletionTimestamp.IsZero():
		l.Announce(ctx, claim) // someone was quicker, which the caller's cache may not show before it calls the cloud
	case err == nil:
		claim.DeletionTimestamp = new(metav1.NewTime(l.Clock.Now()))
		l.Announce(ctx, claim)
	case noted && errors.As(err, &refusal) && refusal.Status().Code < 500:
		// Refused for certain, so the intent must not be taken for the cause of a later deletion.
		l.intents.Delete(string(claim.UID))
		machine.CauseOf.Remove(claim)
		_ = kube.PatchAnnotations(ctx, l.Client, claim, string(machine.CauseOf)) // failing that, it expires
	}
	return err
}

// note stores the cause on a NodeClaim that is about to be deleted, and returns that, or nil if the deletion is bound
// to fail. A precondition on its version is moved along. noted is false if an earlier cause stands.
func (l *Log) note(ctx context.Context, asked *v1.NodeClaim, options *client.DeleteOptions) (claim *v1.NodeClaim, noted bool) {
	cause := l.intent(ctx, asked)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	required := lo.FromPtr(options.Preconditions).ResourceVersion
	claim = asked.DeepCopy()
	for range 3 {
		if claim.UID != asked.UID || lo.FromPtrOr(required, claim.ResourceVersion) != claim.ResourceVersion {
			return nil, false
		}
		if !claim.DeletionTimestamp.IsZero() || within(machine.CauseOf.Get(claim), contest, cause.At.Time) {
			return claim, false
		}
		written, err := kube.Patch(ctx, l.Client, claim, func(claim *v1.NodeClaim) { machine.CauseOf.Set(claim, cause) })
		if err == nil {
			if required != nil {
				options.Preconditions = &metav1.Preconditions{UID: options.Preconditions.UID, ResourceVersion: &written.ResourceVersion}
			}
			claim = written
			break
		}
		latest := &v1.NodeClaim{}
		if !apierrors.IsConflict(err) || l.Live.Get(ctx, client.ObjectKeyFromObject(claim), latest) != nil {
			break // the deletion goes ahead, and this process still knows why
		}
		claim = latest
	}
	l.intents.Set(string(claim.UID), cause, memory)
	return claim, true
}

// DecoratedCloud returns a provider that ends no instance before the reason is logged.
func (l *Log) DecoratedCloud() cloudprovider.CloudProvider {
	return decoratedCloud{CloudProvider: l.Cloud, reasons: l}
}

type decoratedCloud struct {
	cloudprovider.CloudProvider
	reasons *Log
}

func (c decoratedCloud) Create(ctx context.Context, claim *v1.NodeClaim) (*v1.NodeClaim, error) {
	created, err := c.CloudProvider.Create(ctx, claim)
	if err != nil {
		c.reasons.launchErrors.Set(string(claim.UID), err, memory)
	} else {
		c.reasons.launchErrors.Delete(string(claim.UID))
	}
	return created, err
}

func (c decoratedCloud) Delete(ctx context.Context, claim *v1.NodeClaim) error {
	c.reasons.announceCached(ctx, claim)
	return c.CloudProvider.Delete(ctx, claim)
}

// DecoratedFencer is DecoratedCloud for a fencer.
func (l *Log) DecoratedFencer(fencer fencing.Fencer) fencing.Fencer {
	return decoratedFencer{Fencer: fencer, Reporter: fencing.ReporterOf(fencer), reasons: l}
}

type decoratedFencer struct {
	fencing.Fencer
	fencing.Reporter
	reasons *Log
}

func (f decoratedFencer) Terminate(ctx context.Context, claim *v1.NodeClaim) (fencing.State, error) {
	f.reasons.announceCached(ctx, claim)
	return f.Fencer.Terminate(ctx, claim)
}

// announceCached prefers the cache's NodeClaim, as the caller's may date from before the deletion.
func (l *Log) announceCached(ctx context.Context, claim *v1.NodeClaim) {
	cached := &v1.NodeClaim{}
	if claim.UID != "" && claim.DeletionTimestamp.IsZero() && l.Client.Get(ctx, client.ObjectKeyFromObject(claim), cached) == nil && cached.UID == claim.UID {
		cached.Status.ProviderID = claim.Status.ProviderID // the cache may not show the launch yet
		claim = cached
	}
	l.Announce(ctx, claim)
}
