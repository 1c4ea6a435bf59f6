package faultsuite

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/redislease"
)

func TestCheckLimit(t *testing.T) {
	permit := func(process int, entered, left moment) *hold { return held(process, Permit, 0, entered, left) }
	loss := []period{{100, 110}} // in doubt until 160
	for name, c := range map[string]struct {
		history
		want []rule
	}{
		"at the limit":          {history{holds: []*hold{permit(1, 10, 90), permit(2, 11, 20), permit(3, 21, 30), permit(1, 31, 40)}}, nil},
		"one too many":          {history{holds: []*hold{permit(1, 10, 90), permit(2, 11, 22), permit(3, 21, 30)}}, []rule{overLimit}},
		"told in time":          {history{holds: []*hold{permit(1, 10, 90).trustedTo(20), permit(2, 11, 90), permit(3, 21, 30)}}, nil},
		"told late":             {history{holds: []*hold{permit(1, 5, 90).trustedTo(6), permit(1, 10, 0).trustedTo(22), permit(2, 11, 90), permit(3, 21, 30)}}, []rule{overLimit}},
		"granted a dead lease":  {history{holds: []*hold{permit(1, 10, 90), permit(2, 11, 90), permit(3, 21, 30).trustedTo(0)}}, nil},
		"lost but not unlocked": {history{holds: []*hold{permit(1, 10, 90).trustedTo(0), permit(1, 11, 90).trustedTo(0), permit(1, 21, 30)}}, []rule{localOverLimit}},
		"too many in doubt":     {history{losses: loss, holds: []*hold{permit(1, 10, 159), permit(2, 110, 200), permit(3, 120, 200)}}, nil},
		"too many after doubt":  {history{losses: loss, holds: []*hold{permit(1, 10, 161), permit(2, 110, 200), permit(3, 120, 200)}}, []rule{overLimit}},
	} {
		c.lease = 50
		violations, _ := c.check()
		var got []rule
		for _, v := range violations {
			got = append(got, v.rule)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: want %q, got:\n%s", name, c.want, lines(violations))
		}
	}
}

// A flawedSemaphore is a back end that never reports a loss, and each field adds a flaw.
type flawedSemaphore struct {
	countsNothing bool
	expiresAfter  time.Duration // not the lease that the holder counts on

	backend core.Backend
	core.PermitSession
}

func (s flawedSemaphore) Open(settings core.Settings) (core.Session, error) {
	settings.Lease = cmp.Or(s.expiresAfter, settings.Lease)
	session, err := s.backend.Open(settings)
	s.PermitSession, _ = session.(core.PermitSession)
	return s, err
}

func (s flawedSemaphore) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	results := s.PermitSession.SetPermits(ctx, reqs)
	for i := range results {
		if s.countsNothing {
			results[i].Ahead = 0
		}
		if errors.Is(results[i].Err, core.ErrLost) { // or a stall could let the victim find out
			results[i] = core.PermitResult{Ahead: core.MaxPermits}
		}
	}
	return results
}

// As in [TestSuiteCatchesBrokenBackEnds], only a flaw lets a rival in, and nothing tells the victim.
func TestSuiteCatchesBrokenSemaphores(t *testing.T) {
	for name, flawed := range map[string]flawedSemaphore{
		"no count":         {countsNothing: true},
		"late loss signal": {expiresAfter: 300 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			h := Harness{
				Lease:   time.Hour,
				Without: []Mode{Exclusive, Shared, Optimistic, LockAll, Once},
				Start: func(t *testing.T) Store {
					return Store{Addrs: []string{testredis.Start(t, testredis.Config{}).Addr}}
				},
				Connect: func(_ *testing.T, link Link) core.Backend {
					flawed.backend = redislease.New(redis.NewClient(&redis.Options{Addr: link.Addrs[0]}))
					return flawed
				},
			}
			if runIfWorker(t, h, nil) {
				return
			}
			violations := newSuite(t, h, 1).runRound(func(r round) { r.run(blackHole) })
			if !slices.ContainsFunc(violations, func(v violation) bool { return v.rule == overLimit }) {
				t.Errorf("want %q, got %d violations:\n%s", overLimit, len(violations), lines(violations))
			}
		})
	}
}
