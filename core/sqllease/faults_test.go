package sqllease_test

import (
	"encoding/json"
	"syscall"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultsuite"
	"github.com/tierlock/tierlock/core/sqllease"
)

func TestFaults(t *testing.T) {
	for name, start := range servers() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			faultsuite.Run(t, faultsuite.Harness{
				Start: func(t *testing.T) faultsuite.Store {
					srv := start(t)
					// MariaDB can't recover from a crash until it has once written out its first files.
					crashSignal := srv.Command.StopSignal
					srv.Command.StopSignal = syscall.SIGTERM
					srv.Stop()
					srv.Command.StopSignal = crashSignal
					srv.Start()

					must(t, sqllease.New(srv.open(t), srv.Dialect).CreateSchema(t.Context()))
					config, err := json.Marshal(srv.client)
					must(t, err)
					crash := func() {
						srv.Stop()
						srv.Start()
					}
					return faultsuite.Store{
						Addrs:  []string{srv.Addr},
						Config: string(config),
						Faults: []faultsuite.Fault{{Name: "crash and restart", Inject: crash}},
					}
				},
				Connect: func(t *testing.T, link faultsuite.Link) core.Backend {
					var c client
					must(t, json.Unmarshal([]byte(link.Config), &c))
					return sqllease.New(c.at(link.Addrs[0]).open(t), c.Dialect)
				},
				Lease: time.Second,
			})
		})
	}
}
