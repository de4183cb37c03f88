package kubelet

import "slices"

// disk is a local volume. It is guarded by fleet.mu.
type disk struct {
	machine *Machine
	lost    bool
}

// LostVolumes returns the names of the local PersistentVolumes whose data went with their instance, sorted.
func (f *Fleet) LostVolumes() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var names []string
	for name, d := range f.disks {
		if d.lost {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (m *Machine) addDisk(volume string) {
	m.update(func() {
		if m.fleet.disks[volume] == nil {
			m.fleet.disks[volume] = &disk{machine: m}
		}
	})
}

// findDisk reports whether a volume is local, and whether it lies on this machine.
func (m *Machine) findDisk(volume string) (local, here bool) {
	m.fleet.mu.Lock()
	defer m.fleet.mu.Unlock()
	d := m.fleet.disks[volume]
	return d != nil, d != nil && d.machine == m
}

// wipeDisks needs the lock.
func (m *Machine) wipeDisks() {
	for name, d := range m.fleet.disks {
		if d.machine == m && !d.lost {
			d.lost = true
			m.fleet.journal.Addf("volume", "%s is lost with %s", name, m.Instance.NodeName)
		}
	}
}
