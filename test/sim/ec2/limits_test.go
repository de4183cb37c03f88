package ec2_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/journal"
)

func TestMain(m *testing.M) {
	SetDefaultEventuallyTimeout(time.Minute)
	m.Run()
}

func failWith(code string) OmegaMatcher { return MatchError(ContainSubstring(code)) }

// fleet launches one instance as the controller does.
func fleet(t *testing.T, api *sdk.Client, instanceType types.InstanceType, zone string) string {
	g := NewWithT(t)
	g.Expect(api.CreateLaunchTemplate(t.Context(), &sdk.CreateLaunchTemplateInput{LaunchTemplateName: new("t"), LaunchTemplateData: &types.RequestLaunchTemplateData{}})).Error().NotTo(HaveOccurred())
	out, err := api.CreateFleet(t.Context(), &sdk.CreateFleetInput{
		TargetCapacitySpecification: &types.TargetCapacitySpecificationRequest{TotalTargetCapacity: new(int32(1))},
		LaunchTemplateConfigs: []types.FleetLaunchTemplateConfigRequest{{
			LaunchTemplateSpecification: &types.FleetLaunchTemplateSpecificationRequest{LaunchTemplateName: new("t")},
			Overrides:                   []types.FleetLaunchTemplateOverridesRequest{{InstanceType: instanceType, AvailabilityZone: &zone}},
		}},
	})
	g.Expect(err).NotTo(HaveOccurred())
	return out.Instances[0].InstanceIds[0]
}

func terminate(t *testing.T, api *sdk.Client, skipOS, force bool, ids ...string) error {
	_, err := api.TerminateInstances(t.Context(), &sdk.TerminateInstancesInput{InstanceIds: ids, SkipOsShutdown: &skipOS, Force: &force})
	return err
}

func TestXenRefusesToSkipAndForceEndsItsHungOS(t *testing.T) {
	g, cloud, api, nitro := start(t)
	xen := fleet(t, api, ec2.Xen, ec2.ZoneB)
	g.Expect(terminate(t, api, true, false, nitro, xen)).To(failWith(ec2.NotPermitted))
	g.Expect(cloud.Instances()).To(HaveEach(HaveField("Live()", true)))
	cloud.SetTiming(ec2.Timing{ForceTimeout: 200 * time.Millisecond})
	g.Expect(terminate(t, api, false, true, xen)).To(Succeed())
	g.Eventually(cloud.Instance).WithArguments(xen).Should(And(HaveField("State", ec2.Terminated), HaveField("Forced", true)))
	i := cloud.Instance(xen)
	g.Expect(i.TerminatedAt.Sub(i.ShuttingDownAt)).To(BeNumerically(">=", 200*time.Millisecond), "Force waits for the OS first")
}

func TestAHungShutdownNeedsForce(t *testing.T) {
	g, cloud, api, id := start(t)
	g.Expect(cloud.HangShutdown(id)).To(Succeed())
	g.Expect(terminate(t, api, true, false, id)).To(Succeed())
	g.Consistently(cloud.Instance).WithArguments(id).Should(HaveField("State", ec2.ShuttingDown))
	g.Expect(terminate(t, api, true, true, id)).To(Succeed())
	g.Eventually(cloud.Instance).WithArguments(id).Should(HaveField("State", ec2.Terminated))
}

func TestProtectionSparesItsZoneAlone(t *testing.T) {
	g, cloud, api, protected := start(t)
	near, far := fleet(t, api, ec2.Small, ec2.ZoneA), fleet(t, api, ec2.Small, ec2.ZoneB)
	g.Expect(cloud.Protect(protected, true)).To(Succeed())
	g.Expect(terminate(t, api, true, true, protected, near, far)).To(failWith(ec2.NotPermitted))
	g.Expect(cloud.Instances()).To(HaveExactElements(HaveField("Live()", true), HaveField("Live()", true), HaveField("Live()", false)))
	g.Expect(cloud.Protect(protected, false)).To(Succeed())
	g.Expect(terminate(t, api, true, false, protected, near)).To(Succeed())
}

func TestBuckets(t *testing.T) {
	g, cloud, api, id := start(t)
	reboot := func() error {
		_, err := api.RebootInstances(t.Context(), &sdk.RebootInstancesInput{InstanceIds: []string{id}})
		return err
	}
	g.Eventually(reboot).WithPolling(time.Microsecond).Should(failWith(ec2.Throttled))
	g.Expect(len(cloud.Calls("RebootInstances"))).To(BeNumerically(">", 50))
	g.Expect(terminate(t, api, false, false, id)).To(Succeed(), "each action has its own")
	cloud.SetResourceBucket("TerminateInstances", ec2.Bucket{Size: 1})
	g.Expect(terminate(t, api, false, false, id, fleet(t, api, ec2.Small, ec2.ZoneA))).To(failWith(ec2.Throttled))
	cloud.SetBucket("TerminateInstances", ec2.Bucket{})
	g.Expect(terminate(t, api, false, false, id)).To(failWith(ec2.Throttled))
}

func TestAnswersLagBehindTheTruth(t *testing.T) {
	g, cloud, api, id := start(t)
	cloud.SetTiming(ec2.Timing{Unknown: time.Hour, StateLag: time.Hour})
	g.Expect(terminate(t, api, true, false, fleet(t, api, ec2.Small, ec2.ZoneA))).To(failWith("InvalidInstanceID.NotFound"))
	g.Expect(terminate(t, api, true, false, id)).To(Succeed())
	g.Eventually(cloud.Instance).WithArguments(id).Should(HaveField("State", ec2.Terminated))
	g.Expect(api.DescribeInstances(t.Context(), &sdk.DescribeInstancesInput{})).To(HaveField("Reservations",
		ConsistOf(HaveField("Instances", ConsistOf(HaveField("State.Name", types.InstanceStateNameRunning))))))
	cloud.SetTiming(ec2.Timing{Listed: 1})
	g.Expect(terminate(t, api, true, false, id)).To(failWith("InvalidInstanceID.NotFound"))
}

func TestPages(t *testing.T) {
	g, cloud, api, id := start(t)
	ids := []string{id, cloud.LaunchUnmanaged().ID, cloud.LaunchUnmanaged().ID}
	cloud.SetPageSize(2)
	var listed []string
	for pages := sdk.NewDescribeInstancesPaginator(api, &sdk.DescribeInstancesInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(t.Context())
		g.Expect(err).NotTo(HaveOccurred())
		for _, r := range page.Reservations {
			listed = append(listed, *r.Instances[0].InstanceId)
		}
	}
	g.Expect(listed).To(Equal(ids))
	g.Expect(cloud.Calls("DescribeInstances")).To(HaveLen(2))
	g.Expect(api.DescribeInstanceStatus(t.Context(), &sdk.DescribeInstanceStatusInput{IncludeAllInstances: new(true)})).
		To(And(HaveField("InstanceStatuses", HaveLen(2)), HaveField("NextToken", Not(BeNil()))))
	g.Expect(api.DescribeInstanceStatus(t.Context(), &sdk.DescribeInstanceStatusInput{InstanceIds: slices.Repeat(ids, 34)})).Error().To(failWith("at most 100"))
	g.Expect(api.DescribeInstances(t.Context(), &sdk.DescribeInstancesInput{InstanceIds: ids, MaxResults: new(int32(5))})).Error().To(failWith("InvalidParameterCombination"))
}

func TestANameRecursOnlyOnceItsInstanceHasEnded(t *testing.T) {
	g, cloud, api, id := start(t)
	name := cloud.Instance(id).NodeName
	cloud.ReuseNames(true)
	g.Expect(cloud.Terminate(id)).To(Succeed())
	g.Expect(cloud.LaunchUnmanaged().NodeName).NotTo(Equal(name))
	g.Expect(terminate(t, api, true, false, id)).To(Succeed())
	g.Eventually(cloud.Instance).WithArguments(id).Should(HaveField("State", ec2.Terminated))
	g.Expect(cloud.LaunchUnmanaged().NodeName).To(Equal(name))
	g.Expect(cloud.LaunchUnmanaged().NodeName).NotTo(Equal(name))
}

// fullHardware has the optional methods, and an OS that hung at a given time.
type fullHardware struct {
	hungHardware
	hungAt  time.Time
	powered atomic.Bool
}

func (h *fullHardware) Booted(string)              { h.powered.Store(true) }
func (h *fullHardware) Stopped(string)             { h.powered.Store(false) }
func (h *fullHardware) ShuttingDown(string) bool   { return false }
func (h *fullHardware) HungSince(string) time.Time { return h.hungAt }

func startOn(t *testing.T, h *fullHardware) (*WithT, *ec2.Cloud, *sdk.Client, string) {
	g := NewWithT(t)
	cloud := ec2.Start(ec2.Timing{Boot: 1, Shutdown: 1, Unknown: 1, StateLag: 1}, h, &journal.Journal{})
	t.Cleanup(cloud.Stop)
	id := cloud.LaunchUnmanaged().ID
	g.Eventually(cloud.Instance).WithArguments(id).Should(HaveField("State", ec2.Running))
	return g, cloud, sdk.New(sdk.Options{BaseEndpoint: new(cloud.URL()), Region: ec2.Region, Retryer: aws.NopRetryer{}}), id
}

func TestStopStartAndSlowShutdown(t *testing.T) {
	h := &fullHardware{}
	g, cloud, api, id := startOn(t, h)
	g.Expect(cloud.StartInstance(id)).To(MatchError(ContainSubstring("is running, not stopped")))
	g.Expect(cloud.StopInstance(id)).To(Succeed())
	g.Eventually(cloud.Instance).WithArguments(id).Should(And(HaveField("State", ec2.Stopped), HaveField("Live()", true)))
	g.Expect(h.powered.Load()).To(BeFalse())
	g.Expect(cloud.StartInstance(id)).To(Succeed())
	g.Eventually(h.powered.Load).Should(BeTrue())

	g.Expect(cloud.SlowShutdown(id, time.Hour)).To(Succeed())
	g.Expect(terminate(t, api, false, false, id)).To(Succeed())
	g.Consistently(cloud.Instance).WithArguments(id).Should(HaveField("State", ec2.ShuttingDown))
	g.Expect(terminate(t, api, true, false, id)).To(Succeed())
	g.Eventually(cloud.Instance).WithArguments(id).Should(HaveField("State", ec2.Terminated))
}

func TestAHungOSFailsItsCheckAtTheRunAfterTheLag(t *testing.T) {
	h := &fullHardware{hungAt: time.Now().Add(-time.Hour)}
	g, cloud, api, _ := startOn(t, h)
	impaired := func() (*sdk.DescribeInstanceStatusOutput, error) {
		return api.DescribeInstanceStatus(t.Context(), &sdk.DescribeInstanceStatusInput{Filters: filter("instance-status.status", "impaired")})
	}
	cloud.SetTiming(ec2.Timing{HungCheck: 2 * time.Hour, CheckPeriod: 1})
	g.Expect(impaired()).To(HaveField("InstanceStatuses", BeEmpty()))
	cloud.SetTiming(ec2.Timing{HungCheck: time.Minute, CheckPeriod: 1e5 * time.Hour})
	g.Expect(impaired()).To(HaveField("InstanceStatuses", BeEmpty()), "the checks have not run again")
	cloud.SetTiming(ec2.Timing{CheckPeriod: 1})
	g.Expect(impaired()).To(HaveField("InstanceStatuses", ConsistOf(HaveField("InstanceStatus.Details", ConsistOf(
		HaveField("ImpairedSince", HaveValue(BeTemporally("~", h.hungAt.Add(time.Minute), time.Second))))))))
}
