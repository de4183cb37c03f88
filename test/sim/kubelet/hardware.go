package kubelet

import (
	"context"
	"crypto/rand"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-repair/karpenter-repair/test/sim/ec2"
)

// hardware turns what the cloud does to an instance into the state of its machine.
type hardware struct{ *Fleet }

func (h hardware) Launched(i ec2.Instance) {
	ctx, cancel := context.WithCancel(context.Background())
	m := &Machine{
		Instance:   i,
		fleet:      h.Fleet,
		wakeup:     make(chan struct{}, 1),
		cancel:     cancel,
		done:       make(chan struct{}),
		conditions: map[corev1.NodeConditionType]*Condition{},
		stamping:   map[corev1.NodeConditionType]Stamping{},
		running:    map[types.UID]runningPod{},
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	m.partitioned = h.partitioned
	h.machines = append(h.machines, m)
	h.byKey[i.ID], h.byKey[i.ProviderID()], h.byKey[i.NodeName] = m, m, m
	go m.run(ctx, h.boot)
}

func (h hardware) Booted(id string) {
	h.update(id, func(m *Machine) { m.bootID, m.bootedAt = rand.Text(), time.Now() })
}

func (h hardware) Rebooting(id string) {
	h.update(id, func(m *Machine) {
		m.bootID = ""
		clear(m.running)
		if !m.incurable {
			m.cure()
		}
	})
}

func (h hardware) ShuttingDown(id string) (hung bool) {
	h.update(id, func(m *Machine) { m.bootID, hung = "", m.hung })
	return hung
}

func (h hardware) Stopped(id string) {
	h.Rebooting(id)
	h.update(id, (*Machine).wipeDisks)
}

func (h hardware) HungSince(id string) (since time.Time) {
	if m := h.Machine(id); m != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		if m.hung {
			since = m.hungAt
		}
	}
	return since
}

func (h hardware) Terminated(id string) {
	h.update(id, func(m *Machine) {
		clear(m.running)
		m.wipeDisks()
		m.cancel()
	})
}

func (h hardware) update(id string, change func(*Machine)) {
	if m := h.Machine(id); m != nil {
		m.update(func() { change(m) })
	}
}
