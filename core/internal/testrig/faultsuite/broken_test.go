package faultsuite

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// A plainLock is the usual SET NX lock on Redis. Its zero value is correct, and
// each field adds one flaw.
type plainLock struct {
	releasesAnyone bool
	repeatsEpoch   bool
	expiresAfter   time.Duration // not the lease that the holder counts on

	client   *redis.Client
	settings core.Settings
}

const plainScript = `
local verb, me, ttl = ARGV[1], ARGV[2], ARGV[3]
local owner, epoch = string.match(redis.call('GET', KEYS[1]) or '', '(.+)=(%d+)')
if verb == 'acquire' and not owner then
  owner, epoch = me, redis.call('INCR', KEYS[2])
end
if owner ~= me and verb ~= 'release anyone' then
  return 0
elseif verb == 'acquire' or verb == 'renew' then
  redis.call('SET', KEYS[1], me .. '=' .. epoch, 'PX', ttl)
  return tonumber(epoch)
end
return redis.call('DEL', KEYS[1])`

func (l plainLock) run(ctx context.Context, verb string, t core.Ticket) (int64, error) {
	ttl := cmp.Or(l.expiresAfter, l.settings.Lease)
	return l.client.Eval(ctx, plainScript, []string{t.Key, "epoch"}, verb, fmt.Sprint(l.settings.ID, t.ID), ttl.Milliseconds()).Int64()
}

func (l plainLock) change(ctx context.Context, verb string, t core.Ticket) error {
	n, err := l.run(ctx, verb, t)
	if err == nil && n == 0 {
		return core.ErrLost
	}
	return err
}

func (l plainLock) Open(settings core.Settings) (core.Session, error) {
	l.settings = settings
	return l, nil
}

func (l plainLock) Acquire(ctx context.Context, r core.AcquireRequest) (core.AcquireResult, error) {
	epoch, err := l.run(ctx, "acquire", r.Ticket)
	if l.repeatsEpoch {
		epoch = min(epoch, 1)
	}
	return core.AcquireResult{Granted: epoch > 0, Epoch: epoch}, err
}

func (l plainLock) Renew(ctx context.Context, requests []core.RenewRequest) (errs []error) {
	for _, r := range requests {
		errs = append(errs, l.change(ctx, "renew", r.Ticket))
	}
	return errs
}

func (l plainLock) Release(ctx context.Context, r core.ReleaseRequest) error {
	if l.releasesAnyone {
		return l.change(ctx, "release anyone", r.Ticket)
	}
	return l.change(ctx, "release", r.Ticket)
}

func (l plainLock) Close() error { return nil }

// Each flaw is caught by the order of events, not by luck or speed. The black
// hole lasts until a rival has the victim's key, and then until the victim has
// either been told or has put on record that it wasn't. With a lease of an hour
// only a flaw lets a rival in, and nothing tells the victim.
func TestSuiteCatchesBrokenBackEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lock  plainLock
		lease time.Duration
		want  rule
	}{
		"no flaw":                        {plainLock{}, time.Second, ""},
		"release without an owner check": {plainLock{releasesAnyone: true}, time.Hour, overlap},
		"repeated token":                 {plainLock{repeatsEpoch: true}, time.Second, tokenOrder},
		"late loss signal":               {plainLock{expiresAfter: 300 * time.Millisecond}, time.Hour, overlap},
	} {
		t.Run(name, func(t *testing.T) {
			h := Harness{
				Lease:   c.lease,
				Without: []Mode{Shared, Optimistic, Once, Permit},
				Start: func(t *testing.T) Store {
					return Store{Addrs: []string{testredis.Start(t, testredis.Config{}).Addr}}
				},
				Connect: func(_ *testing.T, link Link) core.Backend {
					c.lock.client = redis.NewClient(&redis.Options{Addr: link.Addrs[0], ContextTimeoutEnabled: true})
					return c.lock
				},
			}
			if runIfWorker(t, h, nil) {
				return
			}
			violations := newSuite(t, h, 1).runRound(func(r round) { r.run(blackHole) })
			caught := slices.IndexFunc(violations, func(v violation) bool { return v.rule == c.want })
			switch {
			case caught >= 0:
				t.Logf("caught %s", lines(violations[caught:][:1]))
			case c.want != "" || len(violations) > 0:
				t.Errorf("want %q, got %d violations:\n%s", c.want, len(violations), lines(violations))
			}
		})
	}
}

// The lock is sound, but it has only the application's pool, and that is full.
func TestSuiteCatchesTroubleThatSpreads(t *testing.T) {
	t.Parallel()
	var lock plainLock
	h := Harness{
		Lease:   troubleLease,
		Without: []Mode{Shared, Optimistic, Once, Permit},
		Start: func(t *testing.T) Store {
			return Store{Addrs: []string{testredis.Start(t, testredis.Config{}).Addr}}
		},
		Connect: func(_ *testing.T, link Link) core.Backend {
			lock.client = redis.NewClient(&redis.Options{Addr: link.Addrs[0], ContextTimeoutEnabled: true, PoolSize: 1})
			return lock
		},
	}
	fullPool := Trouble{Name: "full pool", Worker: func(ctx context.Context, _ *core.Locker) {
		conn := lock.client.Conn()
		defer conn.Close()
		insist(func() error { return conn.Ping(context.Background()).Err() })
		<-ctx.Done()
	}}
	if runIfWorker(t, h, []Trouble{fullPool}) {
		return
	}
	var monitor *monitor
	violations := newSuite(t, h, 1).runRound(func(r round) { monitor = r.monitor; r.runTrouble(fullPool) })
	caught := counts{}
	for _, v := range violations {
		caught[string(v.rule)]++
	}
	// Refusals go on for as long as the trouble does, but a lease is lost only once, and a
	// stall may come just then.
	excusedLoss := slices.ContainsFunc(monitor.history.excusedFailures(), func(p probe) bool { return p.broken == leaseLost })
	if t.Logf("caught %v", caught); caught[string(wronglyRefused)] == 0 || caught[string(leaseLost)] == 0 && !excusedLoss {
		t.Errorf("want refusals and lost leases; the stalls were %v", monitor.history.stalls)
	}
}
