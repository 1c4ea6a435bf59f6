// Package checkout is the fault suite's workload for transactions. It is a package of its
// own, so that a back end's fault test does not need the middleware.
//
// Three processes sell products behind Idempotent and Lock, and buyers retry with their
// keys until they have an answer. The test's process kills and freezes those processes at
// each point of a commit, and cuts the replies to commits. Then it checks the books. No
// rule depends on the machine's speed; the time from a kill to a success is only reported.
package checkout

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
)

var (
	killsFlag = flag.Int("checkout.kills", 0, "repeat the checkout's faults until this many processes have been killed")
	leaseFlag = flag.Duration("checkout.lease", time.Second, "the lease of the checkout's processes")
)

// Long reports whether more than one round of faults was asked for.
func Long() bool { return *killsFlag > 0 }

// Records is a back end that keeps records in SQL, as package sqllease's does.
type Records interface {
	core.Backend
	CreateSchema(context.Context) error
	Tx(context.Context) (*sql.Tx, error)
}

// Open returns a back end whose tables' names begin with prefix.
type Open func(db *sql.DB, driver, prefix string) Records

// A SetUp says where a run's processes keep what. Runs may share servers.
type SetUp struct {
	Database testsql.Endpoint
	Redis    string // the address for locks, or "" to keep them in the database
	Flaw     Flaw   // with one, a run has only the fault that brings it out
}

// A run is one shop, and what has happened to it.
type run struct {
	t         *testing.T
	lease     time.Duration
	commit    string // as the driver sends it
	processes [3]process
	traps     chan chan struct{} // a process waits in a trap until its channel is closed
	buyers    *buyers

	faults     map[string]int
	recoveries []recovery
}

type process struct {
	*testserver.Process
	network *faultproxy.Proxy // to the database
}

// Run returns what is wrong with the books after the faults. The test must have called [Serve] first.
func Run(t *testing.T, open Open, s SetUp) []Violation {
	r := &run{t: t, lease: *leaseFlag, commit: "COMMIT", traps: make(chan chan struct{}), faults: map[string]int{}}
	if s.Database.Driver == "pgx" {
		r.commit = "commit\x00"
	}
	db, err := sql.Open(s.Database.Driver, s.Database.DSN())
	must(t, err)
	defer db.Close()
	tables := tables("c" + strings.ToLower(rand.Text()[:8]))
	must(t, open(db, s.Database.Driver, string(tables)).CreateSchema(t.Context()))
	must(t, tables.create(db))

	monitor := httptest.NewServer(http.HandlerFunc(r.serveTrap))
	t.Cleanup(monitor.Close)
	r.buyers = newBuyers(t, r.lease)
	for i := range r.processes {
		config := shopConfig{SetUp: s, Listen: testserver.Addr(t), Monitor: monitor.URL, Tables: tables, Lease: r.lease}
		network := faultproxy.Start(t, s.Database.Addr)
		config.Database.Addr = network.Addr()
		command := testserver.Self(t, config)
		command.Ready = testserver.Listening(config.Listen)
		r.processes[i] = process{testserver.Start(t, command), network}
		r.buyers.addrs = append(r.buyers.addrs, config.Listen)
	}

	stopCrowd := r.buyers.startCrowd()
	defer stopCrowd()
	if s.Flaw != "" {
		r.kill(0, afterCommit)
	}
	for round := 0; s.Flaw == "" && (round == 0 || r.faults["kills"] < *killsFlag); round++ {
		r.round(round)
	}
	stopCrowd()
	r.buyers.askAgain()

	found, err := tables.read(db)
	must(t, err)
	r.report(found)
	return check(r.buyers.all(), found)
}

// round has each fault at each point. Rounds differ in their victims.
func (r *run) round(n int) {
	victim := func() int {
		n++
		return n % len(r.processes)
	}
	for _, at := range []point{inHandler, beforeCommit, afterCommit} {
		r.kill(victim(), at)
		r.freeze(victim(), at)
	}
	r.cutReply(victim())
}

func (r *run) kill(victim int, at point) {
	p, release := r.trap(victim, at)
	killed := time.Now()
	r.processes[victim].Kill()
	release()
	var retry sync.WaitGroup
	retry.Go(func() { r.buyers.finish(p) })
	r.processes[victim].Start()
	retry.Wait()
	r.buyers.awaitEarlier()
	r.faults["kills"]++
	r.recoveries = append(r.recoveries, r.buyers.recoveries(victim, killed)...)
}

// freeze lasts until a retry has its answer from another process, and for longer than a lease.
func (r *run) freeze(victim int, at point) {
	p, release := r.trap(victim, at)
	r.processes[victim].Pause()
	pastLease := time.After(r.lease * 5 / 4)
	release()
	r.buyers.finish(p)
	<-pastLease
	r.processes[victim].Resume()
	r.buyers.awaitEarlier()
	r.faults["freezes"]++
}

func (r *run) cutReply(victim int) {
	p, release := r.trap(victim, beforeCommit)
	lost := r.processes[victim].network.LoseReply(r.commit)
	release()
	r.buyers.finish(p)
	select {
	case <-lost:
	case <-time.After(testserver.Patience):
		r.t.Fatal("no commit's reply was cut")
	}
	r.buyers.awaitEarlier()
	r.faults["cut replies"]++
}

// trap begins a purchase, and returns when the victim waits at a point of it. The answer
// to that request is recorded whenever it comes.
func (r *run) trap(victim int, at point) (_ *purchase, release func()) {
	for began := time.Now(); time.Since(began) < testserver.Patience; {
		p, answered := r.buyers.begin(), make(chan struct{})
		r.buyers.pending.Go(func() {
			defer close(answered)
			r.buyers.send(p, victim, at, testserver.Patience)
		})
		select {
		case gate := <-r.traps:
			return p, func() { close(gate) }
		case <-answered: // it was refused
			r.buyers.finish(p)
		}
	}
	r.t.Fatalf("no purchase came to the point %q:\n%s", at, r.processes[victim].Output())
	return nil, nil
}

func (r *run) serveTrap(_ http.ResponseWriter, request *http.Request) {
	gate := make(chan struct{})
	select {
	case r.traps <- gate:
		<-gate
	case <-request.Context().Done():
	}
}

func (r *run) report(found books) {
	answers, purchases := map[string]int{}, r.buyers.all()
	for _, p := range purchases {
		for _, a := range p.answers {
			answers[a.String()]++
		}
	}
	r.t.Logf("%d keys and %d orders after %s; answers: %s", len(purchases), len(found.orders), brief(r.faults), brief(answers))
	if n := len(r.recoveries); n > 0 {
		slices.SortFunc(r.recoveries, func(a, b recovery) int { return cmp.Compare(a.took, b.took) })
		inLeases := func(i int) float64 { return float64(r.recoveries[i].took) / float64(r.lease) }
		r.t.Logf("from a kill to a success, over %d purchases, in leases of %v: median %.2f, worst %.2f (%v)",
			n, r.lease, inLeases(n/2), inLeases(n-1), r.recoveries[n-1])
	}
}

func brief(counts map[string]int) string { return strings.TrimPrefix(fmt.Sprint(counts), "map") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
