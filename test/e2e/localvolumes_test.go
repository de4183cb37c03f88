package e2e_test

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

func releases(r *v1alpha1.Repair) {
	r.LocalVolumes, r.TerminationGracePeriod = v1alpha1.LocalVolumesRelease, "2s"
}

// localDatabase starts a pool with one replica, on the machine's own disk, on each of n nodes.
func localDatabase(pool sim.Pool, n int) []sim.Host {
	GinkgoHelper()
	do(cluster.CreatePool(ctx, pool))
	do(cluster.CreateStatefulSet(ctx, sim.Workload{Name: "db", Replicas: int32(n), LocalVolume: true, OnePerNode: true, Customize: stopsAtOnce}))
	return hostsOf("db", n)
}

func volumeClaim(name string) *corev1.PersistentVolumeClaim {
	GinkgoHelper()
	claim := &corev1.PersistentVolumeClaim{}
	do(cluster.Client.Get(ctx, client.ObjectKey{Namespace: sim.Namespace, Name: name}, claim))
	return claim
}

var _ = Describe("A local volume", func() {
	BeforeEach(func() { start() })

	It("of a terminated machine is named, across a replace of the pool and a restart, until the printed command has freed its claim", func() {
		h := localDatabase(sim.Pool{Repair: quick()}, 1)[0]
		claim := volumeClaim("data-db-0")
		do(cluster.EC2.Terminate(h.Machine.Instance.ID))
		expectGone(h)
		must(cluster.Kubectl(ctx, "replace", "-f", poolAsInGit()))
		do(controller.Restart(ctx))
		var status struct{ StrandedClaims []struct{ Command string } }
		do(json.Unmarshal([]byte(must(kubectlRepair("status", "-o", "json"))), &status))
		Expect(status.StrandedClaims).To(HaveLen(1))
		command := status.StrandedClaims[0].Command
		Expect(command).To(Equal("kubectl delete --ignore-not-found --wait=false -n default pvc/data-db-0 pod/db-0"))
		expectEvent(h.NodeClaim, v1alpha1.EventClaimStranded, "default/data-db-0")
		expectEvent(claim, v1alpha1.EventClaimStranded, h.Node.Name, command)
		expectPrinted("status", "default/data-db-0 is stranded.*"+command)
		Expect(volumeClaim(claim.Name)).To(And(HaveField("UID", claim.UID), HaveField("DeletionTimestamp", BeNil())))

		must(cluster.Kubectl(ctx, strings.Fields(command)[1:]...))
		expectMoved("db", 1, h)
		Expect(kubectlRepair("status")).NotTo(ContainSubstring("stranded"))
		Eventually(cluster.Kubectl).WithArguments(ctx, "get", "repairstate", sim.Default, "-o=jsonpath={.spec.state.stranded}").Should(BeEmpty())
	})

	It("is released from a sick node only while its other replica is Ready, and a zonal one is left alone", func() {
		// The NodeClaim's own grace period is a deadline that stock sets.
		do(cluster.CreatePool(ctx, sim.Pool{Repair: quick(releases)}))
		do(cluster.EditPool(ctx, sim.Default, func(p *karpv1.NodePool) {
			p.Spec.Template.Spec.TerminationGracePeriod = &metav1.Duration{Duration: 3 * time.Second}
		}))
		setLicence(true)
		do(cluster.CreateStatefulSet(ctx, sim.Workload{Name: "db", LocalVolume: true, OnePerNode: true, Customize: needsLicence}))
		h := hostsOf("db", 1)[0]
		do(cluster.CreateStatefulSet(ctx, sim.Workload{Name: "zonal", ZonalVolume: true, Customize: stopsAtOnce}))
		Expect(hostsOf("zonal", 1)[0].NodeClaim.Name).To(Equal(h.NodeClaim.Name))
		do(cluster.CreatePDB(ctx, "db", 0))
		do(cluster.CreatePDB(ctx, "zonal", 0))
		local, zonal := volumeClaim("data-db-0"), volumeClaim("data-zonal-0")
		setLicence(false)
		must(cluster.Kubectl(ctx, "scale", "statefulset/db", "--replicas=2"))
		must(cluster.WaitForNodes(ctx, 2))

		sicken(h)
		expectMoved("zonal", 1, h)
		expectSpared(h, "the PodDisruptionBudget default/db has a replica down", "until the pod db-1 is Ready")
		Expect(cluster.ReadyPods(ctx, "db")).To(ConsistOf(And(HaveField("Spec.NodeName", h.Node.Name), HaveField("DeletionTimestamp", BeNil()))))
		Expect(volumeClaim(local.Name).DeletionTimestamp).To(BeNil())
		setLicence(true)
		expectMoved("db", 2, h)
		confirmed := expectEvent(h.NodeClaim, v1alpha1.EventInstanceTerminated)
		Expect(expectEvent(poolNamed(sim.Default), v1alpha1.EventClaimReleased, "default/data-db-0")).To(BeTemporally(">=", confirmed))
		Expect(volumeClaim(zonal.Name)).To(And(HaveField("UID", zonal.UID), HaveField("DeletionTimestamp", BeNil())))
	})

	It("is released only once the cloud has confirmed the end", func() {
		h := localDatabase(sim.Pool{Repair: quick(releases)}, 1)[0]
		claim := volumeClaim("data-db-0")
		do(cluster.EC2.Protect(h.Machine.Instance.ID, true))
		kill(h)
		expectEvent(h.NodeClaim, v1alpha1.EventFencing)
		Consistently(volumeClaim, 5*time.Second).WithArguments(claim.Name).Should(And(HaveField("UID", claim.UID), HaveField("DeletionTimestamp", BeNil())))
		do(cluster.EC2.Terminate(h.Machine.Instance.ID))
		expectMoved("db", 1, h)
		Expect(volumeClaim(claim.Name).UID).NotTo(Equal(claim.UID))
	})

	It("is not released while another node can reach it", func() {
		h := localDatabase(sim.Pool{Repair: quick()}, 1)[0]
		claim := volumeClaim("data-db-0")
		kill(h)
		expectSpared(h, "the local volumes of default/data-db-0")
		must(kubectlRepair("request", h.Node.Name, "--reason", "it is not coming back"))
		expectGone(h)
		heir := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "heir", Labels: map[string]string{corev1.LabelHostname: h.Node.Labels[corev1.LabelHostname]}}}
		heir.Spec.Unschedulable = true
		do(cluster.Client.Create(ctx, heir))
		do(cluster.SetRepair(ctx, sim.Default, quick(releases)))
		expectEvent(claim, v1alpha1.EventClaimStranded, "the node heir matches")
		Expect(volumeClaim(claim.Name)).To(And(HaveField("UID", claim.UID), HaveField("DeletionTimestamp", BeNil())))
		do(cluster.Client.Delete(ctx, heir))
		expectMoved("db", 1, h)
	})

	It("is not released without the permission, and an event says so", func() {
		role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "karpenter-repair"}}
		do(cluster.Edit(ctx, role, func() {
			role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "persistentvolumeclaims") })
		}))
		DeferCleanup(func() { do(cluster.InstallRepair(ctx)) })
		h := localDatabase(sim.Pool{Repair: quick(releases)}, 1)[0]
		claim := volumeClaim("data-db-0")
		kill(h)
		expectEvent(h.NodeClaim, v1alpha1.EventClaimStranded, "needs permission to delete persistentvolumeclaims", "localVolumes.allowRelease", "pvc/data-db-0")
		expectGone(h)
		Expect(volumeClaim(claim.Name)).To(And(HaveField("UID", claim.UID), HaveField("DeletionTimestamp", BeNil())))
	})
})
