// Package port finds loopback ports for servers that cannot choose their own.
package port

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// The system gives higher ports to outgoing connections and to listeners on port 0,
// so one of those could be taken before a server has bound it.
const lowest, highest = 12000, 32000

// Reserve returns a free TCP port of 127.0.0.1. Until release is called, the UDP port of
// the same number is bound, which keeps other callers in any process off it.
func Reserve() (port string, release func(), err error) {
	for range 1000 {
		port = strconv.Itoa(lowest + rand.N(highest-lowest))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp4", "127.0.0.1:"+port); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp4", "127.0.0.1:"+port); err == nil {
			_ = probe.Close()
			return port, func() { _ = claim.Close() }, nil
		}
		_ = claim.Close()
	}
	return "", nil, fmt.Errorf("no free port from %d to %d: %w", lowest, highest, err)
}
