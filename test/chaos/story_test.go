package chaos

import (
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// story writes a history by hand. It begins with the healthy machines a to d, in a pool with a budget of one.
type story struct{ history }

func newStory() *story {
	times := func() map[string]time.Time { return map[string]time.Time{} }
	s := &story{history{terminations: times(), impaired: times(), ended: times(), byHand: times(), frames: []frame{{
		at: time.Unix(1e9, 0), claims: map[string]claim{}, nodes: map[string]node{}, storms: map[string]bool{},
		pods: map[string]pod{}, machines: map[string]machine{},
		pools: map[string]pool{webPool: {mode: v1alpha1.ModeEnabled, budget: 1}},
	}}}}
	for _, name := range []string{"a", "b", "c", "d"} {
		s.launch(name, webPool)
	}
	return s.wait(time.Minute)
}

func (s *story) last() frame    { return s.frames[len(s.frames)-1] }
func (s *story) now() time.Time { return s.last().at }

func (s *story) then(change func(*frame)) *story {
	f := s.last()
	f.claims, f.nodes, f.pools = maps.Clone(f.claims), maps.Clone(f.nodes), maps.Clone(f.pools)
	f.pods, f.machines = maps.Clone(f.pods), maps.Clone(f.machines)
	change(&f)
	s.frames = append(s.frames, f)
	return s
}

func (s *story) wait(d time.Duration) *story { return s.then(func(f *frame) { f.at = f.at.Add(d) }) }

func (s *story) claim(name string, change func(*claim)) *story {
	return s.then(func(f *frame) {
		c := f.claims[name]
		change(&c)
		f.claims[name] = c
	})
}

func (s *story) nodes(n node, names ...string) *story {
	return s.then(func(f *frame) {
		for _, name := range names {
			n.providerID = name
			f.nodes[name] = n
		}
	})
}

func (s *story) pool(name string, p pool) *story { return s.then(func(f *frame) { f.pools[name] = p }) }

func (s *story) launch(name, pool string) *story {
	s.claim(name, func(c *claim) {
		*c = claim{name: name, node: name, providerID: name, pool: pool, createdAt: s.now(), launchedAt: s.now()}
	})
	return s.nodes(node{ready: true}, name).claim(name, func(c *claim) { c.initializedAt = s.now() })
}

func (s *story) repair(name string, replacements ...string) *story {
	return s.claim(name, func(c *claim) { c.repairing, c.replacements = true, replacements })
}

func (s *story) remove(name string) *story {
	return s.claim(name, func(c *claim) { c.deleting = true })
}

func (s *story) removeByHand(name string) *story {
	s.byHand[name] = s.now()
	return s.remove(name)
}

func (s *story) refuse(name string, refused bool) *story {
	return s.claim(name, func(c *claim) { c.refused = refused })
}

func (s *story) impair(name string) *story {
	s.impaired[name] = s.now()
	return s
}

func (s *story) end(name string) *story {
	s.ended[name] = s.now()
	return s
}

// recur gives a machine's node name to a Node of another instance.
func (s *story) recur(name string, n node) *story {
	n.providerID = "another"
	return s.then(func(f *frame) { f.nodes[name] = n })
}

func (s *story) terminate(name string) *story {
	s.terminations[name] = s.now()
	return s
}

func (s *story) log(raw string) *story {
	line := sim.LogLine{Raw: raw, Time: s.now()}
	_ = json.Unmarshal([]byte(raw), &line)
	s.logs = append(s.logs, line)
	return s
}

func (s *story) reason(level, name, reason string) *story {
	return s.log(fmt.Sprintf(`{"level":%q,"message":"terminating node","provider-id":%q,"reason":%q}`, level, name, reason))
}

func (s *story) led(d time.Duration) *story {
	s.terms = append(s.terms, span{s.now(), s.now().Add(d)})
	return s.wait(d)
}

func (s *story) say(name, reason string) *story {
	s.events = append(s.events, event{at: s.now(), object: name, reason: reason})
	return s
}

// registers has a machine that was launched long ago register only now.
func (s *story) registers(name string) *story {
	return s.claim(name, func(c *claim) { c.registeredAt, c.initializedAt = s.now(), time.Time{} })
}

// spare launches a replacement that has long run one pod.
func (s *story) spare(name, app string) *story {
	s.launch(name, webPool).claim(name, func(c *claim) { c.isReplacement = true })
	return s.then(func(f *frame) { f.pods = map[string]pod{"p": {app: app, node: name}} }).wait(lag)
}

// lose has the machines fail and be taken, one after another.
func (s *story) lose(n node, names ...string) *story {
	for _, name := range names {
		s.nodes(n, name).wait(toleration).remove(name)
	}
	return s
}

// homeless has that many of the pool's pods wait for a node, for longer than the lag.
func (s *story) homeless(n int) *story {
	return s.then(func(f *frame) {
		f.pods = lo.SliceToMap(lo.Range(n), func(i int) (string, pod) { return fmt.Sprint(i), pod{app: webPool} })
	}).wait(lag)
}

func (s *story) machine(name string, change func(*machine)) *story {
	return s.then(func(f *frame) {
		m := f.machines[name]
		change(&m)
		f.machines[name] = m
	})
}

func (s *story) pod(name string, change func(*pod)) *story {
	return s.then(func(f *frame) {
		p := f.pods[name]
		change(&p)
		f.pods[name] = p
	})
}

func (s *story) stop(name string) *story {
	return s.machine(name, func(m *machine) { m.stopped = true })
}

func (s *story) failCheck(name string) *story {
	return s.machine(name, func(m *machine) { m.impaired = true })
}

func (s *story) request(name string) *story {
	return s.claim(name, func(c *claim) { c.requested = true })
}

func (s *story) pause(pool string) *story {
	return s.then(func(f *frame) { f.pauses = map[string]string{"pause": pool} }).wait(lag)
}

func (s *story) shift(zone string) *story {
	return s.then(func(f *frame) { f.shifts = map[string]int{zone: 1} })
}

// place runs a member of the quorum on a machine.
func (s *story) place(name, on string) *story {
	s.pod(name, func(p *pod) { *p = pod{app: quorumPool, node: on, ready: true, protected: true} })
	return s.machine(on, func(m *machine) { m.pods = []string{name} })
}

func (s *story) unready(name string) *story {
	return s.pod(name, func(p *pod) { p.ready = false }).wait(lag)
}

func (s *story) delete(name, by string, grace time.Duration) *story {
	return s.pod(name, func(p *pod) { p.deleting, p.ready, p.disruptedBy, p.grace = true, false, by, grace })
}

// halt stops the pods of a machine that stays up.
func (s *story) halt(name string) *story { return s.machine(name, func(m *machine) { m.pods = nil }) }

// drain has a machine fall sick, and be drained for the whole period.
func (s *story) drain(name string) *story {
	return s.nodes(node{ready: true, sick: true}, name).repair(name).remove(name).wait(drainBound)
}

// fence has a machine fall silent, and be ended with its pods.
func (s *story) fence(name string) *story {
	s.nodes(node{silent: true}, name).wait(toleration).repair(name).remove(name)
	return s.machine(name, func(m *machine) { m.ending, m.pods = true, nil })
}

// reboot has repair begin a reboot, which the cloud carries out that many times.
func (s *story) reboot(name string, times int) *story {
	s.claim(name, func(c *claim) { c.rebooting = true })
	s.machine(name, func(m *machine) { m.reboots, m.pods = m.reboots+times, nil })
	return s.claim(name, func(c *claim) { c.rebooting = false })
}
