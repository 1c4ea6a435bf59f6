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

// Two namespaces get the same batches: one whole, which lua/plain.lua may carry out
// or give up half way, and one an operation at a time, which it never does.
func TestShortCutsChangeNoOutcome(t *testing.T) {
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
		run := func(p *peer, steps []step) (outcomes []string, epochs []int64) {
			calls := make([]call, len(steps))
			for i, s := range steps {
				p.prepare(&calls[i], lockKind, s.ticket.Key, s.verb, ticketName(p.id, s.ticket.ID), "")
			}
			check(t, p.batcher.do(t.Context(), calls))
			for i := range calls {
				outcomes, epochs = append(outcomes, fmt.Sprint(calls[i].status, calls[i].err != nil)), append(epochs, calls[i].number)
				if calls[i].status != statusGranted {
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
				steps, live = append(steps, step{[]verb{verbQueue, verbTry}[random.IntN(2)], ticket}), append(live, ticket)
			}

			got, epochs := run(whole, steps)
			var want []string
			for i, s := range steps {
				// A shared acquire keeps the batch from being plain. This one is refused.
				outcomes, _ := run(piecemeal, []step{s, {verbQueueShared, core.Ticket{Key: "0", ID: 1}}})
				want = append(want, outcomes[0])
				if key := s.ticket.Key; epochs[i] != 0 {
					if epochs[i] <= latest[key] {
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
	})
}
