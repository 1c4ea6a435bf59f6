package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A witness sees every section, from outside the lock.
type witness struct {
	t *testing.T

	mu       sync.Mutex
	inside   map[string][]section
	tokens   map[string]int64
	runs     map[string]int // of each Once key that was asked for, apart from those that did nothing
	sections int
	losses   int
}

type section struct {
	locker *core.Locker
	guard  *core.Guard
	shared bool
}

// enter fails the test if s overlaps a section that it should exclude. Only a holder
// in another process who has been told of its loss may still be inside.
func (w *witness) enter(key string, s section) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sections++
	told := isClosed(s.guard.Lost())
	for _, other := range w.inside[key] {
		if excuse := other.locker != s.locker && (told || isClosed(other.guard.Lost())); !excuse && (!s.shared || !other.shared) {
			w.t.Errorf("two holders of %s", key)
		}
	}
	w.inside[key] = append(w.inside[key], s)
	if token := s.guard.TokenFor(key); !s.shared && !told {
		if token <= w.tokens[key] {
			w.t.Errorf("token %d of %s follows %d", token, key, w.tokens[key])
		}
		w.tokens[key] = token
	}
}

func (w *witness) leave(key string, s section) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inside[key] = without(w.inside[key], s)
	if isClosed(s.guard.Lost()) {
		w.losses++
	}
}

func (w *witness) ran(key string, times int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.runs[key] += times; w.runs[key] > 1 {
		w.t.Errorf("%s ran twice", key)
	}
}

// TestLockersKeepTheirPromisesInAStorm runs three Lockers over links that keep
// failing in new ways, with callers who give up at any moment.
func TestLockersKeepTheirPromisesInAStorm(t *testing.T) {
	const shortLease = time.Second
	var sections, losses, ran int
	for seed := range *seeds / 5 {
		bubble(t, fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := &witness{t: t, inside: map[string][]section{}, tokens: map[string]int64{}, runs: map[string]int{}}
			store := core.InProcess()
			storm, calm := context.WithTimeout(t.Context(), 20*shortLease)
			defer calm()
			var (
				wg      sync.WaitGroup
				lockers []*core.Locker
			)
			for p := range uint64(3) {
				k := linkTo(store)
				l := newLocker(t, k, core.WithLease(shortLease))
				lockers = append(lockers, l)
				wg.Go(func() { upset(storm, k, rand.New(rand.NewPCG(seed, p))) })
				for c := range uint64(4) {
					r := rand.New(rand.NewPCG(seed, 10+4*p+c))
					wg.Go(func() {
						for storm.Err() == nil {
							work(w, l, r)
						}
					})
				}
			}
			wg.Wait()
			pass(3 * shortLease)
			for key, runs := range w.runs {
				_, replayed, err := lockers[0].Once(t.Context(), key, nil, func(context.Context) ([]byte, error) { return nil, nil })
				if err != nil || replayed != (runs == 1) {
					t.Errorf("after %d runs of %s, a retry got replayed %v and error %v", runs, key, replayed, err)
				}
			}
			for _, l := range lockers {
				want(t, "waiters", l.Snapshot().Waiters, 0)
				for _, key := range propertyKeys {
					wantFree(t, l, key)
				}
				wantErr(t, l.Close(t.Context()), nil)
			}
			sections, losses, ran = sections+w.sections, losses+w.losses, ran+1
		})
	}
	if ran >= defaultSeeds/5 && (sections < 1000 || losses < 10) {
		t.Errorf("the storms were too tame or too wild: %d sections, %d losses", sections, losses)
	}
}

func upset(ctx context.Context, k *link, r *rand.Rand) {
	defer k.heal()
	faults := []fault{nil, nil, nil, slowReply(time.Millisecond), slowReply(700 * time.Millisecond), refuse, blackHole, loseReply, sendLate}
	for ctx.Err() == nil {
		k.set(pick(r, faults), r.IntN(3) == 0)
		time.Sleep(pick(r, []time.Duration{20 * time.Millisecond, 300 * time.Millisecond, 1500 * time.Millisecond}))
	}
}

// sendLate fails a call, and lets it reach the store after later ones.
func sendLate(_ context.Context, _ string, send func()) error {
	time.AfterFunc(400*time.Millisecond, send)
	return errRefused
}

func work(w *witness, l *core.Locker, r *rand.Rand) {
	spans := []time.Duration{0, time.Millisecond, 3 * time.Millisecond, 20 * time.Millisecond, 100 * time.Millisecond}
	defer time.Sleep(time.Millisecond + pick(r, spans))
	ctx, cancel := context.WithTimeout(context.Background(), 10*pick(r, spans))
	defer cancel()
	busy := pick(r, spans)
	if r.IntN(30) == 0 {
		busy = 1200 * time.Millisecond
	}
	if r.IntN(4) == 0 {
		key := fmt.Sprint("once-", time.Now().Unix(), "-", r.IntN(3))
		w.ran(key, 0)
		result, _, err := l.Once(ctx, key, nil, func(context.Context) ([]byte, error) {
			w.ran(key, 1)
			time.Sleep(busy)
			if r.IntN(2) == 0 {
				w.ran(key, -1)
				return nil, core.Retryable(errRefused)
			}
			return []byte(key), nil
		}, core.AwaitResult(pick(r, spans)))
		if err == nil && string(result) != key {
			w.t.Errorf("%s got the result of %s", key, result)
		}
		return
	}

	s, keys := section{locker: l, shared: r.IntN(3) == 0}, []string{pick(r, propertyKeys)}
	if other := pick(r, propertyKeys); other != keys[0] && r.IntN(3) == 0 {
		keys = append(keys, other)
	}
	opts := []core.LockOption{pick(r, []core.LockOption{{}, {}, core.Wait(0), core.HoldFor(50 * time.Millisecond)})}
	if s.shared {
		opts = append(opts, core.Shared())
	}
	var err error
	if s.guard, err = l.LockAll(ctx, keys, opts...); err != nil {
		refusals := []error{core.ErrBusy, core.ErrTimeout, core.ErrOverloaded, core.ErrUnavailable}
		if !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
			w.t.Errorf("LockAll: %v", err)
		}
		return
	}
	for _, key := range keys {
		w.enter(key, s)
	}
	time.Sleep(busy)
	for _, key := range keys {
		w.leave(key, s)
	}
	_ = s.guard.Unlock() // in a storm it may well fail
}
