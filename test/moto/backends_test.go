// Package moto_test checks the simulated EC2 and the AWS fencer against moto, an emulator that others wrote.
package moto_test

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
	"github.com/karpenter-repair/karpenter-repair/test/sim/journal"
)

// backend is an EC2 endpoint on loopback, and the ways to set a scene in it.
type backend struct {
	api           *sdk.Client
	launch        func() string
	stop, protect func(id string)
}

func client(url string) *sdk.Client {
	// moto tells the service and the region by the signature.
	keys := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{AccessKeyID: "simulated", SecretAccessKey: "simulated"}, nil
	})
	return sdk.New(sdk.Options{BaseEndpoint: &url, Region: ec2.Region, Credentials: keys, Retryer: aws.NopRetryer{}})
}

func startMoto(t *testing.T) backend {
	g := NewWithT(t)
	output := gbytes.NewBuffer()
	server := exec.CommandContext(t.Context(), "../../.tools/moto_server", "--host", "127.0.0.1", "--port", "0")
	server.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "MOTO_EC2_LOAD_DEFAULT_AMIS=false"}
	server.Stdout, server.Stderr = output, output
	g.Expect(server.Start()).To(Succeed(), "run make .tools/moto_server")
	t.Cleanup(func() { _ = server.Wait() }) // It reports that it was killed.
	address := regexp.MustCompile(`(http://127\.0\.0\.1:\d+)\s`)
	g.Eventually(output).WithTimeout(2 * time.Minute).Should(gbytes.Say("%s", address))
	api := client(string(address.FindSubmatch(output.Contents())[1]))
	return backend{
		api: api,
		launch: func() string {
			out, err := api.RunInstances(t.Context(), &sdk.RunInstancesInput{
				ImageId: new(ec2.ImageA), InstanceType: ec2.Small, MinCount: new(int32(1)), MaxCount: new(int32(1)),
				Placement: &types.Placement{AvailabilityZone: new(ec2.ZoneA)},
			})
			g.Expect(err).NotTo(HaveOccurred())
			return *out.Instances[0].InstanceId
		},
		stop: func(id string) {
			g.Expect(api.StopInstances(t.Context(), &sdk.StopInstancesInput{InstanceIds: []string{id}})).Error().NotTo(HaveOccurred())
		},
		protect: func(id string) {
			in := &sdk.ModifyInstanceAttributeInput{InstanceId: &id, DisableApiTermination: &types.AttributeBooleanValue{Value: new(true)}}
			g.Expect(api.ModifyInstanceAttribute(t.Context(), in)).Error().NotTo(HaveOccurred())
		},
	}
}

type idleHardware struct{}

func (idleHardware) Launched(ec2.Instance)    {}
func (idleHardware) Booted(string)            {}
func (idleHardware) Rebooting(string)         {}
func (idleHardware) ShuttingDown(string) bool { return false }
func (idleHardware) Terminated(string)        {}

// startSimulator starts one in which nothing takes any time, as in moto.
func startSimulator(t *testing.T) backend {
	g := NewWithT(t)
	cloud := ec2.Start(ec2.Timing{Boot: 1, Shutdown: 1, Unknown: 1, StateLag: 1}, idleHardware{}, &journal.Journal{})
	t.Cleanup(cloud.Stop)
	await := func(id string, state ec2.State) {
		g.Eventually(cloud.Instance).WithArguments(id).WithTimeout(time.Minute).Should(HaveField("State", state))
	}
	return backend{
		api: client(cloud.URL()),
		launch: func() string {
			id := cloud.LaunchUnmanaged().ID
			await(id, ec2.Running)
			return id
		},
		stop: func(id string) {
			g.Expect(cloud.StopInstance(id)).To(Succeed())
			await(id, ec2.Stopped)
		},
		protect: func(id string) { g.Expect(cloud.Protect(id, true)).To(Succeed()) },
	}
}
