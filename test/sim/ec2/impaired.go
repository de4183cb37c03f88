package ec2

// Impaired reports whether the cloud has found that one of the instance's status checks fails.
func (i Instance) Impaired() bool {
	return !i.health.instanceFailed.IsZero() || !i.health.systemFailed.IsZero() || !i.health.hung.IsZero()
}
