package store

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func TestAWriteIsGivenUpInTheEnd(t *testing.T) {
	for err, after := range map[error]time.Duration{ErrTooEarly: Patience, errors.New("refused"): lifetime} {
		g, clock := NewWithT(t), clocktesting.NewFakeClock(time.Now())
		w := &Writer{Clock: clock}
		w.Queue("a", func(context.Context) error { return err })
		clock.Step(after)
		w.Flush(t.Context())
		g.Expect(w.Len()).To(Equal(1), "%v", err)
		clock.Step(time.Second)
		w.Flush(t.Context())
		g.Expect(w.Len()).To(BeZero(), "%v", err)
	}
}

func TestAWriteThatFailsHoldsUpNoOther(t *testing.T) {
	g, clock, attempts := NewWithT(t), clocktesting.NewFakeClock(time.Now()), 0
	w := &Writer{Clock: clock}
	w.Queue("bad", func(context.Context) error { attempts++; panic("unwell") })
	for range 2 {
		clock.Step(time.Second)
		w.Queue("good", func(context.Context) error { return nil })
		w.Flush(t.Context())
		g.Expect(w.Len()).To(Equal(1))
	}
	g.Expect(attempts).To(Equal(1))
}

func TestAChangeDuringAWriteIsWrittenToo(t *testing.T) {
	g, written := NewWithT(t), false
	w := &Writer{Clock: clocktesting.NewFakeClock(time.Now())}
	w.Queue("a", func(context.Context) error {
		w.Queue("a", func(context.Context) error { written = true; return nil })
		return nil
	})
	w.Flush(t.Context())
	w.Flush(t.Context())
	g.Expect(written).To(BeTrue())
}

func TestACreationWhoseAnswerIsLostBecomesAMerge(t *testing.T) {
	g, clock := NewWithT(t), clocktesting.NewFakeClock(time.Now())
	api := fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.CreateOption) error {
			g.Expect(c.Create(ctx, o)).To(Succeed())
			return context.DeadlineExceeded
		},
	}).Build()
	w := &Writer{Clock: clock, Client: api, Live: api}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
	for _, step := range []string{"first", "second"} {
		object.Data = map[string]string{"steps": step}
		Put(w, object, func(stored, wanted *corev1.ConfigMap) { stored.Data["steps"] += " " + wanted.Data["steps"] })
		w.Flush(t.Context())
		clock.Step(RetryPeriod)
	}
	g.Expect(api.Get(t.Context(), client.ObjectKeyFromObject(object), object)).To(Succeed())
	g.Expect(object.Data).To(HaveKeyWithValue("steps", "first second"))
	g.Expect(w.Len()).To(BeZero())
}
