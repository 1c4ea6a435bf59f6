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
// A semaphore's limit rests on the machines of all processes together, since the store
// grants nothing. So its scenarios have a world of their own, with two machines:
//
//	permitworld_test.go     the state, the drivers and the store
//	permitevents_test.go    what can happen next
//	permitpromises_test.go  what must be true
//	permitprint_test.go     which states count as the same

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

var (
	oneOfOne   = role{name: "caller with limit 1", limit: 1}
	oneOfTwo   = role{name: "caller with limit 2", limit: 2}
	tryOfTwo   = role{name: "Wait(0) caller with limit 2", limit: 2, try: true}
	localOfTwo = role{name: "LocalOnOutage caller with limit 2", limit: 2, localOnOutage: true}

	ofOne, ofTwo = []role{oneOfOne}, []role{oneOfTwo}
	counting     = []storeKind{yielding} // its notices have counts
)

// In these, roles are the first process's and rivalRoles the second's. The budget's callers
// are those of both, and its rivals how many of them the second may have.
var permitScenarios = []scenario{
	{
		name: "permits", roles: ofTwo, rivalRoles: ofTwo, stores: []storeKind{yielding, notifying},
		budget: budget{callers: 4, rivals: 2},
	}, {
		name: "permitnotices", roles: ofOne, rivalRoles: ofOne, stores: counting,
		allows: withdrawals | badNotices, budget: budget{callers: 4, rivals: 2, faults: 1},
	}, {
		name: "limits", roles: []role{oneOfOne, oneOfTwo}, rivalRoles: ofTwo, stores: counting,
		allows: withdrawals, budget: budget{callers: 4, rivals: 1, faults: 1},
	}, {
		name: "trypermit", roles: []role{oneOfTwo, tryOfTwo}, rivalRoles: ofTwo, stores: counting,
		budget: budget{callers: 4, rivals: 2},
	}, {
		name: "permitcalls", roles: ofTwo, rivalRoles: ofOne, stores: counting,
		allows: failedCalls | strayCalls | rejectedCalls | badNotices | closing, budget: budget{callers: 3, rivals: 1, faults: 2},
	}, {
		name: "permitoutage", roles: []role{oneOfTwo, localOfTwo}, stores: []storeKind{polled},
		allows: outages | failedCalls, budget: budget{callers: 3, faults: 2},
	}, {
		name: "permitexpiry", roles: ofOne, rivalRoles: ofOne, stores: counting,
		allows: freezes, budget: budget{callers: 2, rivals: 1, steps: 3},
	}, {
		name: "permitrenewals", roles: ofTwo, rivalRoles: ofTwo, stores: []storeKind{polled},
		budget: budget{callers: 3, rivals: 1, steps: 1},
	}, {
		name: "permitlosses", roles: ofTwo, stores: []storeKind{polled},
		allows: holdFor | forgetting | lostRenewals, budget: budget{callers: 2, faults: 1, steps: 3},
	},
}

func TestEveryOrderOfEvents(t *testing.T) {
	locks := searchAll(t, scenarios, events, newWorld)
	if permits := searchAll(t, permitScenarios, permitEvents, newPermitWorld); !locks || !permits {
		return
	}
	for _, o := range outcomes {
		if !o.reached {
			t.Errorf("no scenario brings about %s", o.name)
		}
	}
}

// searchAll reports false if a search failed, or -run left it out.
func searchAll[W searchable[W]](t *testing.T, scenarios []scenario, events []eventIn[W], start func(*scenario, storeKind, *[]string) W) bool {
	happened := make([]bool, len(events))
	planned, searches, states, moves := 0, 0, 0, 0
	for _, sc := range scenarios {
		sc.budget.callers = min(sc.budget.callers+*moreCallers, maxCallers)
		sc.budget.faults += *moreFaults
		sc.budget.steps += *moreSteps
		for _, store := range sc.stores {
			planned++
			t.Run(sc.name+"/"+store.name, func(t *testing.T) {
				s := search[W]{events: events, start: func(story *[]string) W { return start(&sc, store, story) }}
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
		return false
	}
	for e := range events {
		if !happened[e] {
			t.Errorf("no scenario has the event %q", events[e].words)
		}
	}
	return true
}
