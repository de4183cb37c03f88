package decide_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/decide"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

type (
	machines = []machine.Machine
	poolEdit = func(*nodepool.Pool)
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

var (
	newMachine = testutil.Machine
	dead       = testutil.Silent(hour)
	sick       = testutil.NotReady(hour)
	stuck      = testutil.Uninitialized(hour)
	vetoed     = testutil.Annotated(v1.DoNotRepairAnnotationKey, "true")
	// stopped and hung are deaths that the cloud confirms.
	stopped = testutil.Condition(v1alpha1.NodeInstanceHealthy, "False", "Stopped", minute)
	hung    = func(m *machine.Machine) {
		dead(m)
		testutil.Condition(v1alpha1.NodeInstanceHealthy, "False", "InstanceCheckFailed", minute)(m)
	}
	// idle and withVolume set what the node carries. By default that is workload.
	idle       = testutil.Annotated("load", "none")
	withVolume = testutil.Annotated("load", "volume")
)

// scene is one decision about the pool "pool", whose budget is 100% unless it is edited.
type scene struct {
	name     string
	pool     []poolEdit
	machines machines
	// want lists the steps in order, and why is part of the first one's reason.
	want, why string
}

func world(edits []poolEdit, all machines) decide.World {
	w := decide.World{Pools: map[string]*nodepool.Pool{"pool": testutil.Pool("pool", "100%", v1alpha1.Repair{})}, Machines: all}
	for _, edit := range edits {
		edit(w.Pools["pool"])
	}
	for i, m := range all {
		if decide.NeedsLoad(m, w.Pools[m.PoolName()], testutil.Now) {
			all[i].Load = &machine.Load{Workload: m.Claim.Annotations["load"] == "", Volumes: m.Claim.Annotations["load"] == "volume"}
			all[i].Load.Local = lo.Ternary(m.Claim.Annotations["local"] == "", nil, dataClaim)
		}
	}
	return w
}

func well(n int, options ...testutil.Option) machines {
	return lo.Times(n, func(i int) machine.Machine { return newMachine(fmt.Sprint("well", i), options...) })
}

func summary(decided decide.Plan) string {
	return strings.Join(lo.Map(decided.Steps, func(s decide.Step, _ int) string {
		return strings.Join(lo.Compact([]string{
			s.Claim.Name, string(s.Action), string(s.Obstacle),
			lo.Ternary(s.OnProof, "on proof", ""), lo.Ternary(s.Preserve, "preserving", ""), lo.Ternary(s.DryRun, "dry", ""),
		}), " ")
	}), ", ")
}

// play decides each scene among that many healthy nodes.
func play(t *testing.T, healthy int, scenes []scene) {
	for _, s := range scenes {
		t.Run(s.name, func(t *testing.T) {
			g := NewWithT(t)
			w := world(s.pool, slices.Concat(s.machines, well(healthy)))
			snapshot := func() machines {
				return lo.Map(w.Machines, func(m machine.Machine, _ int) machine.Machine {
					return machine.Machine{Claim: m.Claim.DeepCopy(), Node: m.Node.DeepCopy()}
				})
			}
			before, pool := snapshot(), w.Pools["pool"].DeepCopy()
			decided := decide.Decide(w, testutil.Now)
			g.Expect(summary(decided)).To(Equal(s.want))
			if s.why != "" {
				g.Expect(decided.Steps[0].Why()).To(ContainSubstring(s.why))
			}
			g.Expect(snapshot()).To(Equal(before), "the objects belong to a cache")
			g.Expect(w.Pools["pool"].NodePool).To(Equal(pool))
		})
	}
}

func with(edits ...poolEdit) []poolEdit { return edits }

func block(repair v1alpha1.Repair) poolEdit {
	return func(p *nodepool.Pool) { p.Config = testutil.Config(repair) }
}

func mode(m v1alpha1.Mode) poolEdit { return block(v1alpha1.Repair{Mode: m}) }

func budgets(all ...v1.Budget) poolEdit {
	return func(p *nodepool.Pool) { p.Spec.Disruption.Budgets = all }
}

func budget(nodes string) poolEdit { return budgets(v1.Budget{Nodes: nodes}) }

func noBlock(p *nodepool.Pool) { p.Config = nil }

func static(p *nodepool.Pool) { p.Spec.Replicas = new(int64(3)) }

func storming(s nodepool.Storm) poolEdit {
	return func(p *nodepool.Pool) {
		state := p.State
		s.Since, state.Storm = testutil.Ago(hour), &s
		p.State = state
	}
}

// failedTwice stores two failed launches in a row, the second that long ago.
func failedTwice(ago time.Duration) poolEdit {
	return func(p *nodepool.Pool) {
		p.State = nodepool.State{Strikes: nodepool.Strikes{Fingerprint: p.Fingerprint, Rows: map[nodepool.Key][]nodepool.Strike{
			nodepool.WholePool: {strike(3*hour, 2*hour), strike(2*hour, ago)},
		}}}
	}
}

func strike(began, failed time.Duration) nodepool.Strike {
	return nodepool.Strike{BeganAt: testutil.Ago(began), FailedAt: testutil.Ago(failed), LastAt: testutil.Ago(failed)}
}

var rebootWhenSick = block(v1alpha1.Repair{Policies: []v1alpha1.Policy{{ConditionType: "Ready", ConditionStatus: "False", Action: v1alpha1.ActionReboot}}})
