package redislease

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// Two namespaces get the same operations: one in batches, which name some keys
// twice, and one an operation at a time.
func TestBatchingChangesNoOutcome(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		open := func(namespace string) *peer {
			p := newPeerWith(t, New(server.Client()), core.Settings{Namespace: namespace, ID: "00000000000000ab", Lease: longLease})
			server.Do("RPUSH", p.lockKey("0"), "another program's")
			return p
		}
		whole, piecemeal := open("whole"), open("piecemeal")

		type step struct {
			verb   verb
			ticket core.Ticket
		}
		seen := map[status]bool{}
		run := func(p *peer, steps []step) (outcomes []string, epochs []int64) {
			ops := make([]op, len(steps))
			for i, s := range steps {
				ops[i] = p.newOp(lockKind, s.ticket.Key, s.verb, ticketName(p.id, s.ticket.ID), "")
			}
			p.batcher.doAll(t.Context(), ops)
			for i, o := range ops {
				outcomes, epochs = append(outcomes, fmt.Sprint(o.status, o.err != nil)), append(epochs, o.number)
				if seen[o.status] = true; o.status != statusGranted {
					epochs[i] = 0
				}
			}
			return outcomes, epochs
		}
		times := regexp.MustCompile(`\d{13,}`)
		stored := func(p *peer, key string) string {
			return times.ReplaceAllString(server.Admin.Get(t.Context(), p.lockKey(key)).Val(), "T")
		}

		random, latest := rand.New(rand.NewPCG(1, 2)), map[string]int64{}
		var live []core.Ticket
		for round := range 200 {
			var steps []step
			for ; len(live) > 0 && random.IntN(6) > 0; live = live[1:] {
				steps = append(steps, step{verbRelease, live[0]})
			}
			for range 1 + random.IntN(4) {
				ticket := whole.ticket(strconv.Itoa(random.IntN(16)))
				steps, live = append(steps, step{[]verb{verbQueue, verbTry, verbQueueShared, verbTryShared}[random.IntN(4)], ticket}), append(live, ticket)
			}

			got, epochs := run(whole, steps)
			var want []string
			for i, s := range steps {
				outcomes, _ := run(piecemeal, []step{s})
				want = append(want, outcomes[0])
				if key := s.ticket.Key; epochs[i] != 0 {
					if exclusive := s.verb == verbQueue || s.verb == verbTry; exclusive && epochs[i] <= latest[key] {
						t.Fatalf("round %d: key %s got epoch %d after %d", round, key, epochs[i], latest[key])
					}
					latest[key] = epochs[i]
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("round %d: %v gave %q, want %q", round, steps, got, want)
			}
			for _, s := range steps {
				if got, want := stored(whole, s.ticket.Key), stored(piecemeal, s.ticket.Key); got != want {
					t.Fatalf("round %d: %v stored %q, want %q", round, steps, got, want)
				}
			}
		}
		for _, want := range []status{statusGranted, statusWaiting, statusBlocked, statusDone, statusGone, statusForeign} {
			if !seen[want] {
				t.Errorf("no operation ended as %q", want)
			}
		}
	})
}
