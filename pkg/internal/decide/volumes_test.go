package decide_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
		{"dead", nil, machines{newMachine("m", dead, localDisk)}, "m Fence", ""},
		{"released", release, machines{newMachine("m", sick, localDisk)}, "m Replace", ""},
		{"one appears before the drain", nil, machines{old(sick, localDisk), replacement(testutil.Healthy(0))}, "old CallOff local_volume", ""},
		{"preserved past its time", nil, machines{newMachine("m", sick, parked(-minute), localDisk)}, "m Keep", "ns/data"},
	})
}

func TestNoDeadlineForAKeptNodeThatSomeoneElseDeleted(t *testing.T) {
	g, m := NewWithT(t), newMachine("m", testutil.NotReady(5*hour), testutil.Deleted)
	bounded := func() bool {
		return !decide.DrainDeadline(m, testutil.Config(v1alpha1.Repair{}), testutil.Now.Add(-5*hour), testutil.Now).IsZero()
	}
	g.Expect(bounded()).To(BeTrue())
	m.Load = &machine.Load{Local: dataClaim}
	g.Expect(bounded()).To(BeFalse())
	testutil.Annotated(v1alpha1.RequestedAnnotationKey, "go")(&m)
	g.Expect(bounded()).To(BeTrue())
}

func TestWhenABudgetOutlastsTheDeadline(t *testing.T) {
	const keep, release = v1alpha1.LocalVolumesKeep, v1alpha1.LocalVolumesRelease
	for name, tc := range map[string]struct {
		block                     v1alpha1.Repair
		claim                     string
		repairing, asked, outlast bool
	}{
		"Release":                        {block: v1alpha1.Repair{LocalVolumes: release}, claim: "data", outlast: true},
		"Release, on request":            {block: v1alpha1.Repair{LocalVolumes: release}, claim: "data", repairing: true, asked: true, outlast: true},
		"a pod with another claim":       {block: v1alpha1.Repair{LocalVolumes: release}, claim: "zonal", repairing: true},
		"a dry run":                      {block: v1alpha1.Repair{LocalVolumes: release, Mode: v1alpha1.ModeDryRun}, claim: "data"},
		"disabled during the drain":      {block: v1alpha1.Repair{LocalVolumes: release, Mode: v1alpha1.ModeDisabled}, claim: "data", repairing: true, outlast: true},
		"changed to Keep during a drain": {block: v1alpha1.Repair{LocalVolumes: keep}, claim: "data", repairing: true, outlast: true},
		"Keep, on request":               {block: v1alpha1.Repair{LocalVolumes: keep}, claim: "data", repairing: true, asked: true},
	} {
		m := newMachine("m", sick, testutil.Deleted)
		m.Load = &machine.Load{Local: dataClaim}
		if tc.repairing {
			machine.RepairOf.Set(m.Claim, machine.Repair{StartedAt: testutil.Ago(minute)})
		}
		if tc.asked {
			testutil.Annotated(v1alpha1.RequestedAnnotationKey, "go")(&m)
		}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns"}, Spec: corev1.PodSpec{Volumes: []corev1.Volume{{
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: tc.claim}},
		}}}}
		NewWithT(t).Expect(decide.BudgetBinds(pod, m, &nodepool.Pool{Config: testutil.Config(tc.block)})).To(Equal(tc.outlast), name)
	}
}

func TestAPausedPoolReleasesNoClaim(t *testing.T) {
	g, pool := NewWithT(t), &nodepool.Pool{Config: testutil.Config(v1alpha1.Repair{LocalVolumes: v1alpha1.LocalVolumesRelease})}
	g.Expect(decide.ReleasesClaims(pool)).To(BeTrue())
	pool.Pause = &nodepool.Pause{}
	g.Expect(decide.ReleasesClaims(pool)).To(BeFalse())
}
