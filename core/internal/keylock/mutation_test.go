//go:build !race

package keylock

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A mutation is a fault that is planted in one line of the machine.
type mutation struct {
	name         string
	file         string
	right, wrong string
	search       string    // the scenario and store that must find it
	breaks       violation // what that must report
}

var mutations = []mutation{
	{
		"one place for both modes", "tickets.go",
		"needed := k.queue.NumWaitersIn(mode) > k.tryLockers[mode]", "needed := false",
		"order/yielding", "a mode has a waiter but no place in the store's queue",
	}, {
		"a told reader pins later tickets", "holders.go",
		"if !r.active() {", "if false {",
		"holdfor/yielding", "the process keeps a ticket that no holder or waiter has a right to",
	}, {
		"a degraded holder inherits the ticket", "queue.go",
		"r.Degraded = true", "if r.Degraded, r.ticket = true, k.held.id; r.ticket != 0 { k.covered++ }",
		"outage/yielding", "the process keeps a ticket that no holder or waiter has a right to",
	}, {
		"a writer starts beside a writer", "queue.go",
		"r != nil && r.fits(&k.queue); r = k.queue.Front()", "r != nil; r = k.queue.Front()",
		"order/polled", "incompatible callers hold the key together",
	}, {
		"a reader overtakes a writer", "queue.go",
		"k.count(r, +1)", "if k.count(r, +1); k.queue.Admits(r.Mode) && k.mayStartOnHeld(r) { k.grantOnHeld(r) }",
		"order/polled", "a grant is out of the order of arrival",
	}, {
		"a hand-off repeats the token", "queue.go",
		"held.epoch<<handoffBits | int64(held.handoffs)", "held.epoch << handoffBits",
		"order/polled", "a token does not exceed the last one in this process",
	}, {
		"a lease is trusted for too long", "../lease/lease.go",
		"time.Duration(n - n/10)", "time.Duration(n + n/10)",
		"expiry/yielding", "a holder would not be told when its lease runs out",
	}, {
		"a notice that is out of date is believed", "calls.go",
		"epoch > t.staleEpoch", "epoch > 0",
		"notices/yielding", "the rival can be granted the key before the holder is told",
	}, {
		"a late grant is trusted", "calls.go",
		"if !granted.Usable(k.now.Time) {", "if false {",
		"expiry/yielding", "a holder starts on the last third of a lease",
	}, {
		"an old ticket's renewal ends the new one", "holders.go",
		"case !k.held.valid() || k.held.id != ticket:", "case !k.held.valid() || k.held.id != ticket && !gone:",
		"holdfor/polled", "a holder is told of a loss that did not happen",
	}, {
		"a gap between two shared tickets goes unreported", "calls.go",
		"if p.moved && errors.Is(err, errs.ErrLost) {", "if false {",
		"holdfor/polled", "the store has lost a ticket, and its holder is not told",
	}, {
		"a ticket is renewed after HoldFor", "holders.go",
		"if r.ticket != 0 && r.active() {", "if r.ticket != 0 {",
		"renewals/polled", "a ticket is renewed though no holder needs that",
	}, {
		"an acquire that overtakes its release is forgotten", "calls.go",
		"k.releases[0].again = true", "k.releases[0].again = false",
		"strays/polled", "a ticket is left in the store to expire",
	}, {
		"a TryLock's first try is forgotten", "calls.go",
		"if t.noticed { //", "if false { //",
		"strays/polled", "a ticket is left in the store to expire",
	}, {
		"a TryLock is refused for the process's own ticket", "tickets.go",
		"t.queued && !t.recheck && len(k.releases) == 0", "t.queued",
		"trylock/polled", "a TryLock is refused with nobody in its way",
	}, {
		"an interrupted call counts as a failure", "calls.go",
		"case a.Interrupted:", "case false:",
		"calls/polled", "a caller is refused for no reason",
	}, {
		"a failed release is not reported", "calls.go",
		"if p.waiter != nil {", "if p.waiter != nil && err == nil {",
		"calls/polled", "the key is idle while a caller holds it, or waits for it or for a Released",
	}, {
		"a waiting ticket is sent without a pause", "calls.go",
		"t.due = now + k.pollPause(t, a)", "t.due = now",
		"calls/polled", neverFinishes,
	}, {
		"more permits are asked for in the same place", "permitcalls.go",
		"s.sent.Turn++", "s.sent.Turn = 1",
		"permits/yielding", "a ticket asks for more without going to the end of the queue",
	}, {
		"a count of an earlier turn is believed", "permitcalls.go",
		"case s.notice.version < s.count.version:", "case s.notice.version == 0:",
		"permitnotices/yielding", "more callers than the limit are inside",
	}, {
		"a renewal overtakes a call", "permitcalls.go",
		"if !k.calls.inFlight {\n\t\tk.newVersion()", "if true {\n\t\tk.newVersion()",
		"permitrenewals/polled", "more callers than the limit are inside",
	}, {
		"a permit is handed to a lower limit", "permits.go",
		"int(next.Limit) >= s.inside", "true",
		"limits/yielding", "a caller enters with as many as its limit ahead of it",
	}, {
		"a Wait(0) is refused on an old count", "permits.go",
		"(!r.Try || r.Arrived <= k.permitTicket().confirmed)", "true",
		"trypermit/yielding", "a caller is refused as busy with a permit free",
	}, {
		"a told holder pins its permit", "permits.go",
		"s.stopping[0].until <= k.now.Time", "false",
		"permitlosses/polled", "a ticket keeps a permit that no caller has a right to",
	},
}

// TestPlantedFaultsAreFound builds the package once with each mutation, and runs the search.
func TestPlantedFaultsAreFound(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the package many times")
	}
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-ldflags=-s -w", "-overlay", m.overlay(t),
				"-run", "^TestEveryOrderOfEvents$/"+m.search, ".").CombinedOutput()
			if err == nil || !strings.Contains(string(out), brokenLabel+string(m.breaks)) {
				t.Fatalf("the search did not report that %s:\n%s", m.breaks, out)
			}
			t.Logf("%s", out)
		})
	}
}

// overlay returns the path of a file that makes the go command use the mutated source.
func (m *mutation) overlay(t *testing.T) string {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	source, err := os.ReadFile(m.file)
	must(err)
	if n := strings.Count(string(source), m.right); n != 1 {
		t.Fatalf("the mutation no longer applies: %s has %q %d times, and not once", m.file, m.right, n)
	}
	dir := t.TempDir()
	mutated, overlay := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json")
	must(os.WriteFile(mutated, []byte(strings.Replace(string(source), m.right, m.wrong, 1)), 0o600))
	replace, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{m.file: mutated}})
	must(err)
	must(os.WriteFile(overlay, replace, 0o600))
	return overlay
}
