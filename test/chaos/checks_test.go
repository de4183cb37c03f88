package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

func TestChecks(t *testing.T) {
	dead, sick := node{silent: true}, node{ready: true, sick: true}
	storm := func(n node) *story { return newStory().nodes(n, "a", "b", "c").wait(toleration) }
	invalid := func() *story { return newStory().pool(invalidPool, pool{invalid: true}).wait(time.Second) }
	dry := func() *story { return newStory().pool(webPool, pool{mode: v1alpha1.ModeDryRun}).wait(lag) }
	// owing has lost two machines, one at a time, and a third is dead.
	owing := func() *story { return newStory().lose(dead, "a", "b").nodes(dead, "c") }
	// members runs a quorum on a, b and c, and job runs a protected pod with a long grace period on a.
	members := func() *story { return newStory().place("q-0", "a").place("q-1", "b").place("q-2", "c").wait(lag) }
	job := func() *story {
		return newStory().pod("job", func(p *pod) { *p = pod{app: jobPool, node: "a", ready: true, protected: true, grace: time.Minute} })
	}
	disk := func(n node) *story {
		return newStory().machine("a", func(m *machine) { m.disk = true }).nodes(n, "a").wait(lag)
	}
	for _, tc := range []struct {
		check, name string
		caught      bool
		story       *story
	}{
		{"fencing", "a double writer", true, &story{history{violations: []kubelet.Violation{{Kind: kubelet.DoubleWriter}}}}},
		{"fencing", "nothing", false, newStory()},

		{"budget", "two repairs", true, newStory().repair("a").repair("b")},
		{"budget", "a repair and a reboot", true, newStory().repair("a").claim("b", func(c *claim) { c.rebooting = true })},
		{"budget", "a deletion with no record", true, newStory().repair("a").remove("b")},
		{"budget", "a repair during another's deletion", true, newStory().removeByHand("a").wait(lag).repair("b")},
		{"budget", "an empty node's repair during a long drain", false, newStory().removeByHand("a").wait(drainBound).repair("b")},
		{"budget", "a repair that races a deletion", false, newStory().removeByHand("a").repair("b")},
		{"budget", "a repair while the cloud refuses another", false, newStory().repair("a").remove("a").refuse("a", true).wait(lag).repair("b")},
		{"budget", "a repair once the cloud relents", true, newStory().nodes(sick, "a").place("web-0", "b").repair("a").remove("a").refuse("a", true).refuse("a", false).wait(lag).wait(lag).repair("b")},
		{"budget", "the repair of one that is gone", true, newStory().repair("a").end("b").repair("b")},
		{"budget", "a dead node during a drain", false, newStory().removeByHand("a").nodes(dead, "b").wait(lag).repair("b")},
		{"budget", "a dead node during a sick one's repair", false, newStory().nodes(sick, "a").repair("a").nodes(dead, "b").wait(lag).repair("b")},
		{"budget", "two dead nodes", true, newStory().nodes(dead, "a", "b").wait(toleration).repair("a").repair("b")},
		{"budget", "a sick node during a dead one's repair", true, newStory().nodes(dead, "a").wait(toleration).repair("a").nodes(sick, "b").repair("b")},
		{"budget", "a dead node and a budget of zero", true, newStory().pool(webPool, pool{}).nodes(dead, "a").repair("a")},
		{"budget", "the fence of a deleted node", false, newStory().nodes(dead, "a", "b").wait(toleration).repair("a").removeByHand("b").repair("b")},
		{"budget", "one after another", false, newStory().repair("a").remove("a").claim("a", func(c *claim) { c.terminating = true }).repair("b")},

		{"storm", "no replacement", true, storm(dead).repair("a").remove("a")},
		{"storm", "a declared storm", true, newStory().then(func(f *frame) { f.storms = map[string]bool{webPool: true} }).wait(lag).remove("a")},
		{"storm", "a dead replacement", true, storm(dead).launch("e", webPool).nodes(dead, "e").repair("a", "e").wait(lag).remove("a")},
		{"storm", "a replacement's namesake", true, storm(dead).launch("e", webPool).recur("e", node{ready: true}).repair("a", "e").wait(lag).remove("a")},
		{"storm", "a replacement elsewhere", true, storm(dead).launch("e", dbPool).repair("a", "e").remove("a")},
		{"storm", "a sick node before probation", true, storm(sick).launch("e", webPool).repair("a", "e").remove("a")},
		{"storm", "a sick node after probation", false, storm(sick).launch("e", webPool).repair("a", "e").wait(probation).remove("a")},
		{"storm", "a dead node on proof", false, storm(dead).launch("e", webPool).repair("a", "e").remove("a")},
		{"storm", "collected during its repair", false, storm(dead).end("a").repair("a").remove("a").reason("INFO", "a", "NodeDeleted")},
		{"storm", "gone, and repaired with no proof", true, storm(dead).end("a").repair("a").remove("a").reason("INFO", "a", "Unhealthy")},
		{"storm", "no storm", false, newStory().nodes(dead, "a", "b").wait(toleration).remove("a")},

		{"credit", "a third with nothing to show", true, owing().homeless(2).remove("c")},
		{"credit", "a confirmed death", false, owing().homeless(2).stop("c").remove("c")},
		{"credit", "a second", false, newStory().lose(dead, "a").homeless(2).lose(dead, "b")},
		{"credit", "a healthy replacement", false, owing().launch("e", webPool).homeless(2).remove("c")},
		{"credit", "a dead replacement", true, owing().launch("e", webPool).nodes(dead, "e").wait(lag).homeless(2).remove("c")},
		{"credit", "a healthy machine in another pool", true, owing().launch("e", dbPool).homeless(2).remove("c")},
		{"credit", "a pod runs elsewhere", false, owing().homeless(1).remove("c")},
		{"credit", "the debt has lapsed", false, owing().homeless(2).wait(backoffMax).remove("c")},

		{"rate-limit", "one too many", true, newStory().lose(sick, "a", "b", "c")},
		{"rate-limit", "at the limit", false, newStory().lose(sick, "a", "b")},
		{"rate-limit", "in the next window", false, newStory().lose(sick, "a", "b").wait(rateWindow).lose(sick, "c")},
		{"rate-limit", "a silent node", true, newStory().lose(sick, "a", "b").lose(dead, "c")},
		{"rate-limit", "a stopped machine", false, newStory().lose(sick, "a", "b").stop("c").lose(dead, "c")},
		{"rate-limit", "silent, and failing a check", false, newStory().lose(sick, "a", "b").failCheck("c").lose(dead, "c")},
		{"rate-limit", "Ready, and failing a check", true, newStory().lose(sick, "a", "b").failCheck("c").lose(sick, "c")},
		{"rate-limit", "stopped once, and back since", true, newStory().stop("c").machine("c", func(m *machine) { m.stopped = false }).lose(sick, "a", "b").lose(dead, "c")},
		{"rate-limit", "a reboot", true, newStory().lose(sick, "a", "b").reboot("c", 1)},
		{"rate-limit", "a reboot that was called off", false, newStory().lose(sick, "a", "b").reboot("c", 0)},
		{"rate-limit", "rebooted and then ended", false, newStory().reboot("a", 1).lose(sick, "a", "b")},
		{"rate-limit", "another pool's", false, newStory().launch("e", dbPool).lose(sick, "a", "b", "e")},
		{"rate-limit", "a spare", false, newStory().lose(sick, "a", "b").spare("e", sim.Daemon).remove("e")},

		{"disks", "sick", true, disk(sick).remove("a")},
		{"disks", "silent", true, disk(dead).remove("a")},
		{"disks", "stopped", true, disk(dead).stop("a").remove("a")},
		{"disks", "deleted by hand, and fenced", true, disk(dead).removeByHand("a").repair("a")},
		{"disks", "deleted by hand", false, disk(dead).removeByHand("a")},
		{"disks", "terminated", false, disk(dead).end("a").repair("a").remove("a").reason("INFO", "a", "Unhealthy")},
		{"disks", "requested", false, disk(dead).request("a").remove("a")},
		{"disks", "another machine's", false, disk(dead).lose(dead, "b")},

		{"replicas", "two fenced", true, members().fence("a").fence("b")},
		{"replicas", "the first is back", false, members().fence("a").place("q-0", "d").fence("b")},
		{"replicas", "the first is back too late", true, members().fence("a").fence("b").place("q-0", "d")},
		{"replicas", "the second is confirmed dead", false, members().fence("a").stop("b").fence("b")},
		{"replicas", "one evicted, one fenced", true, members().drain("a").delete("q-0", byEviction, 0).halt("a").fence("b")},
		{"replicas", "one fenced, one evicted", false, members().fence("a").drain("b").delete("q-1", byEviction, 0).halt("b")},
		{"replicas", "one fenced, one deleted", true, members().fence("a").drain("b").delete("q-1", "", 0).halt("b")},
		{"replicas", "one fenced, one rebooted", true, members().fence("a").reboot("b", 1)},
		{"replicas", "the first was not repair's", false, members().halt("a").fence("b")},
		{"replicas", "a Ready pod while another is down", true, members().unready("q-0").drain("b").delete("q-1", "", 0)},
		{"replicas", "a Ready pod while the others are", false, members().drain("b").delete("q-1", "", 0)},
		{"replicas", "a pod that is down as well", false, members().unready("q-0").unready("q-1").drain("b").delete("q-1", "", 0)},

		{"force", "sick, and overdue", false, job().drain("a").delete("job", "", drainBound)},
		{"force", "well again", true, job().drain("a").nodes(node{ready: true}, "a").wait(lag).delete("job", "", drainBound)},
		{"force", "well, but requested", false, job().drain("a").nodes(node{ready: true}, "a").wait(lag).request("a").delete("job", "", drainBound)},
		{"force", "well, and evicted", false, job().drain("a").nodes(node{ready: true}, "a").wait(lag).delete("job", byEviction, time.Minute)},
		{"force", "vetoed", true, job().drain("a").claim("a", func(c *claim) { c.vetoed = true }).wait(lag).delete("job", "", drainBound)},
		{"force", "paused", true, job().drain("a").pause("").delete("job", "", drainBound)},
		{"force", "early, for its long grace", true, job().nodes(sick, "a").remove("a").wait(time.Second).delete("job", "", drainBound)},
		{"force", "with too little grace", true, job().drain("a").delete("job", "", time.Second)},

		{"cordon", "held", true, newStory().nodes(sick, "a").led(time.Minute)},
		{"cordon", "held and cordoned", false, newStory().nodes(node{ready: true, sick: true, cordoned: true}, "a").led(time.Minute)},
		{"cordon", "in a storm", false, newStory().then(func(f *frame) { f.storms = map[string]bool{webPool: true} }).nodes(sick, "a").led(time.Minute)},
		{"cordon", "in a pause", false, newStory().pause(webPool).nodes(sick, "a").led(time.Minute)},
		{"cordon", "in a dry run", false, dry().nodes(sick, "a").led(time.Minute)},
		{"cordon", "cordoned and well", true, newStory().nodes(node{ready: true, cordoned: true}, "a").led(time.Minute)},
		{"cordon", "cordoned in a pause", true, newStory().pause("").nodes(node{silent: true, cordoned: true}, "a").led(time.Minute)},

		{"reasons", "no line", true, newStory().reason("INFO", "b", "Unhealthy").terminate("a")},
		{"reasons", "a late line", true, newStory().terminate("a").wait(time.Millisecond).reason("INFO", "a", "Unhealthy")},
		{"reasons", "a debug line", true, newStory().reason("DEBUG", "a", "Unhealthy").terminate("a")},
		{"reasons", "a line with no reason", true, newStory().reason("INFO", "a", "").terminate("a")},
		{"reasons", "in time", false, newStory().reason("INFO", "a", "Unhealthy").terminate("a")},

		{"explained", "silence", true, newStory().nodes(dead, "a").say("a", v1alpha1.EventUnhealthy).led(time.Minute)},
		{"explained", "a stuck launch", true, newStory().claim("a", func(c *claim) { c.initializedAt = time.Time{} }).led(time.Minute)},
		{"explained", "stuck once registered", true, newStory().registers("a").led(initializationTimeout + patience + time.Second)},
		{"explained", "registered late", false, newStory().registers("a").led(initializationTimeout + patience - time.Second)},
		{"explained", "an event", false, newStory().nodes(dead, "a").say("a", v1alpha1.EventBlocked).led(time.Minute)},
		{"explained", "no leader", false, newStory().nodes(dead, "a").wait(time.Minute).led(patience / 2)},
		{"explained", "under repair", false, newStory().nodes(dead, "a").repair("a").led(time.Minute)},

		{"isolation", "never invalid", true, newStory()},
		{"isolation", "no provisioning", true, invalid().remove("a")},
		{"isolation", "no repair", true, invalid().launch("e", invalidPool)},
		{"isolation", "both go on", false, invalid().launch("e", invalidPool).remove("a")},

		{"victims", "healthy", true, newStory().remove("a")},
		{"victims", "falsely gone", true, newStory().remove("a").reason("INFO", "a", "InstanceGone")},
		{"victims", "vetoed", true, newStory().nodes(node{silent: true, vetoed: true}, "a").wait(lag).remove("a")},
		{"victims", "paused", true, newStory().pause(webPool).lose(dead, "a")},
		{"victims", "rebooted in a pause", true, newStory().pause("").nodes(sick, "a").reboot("a", 1)},
		{"victims", "another pool is paused", false, newStory().pause(dbPool).lose(dead, "a")},
		{"victims", "in a shifted zone", true, newStory().machine("a", func(m *machine) { m.zone = "z" }).shift("z").lose(dead, "a")},
		{"victims", "in another zone", false, newStory().shift("z").lose(dead, "a")},
		{"victims", "paused, after a failed reboot", true, newStory().pause("").lose(sick, "a").reason("INFO", "a", "RebootFailed")},
		{"victims", "drifted", false, newStory().claim("a", func(c *claim) { c.drifted = true }).remove("a").reason("INFO", "a", "Drifted")},
		{"victims", "falsely expired", true, newStory().remove("a").reason("INFO", "a", "Expired")},
		{"victims", "no block", true, newStory().pool(webPool, pool{}).nodes(dead, "a").wait(lag).remove("a")},
		{"victims", "dry run", true, newStory().pool(webPool, pool{mode: v1alpha1.ModeDryRun}).nodes(dead, "a").wait(lag).remove("a")},
		{"victims", "its namesake is faulty", true, newStory().recur("a", dead).remove("a")},
		{"victims", "really gone", false, newStory().end("a").remove("a").reason("INFO", "a", "InstanceGone")},
		{"victims", "falsely impaired", true, dry().impair("b").remove("a").reason("INFO", "a", "Interrupted")},
		{"victims", "impaired, and repaired while healthy", true, newStory().impair("a").remove("a").reason("INFO", "a", "Unhealthy")},
		{"victims", "impaired, and left to stock", true, newStory().impair("a").nodes(sick, "a").remove("a").reason("INFO", "a", "Interrupted")},
		{"victims", "impaired in a dry run", false, dry().impair("a").remove("a").reason("INFO", "a", "Interrupted")},
		{"victims", "a spare with a workload", true, newStory().spare("e", "web").remove("e")},
		{"victims", "a spare with only the DaemonSet", false, newStory().spare("e", sim.Daemon).remove("e")},
		{"victims", "faulty", false, newStory().nodes(sick, "a").remove("a")},
		{"victims", "by hand", false, newStory().removeByHand("a")},
		{"victims", "consolidated", false, newStory().remove("a").reason("INFO", "a", "Empty")},

		{"panics", "a crash", true, newStory().log("panic: runtime error")},
		{"panics", "a recovered one", true, newStory().log(`{"message":"Observed a panic"}`)},
		{"panics", "a lost lease", false, newStory().log("panic: leader election lost")},
	} {
		t.Run(tc.check+"/"+tc.name, func(t *testing.T) {
			if findings := checks[tc.check](tc.story.history); len(findings) > 0 != tc.caught {
				t.Errorf("want caught=%t, got %v", tc.caught, findings)
			}
		})
	}
}

func TestLeftovers(t *testing.T) {
	tidy := func() ending {
		e := ending{
			frame: newStory().last(), instances: map[string]string{"a": "a", "b": "b", "c": "c", "d": "d"},
			consuming: map[string]float64{webPool: 0}, wantPods: map[string]int{"web": 1}, wantNodes: map[string]int{webPool: 4},
		}
		e.pods = map[string]pod{"p": {app: "web", ready: true}, "orphan": {app: sim.Daemon, node: "gone"}}
		for name := range e.nodes {
			e.pods[name] = pod{app: sim.Daemon, node: name, ready: true}
		}
		return e
	}
	if left := leftovers(tidy()); len(left) > 0 {
		t.Fatalf("a tidy cluster has %v", left)
	}
	for want, spoil := range map[string]func(ending){
		"Node a has [taint]":            func(e ending) { e.nodes["a"] = node{ready: true, marks: []string{"taint"}} },
		"Node a is still being deleted": func(e ending) { e.nodes["a"] = node{ready: true, deleting: true} },
		"Node a is unhealthy":           func(e ending) { e.nodes["a"] = node{silent: true} },
		"Node e has no NodeClaim":       func(e ending) { e.nodes["e"] = node{ready: true} },
		"NodeClaim a has [repair]":      func(e ending) { e.claims["a"] = claim{marks: []string{"repair"}} },
		"NodeClaim a is still being":    func(e ending) { e.claims["a"] = claim{deleting: true} },
		"NodeClaim a has no init":       func(e ending) { delete(e.nodes, "a") },
		"NodeClaim a has no instance":   func(e ending) { delete(e.instances, "a") },
		"instance of e has no":          func(e ending) { e.instances["e"] = "e" },
		"marked for deletion":           func(e ending) { e.consuming[webPool] = 1 },
		"no leader reports":             func(e ending) { clear(e.consuming) },
		"still in a storm":              func(e ending) { e.storms[webPool] = true },
		"has 4 nodes, not 3":            func(e ending) { e.wantNodes[webPool] = 3 },
		"Node b has no NodeClaim":       func(e ending) { e.nodes["b"] = node{providerID: "another", ready: true} },
		"Node a has no DaemonSet pod":   func(e ending) { delete(e.pods, "a") },
		"pod a is not running":          func(e ending) { e.pods["a"] = pod{app: sim.Daemon, node: "a"} },
		"pod p is not running":          func(e ending) { e.pods["p"] = pod{app: "web"} },
		"has 0 pods, not 1":             func(e ending) { clear(e.pods) },
	} {
		e := tidy()
		spoil(e)
		if left := leftovers(e); !lo.SomeBy(left, func(s string) bool { return strings.Contains(s, want) }) {
			t.Errorf("want %q, got %v", want, left)
		}
	}
}

func TestSchedule(t *testing.T) {
	plan := func(seed uint64) string { return lines(schedule(seed, 4*time.Minute)) }
	if first := plan(1); first != plan(1) || first == plan(2) {
		t.Error("the schedule must depend on the seed, and on nothing else")
	}
	// CI runs this one.
	actions := schedule(defaultSeed, defaultDuration)
	for _, f := range faults {
		if !slices.ContainsFunc(actions, func(a action) bool { return a.fault.name == f.name }) {
			t.Errorf("the default run has no %s", f.name)
		}
	}
}
