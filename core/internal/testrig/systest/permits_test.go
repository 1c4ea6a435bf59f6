package systest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// limit is that of the hot key's semaphore.
const limit = 20

// HoldPermits takes N permits of the hot key at once, until Unlock, and reports when it had them all.
func (s *Service) HoldPermits(j Job, r *Report) error {
	crowd(j.N, func() {
		g, err := s.locker.Acquire(ctx, hot, limit, patient)
		for errors.Is(err, core.ErrUnavailable) { // a short lease, on a machine that stalled
			time.Sleep(10 * time.Millisecond)
			g, err = s.locker.Acquire(ctx, hot, limit, patient)
		}
		s.keep(g, err)
	})
	r.At = time.Now()
	return nil
}

// AwaitLosses reports when the last of the holders is told.
func (s *Service) AwaitLosses(_ Job, r *Report) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.guards {
		<-g.Lost()
	}
	r.At = time.Now()
	return nil
}

// UsePermits runs N sections in each goroutine, and notes each entry and exit.
func (s *Service) UsePermits(j Job, _ *Report) error {
	crowd(j.Goroutines, func() {
		for range j.N {
			g, err := s.locker.Acquire(ctx, hot, limit, patient)
			check(err)
			s.note("in")
			time.Sleep(j.For)
			s.note("out")
			check(g.Unlock())
		}
	})
	return nil
}

// awaitPermitTickets waits until the one semaphore in Redis has that many tickets.
func (f *fleet) awaitPermitTickets(n int) {
	f.Helper()
	f.await(fmt.Sprint(n, " tickets"), func() bool {
		keys := f.keys(":permits:")
		return len(keys) == 1 && strings.Count(f.redis.Admin.Get(f.Context(), keys[0]).Val(), ";") == n
	})
}

func TestLimitHoldsAcrossProcesses(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	var waits []func() Report
	for i, p := range f.startMany(3, config{Lease: time.Hour}) {
		waits = append(waits, p.begin("UsePermits", Job{Goroutines: []int{5, 25, 120}[i], N: 8, For: 2 * time.Millisecond}))
	}
	for _, wait := range waits {
		wait()
	}
	inside, most := 0, 0
	for _, note := range f.notes() {
		if note == "out" {
			inside--
		} else {
			inside++
		}
		most = max(most, inside)
	}
	if most > limit {
		t.Errorf("%d were inside at once, under a limit of %d", most, limit)
	}
	want(t, "sections", f.count("out"), 150*8)
	f.await("the semaphore to go", func() bool { return len(f.keys(":permits:")) == 0 })
}

// How soon the waiter then gets in depends on the machine: see [BenchmarkPermitTakeover].
func TestPermitsOfAKilledProcessExpireWithinALease(t *testing.T) {
	const lease = 2 * time.Second
	f := newFleet(t, testredis.Config{})
	doomed, waiter := f.start(config{Lease: lease}), f.start(config{Lease: time.Hour})
	doomed.do("HoldPermits", Job{N: limit})
	wait := waiter.begin("HoldPermits", Job{N: limit})
	time.Sleep(lease / 2) // for a renewal
	doomed.Kill()

	// Redis runs on this machine, so it has this clock.
	stored := f.redis.Admin.Get(t.Context(), f.keys(":permits:")[0]).Val()
	read, entered := time.Now(), wait().At
	expiry := read.Add(time.Hour) // of the dead process's ticket, which is the earlier
	for _, ticket := range regexp.MustCompile(`,(\d+);`).FindAllStringSubmatch(stored, -1) {
		ends, err := strconv.ParseInt(ticket[1], 10, 64)
		check(err)
		expiry = time.UnixMilli(min(expiry.UnixMilli(), ends))
	}
	switch {
	case strings.Count(stored, ";") == 1 && expiry.Sub(read) > time.Minute:
		t.Skip("held up for a whole lease")
	case expiry.Sub(read) > lease+2*time.Millisecond:
		t.Errorf("a dead process keeps its permits for another %v, with a lease of %v", expiry.Sub(read), lease)
	case entered.Before(expiry):
		t.Errorf("the waiter had all the permits %v before their holder's ticket expired", expiry.Sub(entered))
	}
}

// BenchmarkPermitTakeover times a waiter for all the permits from the death of their holder, at its worst.
func BenchmarkPermitTakeover(b *testing.B) {
	const lease = time.Second
	f := newFleet(b, testredis.Config{})
	waiter := f.start(config{Lease: lease})
	var worst time.Duration
	for range trials {
		doomed := f.start(config{Lease: lease})
		doomed.do("HoldPermits", Job{N: limit})
		wait := waiter.begin("HoldPermits", Job{N: limit})
		f.awaitPermitTickets(2)
		time.Sleep(rand.N(lease))
		killed := time.Now()
		doomed.Kill()
		worst = max(worst, wait().At.Sub(killed))
		waiter.do("Unlock", Job{})
	}
	report(b, worst.Seconds()/lease.Seconds(), "leases")
}

// BenchmarkPermitCutOff times how long before a rival gets in every holder is told, at its least.
func BenchmarkPermitCutOff(b *testing.B) {
	const lease = time.Second
	f := newFleet(b, testredis.Config{})
	rival, least := f.start(config{Lease: lease}), time.Hour
	for range trials {
		proxy := faultproxy.Start(b, f.redis.Addr)
		holder := f.start(config{Lease: lease, Redis: proxy.Addr()})
		holder.do("HoldPermits", Job{N: limit})
		told, entered := holder.begin("AwaitLosses", Job{}), rival.begin("HoldPermits", Job{N: 1})
		time.Sleep(rand.N(lease))
		proxy.BlackHole()
		least = min(least, entered().At.Sub(told().At))
		rival.do("Unlock", Job{})
	}
	report(b, millis(least), "ms-ahead")
}
