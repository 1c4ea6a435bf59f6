//go:build !race

package keylock

import (
	"flag"
	"testing"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// These tests run a Key through every order of events in some small scenarios. They use
// one goroutine, so the race detector would only slow them down.
//
//	model_test.go        the scenarios and their bounds
//	events_test.go       what can happen next
//	world_test.go        the state, and the driver of the machine
//	store_test.go        the store
//	reference_test.go    the reference model, which requires a reason for all that the machine does
//	promises_test.go     what must be true of every state
//	outcomes_test.go     what the scenarios must bring about
//	search_test.go       the search, and the check that nobody is stuck
//	fingerprint_test.go  which states count as the same
//	words_test.go        the story of a failure
//	mutation_test.go     planted faults, which the search must find
//
// To add a mode, give it a role and a scenario here and a name in modeNames, and teach
// conflict about it. If it depends on a count, as a semaphore does, blocked and storeGrant
// are the two places that apply conflict to the holders.

var (
	moreCallers = flag.Int("more-callers", 0, "raise each scenario's number of callers by this, up to maxCallers")
	moreFaults  = flag.Int("more-faults", 0, "raise each scenario's number of faults by this")
	moreSteps   = flag.Int("more-steps", 0, "raise each scenario's number of time steps by this")
)

// A scenario bounds a search. Within the bounds, each caller takes any of the roles, and
// anything happens at any moment.
type scenario struct {
	name       string
	roles      []role
	reentry    bool // a caller may also re-enter any holder
	rivalRoles []role
	stores     []storeKind // it is searched with each
	allows     faults
	budget     budget
}

// A budget is how much may happen in one run.
type budget struct {
	callers int
	rivals  int // times that the other process takes the key
	faults  int
	steps   int // of time, at any moment; more pass whenever nothing else can happen
}

var (
	writer      = role{name: "writer", mode: rwqueue.Exclusive}
	reader      = role{name: "reader", mode: rwqueue.Shared}
	tryWriter   = role{name: "TryLock writer", mode: rwqueue.Exclusive, try: true}
	tryReader   = role{name: "TryLock reader", mode: rwqueue.Shared, try: true}
	localWriter = role{name: "LocalOnOutage writer", mode: rwqueue.Exclusive, localOnOutage: true}
	localReader = role{name: "LocalOnOutage reader", mode: rwqueue.Shared, localOnOutage: true}

	bothModes = []role{writer, reader}
	writers   = []role{writer}
)

var scenarios = []scenario{
	{
		name: "order", roles: bothModes, rivalRoles: bothModes, stores: allStores,
		allows: withdrawals, budget: budget{callers: 3, rivals: 1, faults: 2},
	}, {
		name: "crowd", roles: bothModes, rivalRoles: writers, stores: []storeKind{yielding},
		allows: withdrawals, budget: budget{callers: 4, rivals: 1, faults: 1},
	}, {
		name: "trylock", roles: []role{writer, reader, tryWriter, tryReader}, rivalRoles: writers, stores: []storeKind{yielding, polled},
		allows: withdrawals, budget: budget{callers: 3, rivals: 1, faults: 1},
	}, {
		name: "calls", roles: bothModes, rivalRoles: writers, stores: allStores,
		allows: failedCalls | rejectedCalls, budget: budget{callers: 3, rivals: 1, faults: 1},
	}, {
		name: "strays", roles: []role{writer, reader, tryWriter}, rivalRoles: writers, stores: []storeKind{yielding, polled},
		allows: strayCalls | withdrawals, budget: budget{callers: 2, rivals: 1, faults: 2},
	}, {
		name: "notices", roles: bothModes, rivalRoles: writers, stores: []storeKind{yielding, notifying},
		allows: badNotices | forgetting, budget: budget{callers: 2, rivals: 1, faults: 2, steps: 1},
	}, {
		name: "outage", roles: []role{writer, localWriter, localReader}, stores: []storeKind{yielding, polled},
		allows: outages | failedCalls, budget: budget{callers: 3, faults: 1},
	}, {
		name: "degraded", roles: []role{localWriter, localReader}, stores: []storeKind{yielding},
		allows: outages, budget: budget{callers: 2, faults: 1, steps: 2},
	}, {
		name: "expiry", roles: bothModes, rivalRoles: writers, stores: []storeKind{yielding},
		allows: freezes, budget: budget{callers: 2, rivals: 1, steps: 3},
	}, {
		name: "renewals", roles: writers, stores: []storeKind{polled},
		allows: lostRenewals | holdFor | forgetting, budget: budget{callers: 2, faults: 2, steps: 4},
	}, {
		name: "holdfor", roles: bothModes, stores: []storeKind{yielding, polled},
		allows: holdFor | forgetting, budget: budget{callers: 3, faults: 1, steps: 1},
	}, {
		name: "reentry", roles: []role{writer, reader, tryWriter, localWriter}, reentry: true, stores: []storeKind{yielding},
		allows: withdrawals | holdFor | outages | closing, budget: budget{callers: 3, faults: 1},
	}, {
		name: "nested", roles: writers, reentry: true, stores: []storeKind{polled},
		allows: withdrawals | holdFor | freezes, budget: budget{callers: 3, faults: 1, steps: 3},
	}, {
		name: "mixed", roles: []role{writer, localReader}, rivalRoles: writers, stores: []storeKind{yielding},
		allows: ^faults(0), budget: budget{callers: 2, rivals: 1, faults: 2},
	},
}

// A storeKind is the abilities of a store.
type storeKind struct {
	name    string
	yields  bool
	notices noticeKind
}

type noticeKind uint8

const (
	noNotices noticeKind = iota
	bareNotices
	noticesWithEpochs
)

var (
	yielding  = storeKind{"yielding", true, noticesWithEpochs}
	notifying = storeKind{"notifying", false, bareNotices}
	polled    = storeKind{"polled", false, noNotices}

	allStores = []storeKind{yielding, notifying, polled}
)

func TestEveryOrderOfEvents(t *testing.T) {
	happened := make([]bool, len(events))
	planned, searches, states, moves := 0, 0, 0, 0
	for _, sc := range scenarios {
		sc.budget.callers = min(sc.budget.callers+*moreCallers, maxCallers)
		sc.budget.faults += *moreFaults
		sc.budget.steps += *moreSteps
		for _, store := range sc.stores {
			planned++
			t.Run(sc.name+"/"+store.name, func(t *testing.T) {
				s := search{scenario: &sc, store: store}
				if story := s.run(); story != "" {
					t.Fatal("\n" + story)
				}
				t.Logf("%+v: %d states, %d moves", sc.budget, len(s.cameFrom), s.moves)
				searches, states, moves = searches+1, states+len(s.cameFrom), moves+s.moves
				for e := range events {
					happened[e] = happened[e] || s.happened[e]
				}
			})
		}
	}
	t.Logf("%d searches, %d states, %d moves", searches, states, moves)
	if searches < planned {
		return // some failed, or -run left them out
	}
	for e := range events {
		if !happened[e] {
			t.Errorf("no scenario has the event %q", events[e].words)
		}
	}
	for _, o := range outcomes {
		if !o.reached {
			t.Errorf("no scenario brings about %s", o.name)
		}
	}
}
