package proc

import (
	"errors"
	"math/rand/v2"
	"net"
)

// The range lies below the ephemeral ports, so no outgoing connection takes a port while its server restarts.
const firstPort, portCount = 20000, 12000

// Ports reserves loopback TCP ports against every other simulator on the machine. It holds the UDP port of the same
// number as the lock, which needs no file and ends with the process. The zero value is ready to use.
type Ports struct {
	locks []*net.UDPConn
}

// Reserve returns n free ports.
func (p *Ports) Reserve(n int) ([]int, error) {
	var ports []int
	loopback := net.IPv4(127, 0, 0, 1)
	for tries := 0; len(ports) < n; tries++ {
		if tries == 1000 {
			return nil, errors.New("found no free loopback port")
		}
		port := firstPort + rand.IntN(portCount)
		lock, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback, Port: port})
		if err != nil {
			continue
		}
		p.locks = append(p.locks, lock)
		if l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback, Port: port}); err == nil && l.Close() == nil {
			ports = append(ports, port)
		}
	}
	return ports, nil
}

// Release gives all the ports back.
func (p *Ports) Release() {
	for _, lock := range p.locks {
		_ = lock.Close() // Nothing was written to it.
	}
	p.locks = nil
}
