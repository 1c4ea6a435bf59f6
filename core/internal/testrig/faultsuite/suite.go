// Package faultsuite checks a back end's promises while things go wrong.
//
// Worker processes take permits and locks in every mode, and call Once, each through
// fault proxies of its own. The test's process kills and freezes them, breaks their
// connections and upsets the store. It is also the monitor: workers report each
// step to it, by a path that has nothing to do with the lock, and it judges that
// history by the rules in check.go. No rule depends on the machine's speed.
//
// A round injects every kind of fault once, and then checks that every key is
// usable. A run is one round, or as many as -faults.for asks. The seed fixes the
// faults and each worker's choices, but not how the processes interleave.
//
// [Run] injects faults that may cost any caller its lock. [RunTroubles] injects those
// that must stay where they are, and also checks that all else is served throughout.
// That rule alone depends on speed, so it excuses what follows a stall of the machine.
// Package checkout has the workload for transactions.
//
// To add to the suite:
//
//   - a fault is a scenario in scenarios.go, a store's own [Fault], or a [Trouble];
//   - random work is a [Mode], with a case in [worker.do];
//   - work that a Trouble must not disturb is a [Use], with an entry in probes;
//   - a check is a rule in history.go, and a function that [history.check] calls.
package faultsuite

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

var (
	forFlag  = flag.Duration("faults.for", 0, "run each fault suite for at least this long, not for one round")
	seedFlag = flag.Uint64("faults.seed", 0, "the fault suite's seed (default 1, or a random one with -faults.for)")
)

// A Mode is a way to use a Locker.
type Mode string

// The suite uses all of these, less [Harness.Without].
const (
	Exclusive  Mode = "exclusive"
	Shared     Mode = "shared"
	Optimistic Mode = "optimistic"
	LockAll    Mode = "LockAll"
	Once       Mode = "Once"
	Permit     Mode = "permit"
)

// A Harness fits the suite to a back end.
type Harness struct {
	// Lease is 1 s if zero. Most faults last about that long.
	Lease time.Duration
	// Without lists what the back end cannot do.
	Without []Mode
	// Start starts the store. It is called once, in the test's process.
	Start func(*testing.T) Store
	// Connect is called in each worker process.
	Connect func(*testing.T, Link) core.Backend
}

// A Store is what [Harness.Start] started.
type Store struct {
	// Addrs has every address that a client may dial.
	Addrs []string
	// Config is passed on in [Link].
	Config string
	// Faults are injected as well as the suite's own.
	Faults []Fault
}

// A Fault is something that happens to a store, such as a restart.
type Fault struct {
	Name string
	// Inject returns when the store is whole again. It runs on the test's goroutine.
	Inject func()
	// Lossy says that the store may forget what it acknowledged. Until a lease
	// later, holders in two processes may then overlap, and an earlier Once may
	// run again. Tokens must still rise, and fencing must still work.
	Lossy bool
}

// A Link is one worker's way to the store.
type Link struct {
	// Addrs has a proxy for each of [Store.Addrs], in the same order.
	Addrs []string
	// Routes leads to the same proxies, for clients that discover addresses.
	Routes faultproxy.Routes
	Config string
}

// Run runs the suite. Call it first in a test or subtest: each worker is this
// test binary running the same test, and for a worker Run does the work.
func Run(t *testing.T, h Harness) {
	t.Helper()
	if !runIfWorker(t, h, nil) {
		runRounds(t, h, func(r round) { r.runScenarios(r.scenarios()) })
	}
}

func runRounds(t *testing.T, h Harness, inject func(round)) {
	t.Helper()
	seed := *seedFlag
	if seed == 0 && *forFlag > 0 {
		seed = uint64(rand.Uint32())
	}
	s := newSuite(t, h, cmp.Or(seed, 1))
	t.Logf("-faults.seed=%d", s.seed)
	began := time.Now()
	for s.rounds == 0 || time.Since(began) < *forFlag {
		if violations := s.runRound(inject); len(violations) > 0 {
			t.Fatalf("%d violations in round %d, starting with:\n%s\nThe round's faults:\n%s", len(violations), s.rounds,
				lines(violations[:min(len(violations), 10)]), strings.Join(s.faultLog, "\n"))
		}
	}
	t.Logf("no violation with seed %d in %v: %d rounds, %d faults (%v)",
		s.seed, time.Since(began).Round(time.Second), s.rounds, s.faults.sum(), s.faults)
	t.Logf("the monitor saw %v", s.seen)
}

// A suite is what lasts from one round to the next.
type suite struct {
	t     *testing.T
	store Store
	lease time.Duration
	modes []Mode
	seed  uint64
	rand  *rand.Rand
	slots [3]workerSlot // enough for a victim, a rival and a bystander

	rounds       int
	faultLog     []string         // the faults of this round
	highest      map[string]int64 // each key's tokens in earlier rounds
	faults, seen counts
}

// A workerSlot has one worker's proxies, which outlast the process that uses them.
type workerSlot struct {
	link    Link
	proxies []*faultproxy.Proxy
	process *testserver.Process
	id      int // of the process, as the monitor knows it
}

func newSuite(t *testing.T, h Harness, seed uint64) *suite {
	t.Helper()
	s := &suite{
		t: t, store: h.Start(t), lease: cmp.Or(h.Lease, time.Second),
		seed: seed, rand: rand.New(rand.NewPCG(seed, 0)),
		highest: map[string]int64{}, faults: counts{}, seen: counts{},
	}
	s.modes = slices.DeleteFunc([]Mode{Exclusive, Shared, Optimistic, LockAll, Once, Permit},
		func(m Mode) bool { return slices.Contains(h.Without, m) })
	for i := range s.slots {
		slot := &s.slots[i]
		slot.link = Link{Routes: faultproxy.Routes{}, Config: s.store.Config}
		for _, addr := range s.store.Addrs {
			proxy := faultproxy.Start(t, addr)
			slot.proxies = append(slot.proxies, proxy)
			slot.link.Addrs = append(slot.link.Addrs, proxy.Addr())
			slot.link.Routes[addr] = proxy.Addr()
		}
	}
	return s
}

// network does something to each of the slot's proxies.
func (s *workerSlot) network(do func(*faultproxy.Proxy)) {
	for _, proxy := range s.proxies {
		do(proxy)
	}
}
