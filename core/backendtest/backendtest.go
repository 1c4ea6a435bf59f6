// Package backendtest checks that a [core.Backend] keeps its contract.
//
// The suite talks to the store through sessions, and then through Lockers. It
// finds the optional abilities by itself, and skips the cases of those that
// are missing. It does not break the store or the network, so it says nothing
// about crashes, partitions or failovers.
//
// A back end's own tests need one call:
//
//	backendtest.Run(t, backendtest.Harness{
//		Backend: func(*testing.T, time.Duration) core.Backend { return mylease.New(client) },
//		Lease:   time.Second,
//	})
//
// No case fails because the machine is slow, short of a stall of ten seconds.
// A case that was held up for a whole lease can prove nothing, and is skipped.
package backendtest

import (
	"cmp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A Harness connects the suite to one store.
type Harness struct {
	// Backend returns the back end of one more process, which will be opened
	// with the given lease. It is called from many goroutines, and may return
	// the same value each time. The store need not be empty: each case keeps
	// to a random namespace.
	Backend func(t *testing.T, lease time.Duration) core.Backend

	// Lease is a short lease that the store accepts. The cases that wait for
	// leases to run out use it, side by side, and take about four of them.
	Lease time.Duration

	// LongLease is for tickets that must not run out during a case.
	// It is one minute if zero.
	LongLease time.Duration
}

// Run runs the suite as subtests of t, and returns when all have ended.
func Run(t *testing.T, h Harness) {
	t.Helper()
	if h.Backend == nil || h.Lease <= 0 {
		t.Fatal("backendtest: Harness needs a Backend and a positive Lease")
	}
	run := func(c testCase) {
		t.Run(c.name, func(t *testing.T) {
			backend := func(lease time.Duration) core.Backend { return h.Backend(t, lease) }
			c.run(newEnv(t, backend, h.Lease, cmp.Or(h.LongLease, time.Minute)))
		})
	}
	for _, c := range allCases {
		if !c.awaitsExpiry {
			run(c)
		}
	}
	// These are skipped if the store stalls, so they run last, when it is warm and
	// otherwise idle. With t.Parallel, only as many would wait at once as there are cores.
	var wg sync.WaitGroup
	for _, c := range allCases {
		if c.awaitsExpiry {
			wg.Go(func() { run(c) })
		}
	}
	wg.Wait()
}

type testCase struct {
	name         string
	run          func(*env)
	awaitsExpiry bool // it waits for a lease to run out, so it runs beside others that do
}

var allCases = slices.Concat(queueCases, leaseCases, abilityCases, recordCases, permitCases, inspectCases,
	lockerCases, lockerPermitCases, lockerInspectCases)
