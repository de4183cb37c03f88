package upstream

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

func TestThePodOfALocalCSIVolumeGetsAReplacement(t *testing.T) {
	f := assembleMethod(t)
	pinned := corev1.NodeSelectorRequirement{Key: "topology.topolvm.io/node", Operator: corev1.NodeSelectorOpIn, Values: []string{"sick"}}
	spec := corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "topolvm.io"}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{pinned}}},
		}},
	}
	// Upstream asks for it with and without a namespace, which only a real client ignores.
	for _, namespace := range []string{"", metav1.NamespaceDefault} {
		f.Expect(f.api.Create(f.ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv", Namespace: namespace}, Spec: spec})).To(Succeed())
	}
	f.Expect(f.api.Create(f.ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data", Namespace: metav1.NamespaceDefault, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"}},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "pv"},
	})).To(Succeed())
	step := f.due(decide.Replace, f.node("sick", zone1, podOf("db", 1, func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	})))
	f.Expect(f.command(step).Unplaced).To(ConsistOf("default/sick-0"), "unaided, the simulation finds it no place")
	step.Load = &machine.Load{Workload: true, Local: []machine.LocalClaim{{Volume: "pv"}}}
	f.Expect(f.command(step)).To(And(HaveField("Launches", true), HaveField("Unplaced", BeEmpty())))
}
