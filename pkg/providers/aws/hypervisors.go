package aws

import (
	"context"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// lookupTimeout is short because a fence waits for it, and can do without the answer.
const lookupTimeout = 2 * time.Second

// hypervisors knows which instance types run on Xen.
type hypervisors struct {
	ctx context.Context
	api sdk.EC2API

	mu      sync.Mutex
	lookups map[string]func() bool
}

// xen asks EC2 once for each type. It is false for bare metal, which has no hypervisor, and when EC2 does not say.
func (h *hypervisors) xen(instanceType string) bool {
	if instanceType == "" {
		return false
	}
	h.mu.Lock()
	lookup := h.lookups[instanceType]
	if lookup == nil {
		lookup = sync.OnceValue(func() bool { return h.lookUp(instanceType) })
		h.lookups[instanceType] = lookup
	}
	h.mu.Unlock()
	return lookup()
}

func (h *hypervisors) lookUp(instanceType string) bool {
	ctx, cancel := context.WithTimeout(h.ctx, lookupTimeout)
	defer cancel()
	out, err := h.api.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(instanceType)}}, once)
	if err != nil {
		log.FromContext(ctx).V(1).Info("failed finding the hypervisor", "instance-type", instanceType, "error", err)
		time.AfterFunc(longestWait, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.lookups, instanceType)
		})
		return false
	}
	return lo.FirstOrEmpty(out.InstanceTypes).Hypervisor == ec2types.InstanceTypeHypervisorXen
}
