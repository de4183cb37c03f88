package aws_test

import (
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
)

func since(calls []call, d time.Duration) []call {
	return lo.Filter(calls, func(c call, _ int) bool { return c.at >= d })
}

func TestManyInstancesShareFewCalls(t *testing.T) {
	for _, n := range []int{1, 50, 1000} {
		run(t, func(r *rig) {
			r.hangs = true
			r.fence(20*time.Second, r.launch(n, nitro)...)
			r.Expect(r.terminations).To(HaveLen((n + 199) / 200))
			r.Expect(len(r.descriptions)).To(BeNumerically("<=", 10+3*22), "EC2's bucket would give 500")
			r.Expect(r.lookups).To(Equal(1))
		})
	}
}

func TestOneInstanceThatRefusesDelaysNoOther(t *testing.T) {
	for name, refusal := range map[string]func(id string) error{
		"protected":           errProtected,
		"denied":              func(string) error { return errDenied },
		"unknown":             func(string) error { return errMissing },
		"with no word of why": func(string) error { return errVague },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				claims := r.launch(50, nitro)
				culprit, err := claims[0], refusal(idOf(claims[0]))
				r.terminateErr = failFor(err, culprit)
				outcomes := r.fence(15*time.Minute, claims...)
				r.Expect(outcomes[0]).To(heldBy(err))
				r.Expect(outcomes[1:]).To(HaveEach(endedBy(1500 * time.Millisecond)))
				r.Expect(len(r.terminations) - len(since(r.terminations, 500*time.Millisecond))).To(BeNumerically("<=", 16))

				late := since(r.terminations, 5*time.Minute)
				r.Expect(len(late)).To(BeNumerically("~", 10, 3), "about one a minute")
				gaps := lo.Times(len(late)-1, func(n int) time.Duration { return (late[n+1].at - late[n].at).Round(2 * time.Second) })
				r.Expect(len(lo.Uniq(gaps))).To(BeNumerically(">", 1), "with jitter")
				r.Expect(len(since(r.descriptions, 5*time.Minute))).To(BeNumerically("<=", 121))

				time.Sleep(2 * time.Minute) // so that its next call is due together with the others' first
				r.fence(5*time.Second, append(r.launch(5, nitro), culprit)...)
				r.Expect(lo.Map(since(naming(r.terminations, culprit), time.Second), func(c call, _ int) int { return len(c.ids) })).To(HaveEach(1))

				r.set(culprit, ec2types.InstanceStateNameTerminated)
				r.Expect(r.fence(7*time.Second, culprit)).To(HaveEach(HaveField("State", fencing.Terminated)), "it ended some other way")
			})
		})
	}
}

func TestManyThatRefuseStayWithinTheBucketAndDelayNoOther(t *testing.T) {
	run(t, func(r *rig) {
		claims := r.launch(100, nitro)
		denied := lo.SliceToMap(claims, func(c *v1.NodeClaim) (string, bool) { return idOf(c), true })
		r.terminateErr = func(c call) error {
			return lo.Ternary(lo.SomeBy(c.ids, func(id string) bool { return denied[id] }), errDenied, nil)
		}
		done := make(chan []outcome)
		go func() { done <- r.fence(time.Minute, claims...) }()
		time.Sleep(30 * time.Second)
		r.Expect(r.fence(time.Minute, r.launch(1, nitro)...)).To(HaveEach(endedBy(33 * time.Second)))
		r.Expect(<-done).To(HaveEach(heldBy(errDenied)))
		r.Expect(len(r.terminations)).To(BeNumerically("<=", 240), "EC2's bucket would give 400")
		clear(denied)
		r.Expect(r.fence(3*time.Minute, claims...)).To(HaveEach(HaveField("State", fencing.Terminated)))
	})
}

func TestAZoneInTroubleDelaysNoOther(t *testing.T) {
	run(t, func(r *rig) {
		troubled, rest := lo.FilterReject(r.launch(30, nitro), func(c *v1.NodeClaim, _ int) bool { return c.Labels[corev1.LabelTopologyZone] == "zone-0" })
		r.terminateErr, r.describeErr = failFor(errOutage, troubled...), failFor(errOutage, troubled...)
		outcomes := r.fence(time.Minute, append(troubled, rest...)...)
		r.Expect(outcomes[:10]).To(HaveEach(heldBy(errOutage)))
		r.Expect(outcomes[10:]).To(HaveEach(endedBy(2 * time.Second)))
	})
}

func TestUnknownInstancesHideNoOther(t *testing.T) {
	run(t, func(r *rig) {
		claims := r.launch(100, nitro)
		r.hangs = true
		r.fence(time.Second, claims...)
		for _, c := range claims[:50] {
			r.set(c, "")
		}
		r.descriptions = nil
		outcomes := r.fence(20*time.Second, claims...)
		r.Expect(outcomes[:50]).To(HaveEach(And(HaveField("State", fencing.NotFound), HaveField("Err", BeNil()))))
		r.Expect(outcomes[50:]).To(HaveEach(And(HaveField("State", fencing.Alive), HaveField("Err", BeNil()))))
		r.Expect(len(r.descriptions)).To(BeNumerically("<=", 10+3*22))
	})
}

func TestThrottlingBacksTheWholeActionOff(t *testing.T) {
	run(t, func(r *rig) {
		claims := r.launch(50, nitro)
		r.terminateErr, r.describeErr = failFor(errThrottled, claims...), failFor(errThrottled, claims...)
		r.Expect(r.fence(15*time.Minute, claims...)).To(HaveEach(heldBy(errThrottled)))
		for _, calls := range [][]call{r.terminations, r.descriptions} {
			r.Expect(calls[1].at).To(BeNumerically("<", 3*time.Second), "a short fault costs little")
			r.Expect(len(since(calls, 5*time.Minute))).To(BeNumerically("~", 10, 3))
		}
		r.terminateErr, r.describeErr = failFor(nil), failFor(nil)
		r.Expect(r.fence(80*time.Second, claims...)).To(HaveEach(HaveField("State", fencing.Terminated)))
	})
}
