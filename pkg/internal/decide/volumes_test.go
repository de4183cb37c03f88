package decide_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

var (
	localDisk = testutil.Annotated("local", "true")
	dataClaim = []machine.LocalClaim{{Namespace: "ns", Name: "data"}}
)

func TestLocalVolumes(t *testing.T) {
	asked := testutil.Annotated(v1alpha1.RequestedAnnotationKey, "go")
	release := with(block(v1alpha1.Repair{LocalVolumes: v1alpha1.LocalVolumesRelease}))
	play(t, 20, []scene{
		{"sick", nil, machines{newMachine("m", sick, localDisk)}, "m Hold local_volume", "ns/data would be lost with it, until a person runs"},
		{"with no pod", nil, machines{newMachine("m", sick, idle, localDisk)}, "m Hold local_volume", ""},
		{"no reboot", with(rebootWhenSick), machines{newMachine("m", sick, localDisk)}, "m Hold local_volume", ""},
		{"stuck", nil, machines{newMachine("m", stuck, idle, localDisk)}, "m Hold local_volume", ""},
		{"requested, with an older fault", nil, machines{newMachine("m", sick, asked, localDisk)}, "m Replace", ""},
		{"silent", nil, machines{newMachine("m", dead, localDisk)}, "m Hold local_volume", ""},
		{"hung", nil, machines{newMachine("m", hung, localDisk)}, "m Hold local_volume", ""},
		{"stopped", nil, machines{newMachine("m", stopped, localDisk)}, "m Hold local_volume", ""},
		{"stuck and silent", nil, machines{newMachine("m", stuck, dead, idle, localDisk)}, "m Hold local_volume", ""},
		{"terminated", nil, machines{newMachine("m", testutil.Condition(v1alpha1.NodeInstanceHealthy, "False", "Terminated", 0), localDisk)}, "m Fence", ""},
		{"silent, on request", nil, machines{newMachine("m", dead, asked, localDisk)}, "m Fence", ""},
		{"silent, and deleted by someone else", nil, machines{newMachine("m", dead, testutil.Deleted, localDisk)}, "m Leave local_volume", "kubectl repair request m"},
		{"sick, and deleted by someone else", nil, machines{newMachine("m", sick, testutil.Deleted, localDisk)}, "m Leave local_volume", ""},
		{"deleted, and then requested", nil, machines{newMachine("m", dead, testutil.Deleted, asked, localDisk)}, "m Fence", ""},
		{"it takes no slot", with(budget("1")), machines{newMachine("a", dead, localDisk), newMachine("b", dead)}, "a Hold local_volume, b Fence", ""},
		{"released", release, machines{newMachine("m", sick, localDisk)}, "m Replace", ""},
		{"one appears before the drain", nil, machines{old(sick, localDisk), replacement(testutil.Healthy(0))}, "old CallOff local_volume", ""},
		{"preserved past its time", nil, machines{newMachine("m", sick, parked(-minute), localDisk)}, "m Keep", "ns/data"},
	})
}

func TestAPausedPoolReleasesNoClaim(t *testing.T) {
	g, pool := NewWithT(t), &nodepool.Pool{Config: testutil.Config(v1alpha1.Repair{LocalVolumes: v1alpha1.LocalVolumesRelease})}
	g.Expect(decide.ReleasesClaims(pool)).To(BeTrue())
	pool.Pause = &nodepool.Pause{}
	g.Expect(decide.ReleasesClaims(pool)).To(BeFalse())
}
