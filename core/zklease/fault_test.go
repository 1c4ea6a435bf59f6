package zklease

import (
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultsuite"
)

func TestFaults(t *testing.T) {
	t.Parallel()
	faultsuite.Run(t, faultsuite.Harness{
		Lease:   shortLease,
		Without: []faultsuite.Mode{faultsuite.Optimistic, faultsuite.Once},
		Start: func(t *testing.T) faultsuite.Store {
			s := startServer(t, anyLease...)
			return faultsuite.Store{
				Addrs: []string{s.addr},
				Faults: []faultsuite.Fault{
					{Name: "restart", Inject: s.Restart},
					{Name: "server pause", Inject: func() {
						s.Pause()
						time.Sleep(2 * shortLease)
						s.Resume()
					}},
				},
			}
		},
		Connect: func(_ *testing.T, l faultsuite.Link) core.Backend { return New(l.Addrs) },
	})
}
