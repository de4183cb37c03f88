package kube_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube"
)

// wire keeps what would be sent to the API server.
type wire struct {
	client.Client
	deletion *metav1.DeleteOptions
	patch    []byte
}

func (w *wire) Delete(_ context.Context, _ client.Object, opts ...client.DeleteOption) error {
	w.deletion = (&client.DeleteOptions{}).ApplyOptions(opts).AsDeleteOptions()
	return nil
}

func (w *wire) Patch(_ context.Context, object client.Object, patch client.Patch, _ ...client.PatchOption) (err error) {
	w.patch, err = patch.Data(object)
	return err
}

func TestADeletionNamesTheUIDAndKeepsItsOptions(t *testing.T) {
	g, sent, meta := NewWithT(t), &wire{}, metav1.ObjectMeta{Name: "a", UID: "old"}
	for _, object := range []client.Object{&corev1.Node{ObjectMeta: meta}, &corev1.Pod{ObjectMeta: meta}} {
		g.Expect(kube.ByUID(sent).Delete(t.Context(), object, client.DryRunAll, client.GracePeriodSeconds(3), client.Preconditions{ResourceVersion: new("7")})).To(Succeed())
		g.Expect(sent.deletion).To(Equal(&metav1.DeleteOptions{
			DryRun: []string{metav1.DryRunAll}, GracePeriodSeconds: new(int64(3)),
			Preconditions: &metav1.Preconditions{UID: new(types.UID("old")), ResourceVersion: new("7")},
		}))
	}
	g.Expect(kube.ByUID(sent).Delete(t.Context(), &corev1.Node{})).To(Succeed())
	g.Expect(sent.deletion.Preconditions).To(BeNil(), "it was never read")
}

func TestAPatchNamesTheUID(t *testing.T) {
	g, sent := NewWithT(t), &wire{}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "old", Finalizers: []string{"f"}}}
	finalized, cordoned := node.DeepCopy(), node.DeepCopy()
	finalized.Finalizers, cordoned.Spec.Unschedulable = nil, true

	g.Expect(kube.ByUID(sent).Patch(t.Context(), finalized, client.StrategicMergeFrom(node))).To(Succeed())
	g.Expect(sent.patch).To(MatchJSON(`{"metadata":{"finalizers":null,"uid":"old"}}`))
	g.Expect(kube.ByUID(sent).Patch(t.Context(), cordoned, client.MergeFrom(node))).To(Succeed())
	g.Expect(sent.patch).To(MatchJSON(`{"metadata":{"uid":"old"},"spec":{"unschedulable":true}}`))
}
