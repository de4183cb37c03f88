//go:build linux

package machine

import (
	"fmt"
	"os"
)

// ServiceAddress is where every machine reaches what a spec serves in the sandbox, as it would a Service.
const ServiceAddress = "198.19.255.1"

// cable is a veth pair between a machine and the sandbox. It is the machine's only link, and has no route beyond it.
type cable struct {
	// name is that of the sandbox's end.
	name string
	// near is the sandbox's address, and far the machine's.
	near, far string
	// api is one more address of the sandbox's, which only this machine's kubelet uses.
	api string
}

// newCable takes a /30 from the range that is set aside for tests. The 64 of a network are used in turn.
func newCable(network, n int) cable {
	address := func(block, host int) string { return fmt.Sprintf("198.%d.%d.%d", block, network, n%64*4+host) }
	return cable{name: fmt.Sprintf("node%d-%d", network, n), near: address(18, 1), far: address(18, 2), api: address(19, 1)}
}

// plug connects the machine whose first process is pid. The kernel takes its time over a dead machine's links, so one
// from before a reboot may still be there.
func (c cable) plug(pid int) string {
	return fmt.Sprintf(`
		ip link delete %[1]s 2>/dev/null || true
		nsenter -t %[4]d -n sh -ec '
			ip link add eth0 type veth
			ip link set veth0 name %[1]s
			ip link set %[1]s netns %[5]d
			ip link set eth0 up
			ip address add %[3]s/30 dev eth0
			ip route add %[6]s via %[2]s
			ip route add %[7]s via %[2]s'
		ip address add %[2]s/30 dev %[1]s
		ip address add %[6]s/32 dev %[1]s
		ip address add %[7]s/32 dev %[1]s
		ip link set %[1]s up`, c.name, c.near, c.far, pid, os.Getpid(), c.api, ServiceAddress)
}

func (c cable) set(state string) string { return fmt.Sprintf("ip link set %s %s", c.name, state) }

// dropAPI takes the address away, so that packets vanish in both directions.
func (c cable) dropAPI() string { return fmt.Sprintf("ip address delete %s/32 dev %s", c.api, c.name) }
