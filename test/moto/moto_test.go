package moto_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/smithy-go"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/fencing"
	"github.com/karpenter-repair/karpenter-repair/pkg/providers/aws"
	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

const unknown = "i-0ffffffffffffffff"

func TestTheSimulatorAnswersAsMotoDoes(t *testing.T) {
	t.Parallel()
	theirs, ours := interview(t, startMoto(t)), interview(t, startSimulator(t))
	t.Log(strings.Join(theirs, "\n"))
	NewWithT(t).Expect(ours).To(HaveExactElements(theirs))
}

// interview makes the calls that repair depends on, and returns the answers with names in place of the ids.
func interview(t *testing.T, b backend) []string {
	ctx := t.Context()
	running, stopped, protected := b.launch(), b.launch(), b.launch()
	b.stop(stopped)
	b.protect(protected)
	names := strings.NewReplacer(running, "first", stopped, "second", protected, "third")
	var answers []string
	note := func(question string, err error, read func() []string) {
		if refusal, ok := errors.AsType[smithy.APIError](err); ok {
			answers = append(answers, question+": "+refusal.ErrorCode())
			return
		}
		NewWithT(t).Expect(err).NotTo(HaveOccurred(), question)
		items := read()
		for n := range items {
			items[n] = names.Replace(items[n])
		}
		slices.Sort(items)
		answers = append(answers, question+": "+strings.Join(items, "; "))
	}
	state := func(s *types.InstanceState) string { return fmt.Sprint(*s.Code, " ", s.Name) }
	describe := func(question string, in sdk.DescribeInstancesInput) {
		out, err := b.api.DescribeInstances(ctx, &in)
		note(question, err, func() (items []string) {
			for _, r := range out.Reservations {
				i := r.Instances[0]
				items = append(items, line(*i.InstanceId, state(i.State), i.InstanceType, *i.Placement.AvailabilityZone))
			}
			return items
		})
	}
	status := func(question string, in sdk.DescribeInstanceStatusInput) {
		out, err := b.api.DescribeInstanceStatus(ctx, &in)
		note(question, err, func() (items []string) {
			for _, s := range out.InstanceStatuses {
				items = append(items, line(*s.InstanceId, state(s.InstanceState), s.InstanceStatus.Status, s.SystemStatus.Status))
			}
			return items
		})
	}
	terminate := func(question string, in sdk.TerminateInstancesInput) error {
		out, err := b.api.TerminateInstances(ctx, &in)
		note(question, err, func() (items []string) {
			for _, c := range out.TerminatingInstances {
				items = append(items, line(*c.InstanceId, state(c.PreviousState), "to", state(c.CurrentState)))
			}
			return items
		})
		return err
	}
	byID := func(ids ...string) []types.Filter { return []types.Filter{{Name: new("instance-id"), Values: ids}} }

	out, err := b.api.DescribeInstanceTypes(ctx, &sdk.DescribeInstanceTypesInput{
		InstanceTypes: []types.InstanceType{ec2.Small, ec2.Medium, ec2.Large, ec2.GPU, ec2.Xen, ec2.XenM4},
	})
	note("types", err, func() (items []string) {
		for _, it := range out.InstanceTypes {
			items = append(items, line(it.InstanceType, it.Hypervisor, *it.VCpuInfo.DefaultVCpus, *it.MemoryInfo.SizeInMiB))
		}
		return items
	})
	_, err = b.api.DescribeInstanceTypes(ctx, &sdk.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{"no.such"}})
	note("an unknown type fails", nil, func() []string { return []string{fmt.Sprint(err != nil)} })

	describe("describe by id", sdk.DescribeInstancesInput{InstanceIds: []string{running, stopped}})
	describe("describe with an unknown id", sdk.DescribeInstancesInput{InstanceIds: []string{running, unknown}})
	describe("filter with an unknown id", sdk.DescribeInstancesInput{Filters: byID(running, unknown)})
	describe("two filters", sdk.DescribeInstancesInput{
		Filters: append(byID(running, stopped), types.Filter{Name: new("instance-state-name"), Values: []string{"running"}}),
	})
	status("status", sdk.DescribeInstanceStatusInput{})
	status("status of all", sdk.DescribeInstanceStatusInput{IncludeAllInstances: new(true)})

	_ = terminate("terminate with an unknown id", sdk.TerminateInstancesInput{InstanceIds: []string{running, unknown}})
	_ = terminate("dry run", sdk.TerminateInstancesInput{InstanceIds: []string{running}, DryRun: new(true)})
	err = terminate("terminate with a protected one", sdk.TerminateInstancesInput{InstanceIds: []string{protected, running}})
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		answers = append(answers, names.Replace(refusal.ErrorMessage())) // the fencer reads it
	}
	describe("after the refusals", sdk.DescribeInstancesInput{})
	_ = terminate("terminate", sdk.TerminateInstancesInput{InstanceIds: []string{running, stopped}, SkipOsShutdown: new(true), Force: new(true)})
	NewWithT(t).Eventually(func() (*sdk.DescribeInstancesOutput, error) {
		return b.api.DescribeInstances(ctx, &sdk.DescribeInstancesInput{Filters: []types.Filter{{Name: new("instance-state-name"), Values: []string{"terminated"}}}})
	}).WithTimeout(time.Minute).WithPolling(100 * time.Millisecond).Should(HaveField("Reservations", HaveLen(2)))
	describe("after the end", sdk.DescribeInstancesInput{InstanceIds: []string{running, stopped, protected}})
	return answers
}

func TestTheFencerWorksOnMoto(t *testing.T) {
	t.Parallel()
	g, b := NewWithT(t), startMoto(t)
	running, stopped, protected, xen := b.launch(), b.launch(), b.launch(), b.launch()
	b.stop(stopped)
	b.protect(protected)
	claim := func(id string) *karpv1.NodeClaim {
		c := &karpv1.NodeClaim{Status: karpv1.NodeClaimStatus{ProviderID: "aws:///" + ec2.ZoneA + "/" + id}}
		c.Labels = map[string]string{corev1.LabelInstanceTypeStable: lo.Ternary(id == xen, ec2.Xen, ec2.Small)}
		return c
	}
	// The first look at moto's catalogue loads it, which can take longer than the fencer waits.
	g.Expect(b.api.DescribeInstanceTypes(t.Context(), &sdk.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{ec2.Xen}})).Error().NotTo(HaveOccurred())
	fencer := aws.NewFencer(t.Context(), b.api, arczonalshift.NewNoopProvider())
	g.Expect(fencer.State(t.Context(), claim(stopped))).To(Equal(fencing.Alive))

	// All at once, so that they share calls.
	ids := []string{protected, unknown, running, stopped, xen}
	g.Eventually(func() []string {
		answers := make([]string, len(ids))
		var wg sync.WaitGroup
		for n, id := range ids {
			wg.Go(func() { answers[n] = line(fencer.Terminate(t.Context(), claim(id))) })
		}
		wg.Wait()
		return answers
	}).WithTimeout(time.Minute).WithPolling(250 * time.Millisecond).Should(HaveExactElements(
		MatchRegexp("^Alive .*"+protected+".*disableApiTermination"), "NotFound <nil>", "Terminated <nil>", "Terminated <nil>", "Terminated <nil>"))
	g.Expect(fencing.ReporterOf(fencer).Shutdown(claim(running))).To(Equal(fencing.Immediate))
	g.Expect(fencing.ReporterOf(fencer).Shutdown(claim(xen))).To(Equal(fencing.Graceful))
}

func line(fields ...any) string { return strings.TrimSpace(fmt.Sprintln(fields...)) }
