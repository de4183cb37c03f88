package ec2_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	arc "github.com/aws/aws-sdk-go-v2/service/arczonalshift"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	. "github.com/onsi/gomega"
	"k8s.io/utils/clock"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

func TestTheProviderSeesAZonalShift(t *testing.T) {
	g, cloud, _, _ := start(t)
	config := aws.Config{BaseEndpoint: new(cloud.URL()), Region: ec2.Region}
	out, err := eks.NewFromConfig(config).DescribeCluster(t.Context(), &eks.DescribeClusterInput{Name: new(ec2.ClusterName)})
	g.Expect(err).NotTo(HaveOccurred())
	provider := arczonalshift.NewProvider(arc.NewFromConfig(config), clock.RealClock{}, *out.Cluster.Arn)
	undo := cloud.ShiftZone(ec2.ZoneB)
	g.Expect(provider.UpdateZonalShifts(t.Context())).To(Succeed())
	g.Expect(provider.ShiftedZones().UnsortedList()).To(ConsistOf("use1-az2"))
	undo()
	g.Expect(provider.UpdateZonalShifts(t.Context())).To(Succeed())
	g.Expect(provider.ShiftedZones()).To(BeEmpty())
}
