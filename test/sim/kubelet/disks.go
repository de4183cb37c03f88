package kubelet

// LocalVolumes returns the machine on whose disk each local PersistentVolume was made, by the volume's name.
func (f *Fleet) LocalVolumes() map[string]*Machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	machines := map[string]*Machine{}
	for name, d := range f.disks {
		machines[name] = d.machine
	}
	return machines
}
