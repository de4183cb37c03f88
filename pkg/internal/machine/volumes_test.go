package machine_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// oneVolume is a cluster with one volume, and a claim of its name.
type oneVolume struct {
	volume *corev1.PersistentVolume
	claim  *corev1.PersistentVolumeClaim
	nodes  []*corev1.Node
}

func (s *oneVolume) Pinned(value string) []*corev1.PersistentVolume {
	return lo.Ternary(slices.Contains(machine.Pins(s.volume), value), []*corev1.PersistentVolume{s.volume}, nil)
}

func (s *oneVolume) Claim(types.NamespacedName) *corev1.PersistentVolumeClaim { return s.claim }

func (s *oneVolume) Labelled(key, value string) []*corev1.Node {
	return lo.Filter(s.nodes, func(n *corev1.Node, _ int) bool { return n.Labels[key] == value })
}

func TestWhichClaimsAreLocal(t *testing.T) {
	const host, zone, topolvm = corev1.LabelHostname, corev1.LabelTopologyZone, "topology.topolvm.io/node"
	type all = []corev1.NodeSelectorRequirement
	type terms = []corev1.NodeSelectorTerm
	in := func(key string, values ...string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
	}
	or := func(each ...all) terms {
		return lo.Map(each, func(r all, _ int) corev1.NodeSelectorTerm { return corev1.NodeSelectorTerm{MatchExpressions: r} })
	}
	here := or(all{in(host, "a")})
	for name, tc := range map[string]struct {
		terms  terms
		change func(*oneVolume)
		local  bool
	}{
		"hostname":                    {terms: here, local: true},
		"a driver's key":              {terms: or(all{in(topolvm, "a.internal")}), local: true},
		"the instance":                {terms: or(all{in("instance", "i-a")}), local: true},
		"the Node's name":             {terms: terms{{MatchFields: all{in("metadata.name", "a.internal")}}}, local: true},
		"zone and hostname":           {terms: or(all{in(zone, "z"), in(host, "a")}), local: true},
		"this node, in two ways":      {terms: or(all{in(host, "a")}, all{in(topolvm, "a.internal")}), local: true},
		"no affinity":                 {change: func(s *oneVolume) { s.volume.Spec.NodeAffinity = nil }},
		"a zone with one node":        {terms: or(all{in(zone, "z")})},
		"another host":                {terms: or(all{in(host, "b")})},
		"two hosts":                   {terms: or(all{in(host, "a", "absent")})},
		"this host or another":        {terms: or(all{in(host, "a")}, all{in(host, "absent")})},
		"this host or its zone":       {terms: or(all{in(host, "a")}, all{in(zone, "z")})},
		"any host but this":           {terms: or(all{{Key: host, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"a"}}})},
		"a label that the Node lacks": {terms: or(all{in("peer", "a")})},
		"a label that another has":    {terms: here, change: func(s *oneVolume) { s.nodes[1].Labels[host] = "a" }},
		"unbound":                     {terms: here, change: func(s *oneVolume) { s.volume.Spec.ClaimRef = nil }},
		"its claim is gone":           {terms: here, change: func(s *oneVolume) { s.claim = nil }},
		"its claim was made anew":     {terms: here, change: func(s *oneVolume) { s.claim.UID = "new" }},
		"its claim has another":       {terms: here, change: func(s *oneVolume) { s.claim.Spec.VolumeName = "other" }},
		"ephemeral": {terms: here, change: func(s *oneVolume) {
			s.claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Controller: new(true)}}
		}},
	} {
		node := func(name string) *corev1.Node {
			return &corev1.Node{Spec: corev1.NodeSpec{ProviderID: "aws:///z/i-" + name}, ObjectMeta: metav1.ObjectMeta{
				Name: name + ".internal", Labels: map[string]string{host: name, topolvm: name + ".internal", "instance": "i-" + name},
			}}
		}
		s := &oneVolume{
			nodes: []*corev1.Node{node("a"), node("b")},
			claim: &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{UID: "uid"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}},
			volume: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
				ClaimRef:     &corev1.ObjectReference{Namespace: "ns", Name: "data", UID: "uid"},
				NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: tc.terms}},
			}},
		}
		if s.nodes[0].Labels[zone] = "z"; tc.change != nil {
			tc.change(s)
		}
		want := lo.Ternary(tc.local, []machine.LocalClaim{{Namespace: "ns", Name: "data", UID: "uid", Volume: "pv"}}, nil)
		NewWithT(t).Expect(machine.LocalClaims(s.nodes[0], s)).To(Equal(want), name)
	}
}
