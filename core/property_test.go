package core_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

const defaultSeeds = 50

var seeds = flag.Uint64("seeds", defaultSeeds, "how many seeds each property test tries")

var propertyKeys = []string{"a", "b", "c"}

// A trial takes the same random steps on a Locker and on the model.
type trial struct {
	*testing.T
	model
	rand    *rand.Rand
	locker  *core.Locker
	lockAll bool
	calls   []*trialCall
	reads   []*trialRead
	tokens  map[string]int64 // the latest of each key
	steps   []string
	seen    map[string]int // kinds of outcome, over all trials
}

type trialCall struct {
	modelCall
	*caller
	id      int
	checked bool // its outcome has been looked at
}

// A trialRead is a ReadOptimistic whose first run lasts until it is told.
type trialRead struct {
	*caller
	key      string
	writes   int  // the model's count when it began
	wanted   bool // a writer has asked for the key meanwhile
	finish   chan struct{}
	fallback *core.Guard
}

// TestALockerAgreesWithAPlainModel compares every call with the model after every
// step. A failing seed runs alone with -run 'PlainModel/^seed=N$'.
func TestALockerAgreesWithAPlainModel(t *testing.T) {
	seen, ran := map[string]int{}, uint64(0)
	for seed := range *seeds {
		bubble(t, fmt.Sprint("seed=", seed), func(t *testing.T) {
			ran++
			newTrial(t, seed, seen).run(150)
		})
	}
	if ran < defaultSeeds {
		return // too few were chosen for every kind of outcome to come up
	}
	for _, kind := range []string{
		"exclusive", "shared", "nested", "LockAll", "valid read", "repeated read", "cancel against grant",
		core.ErrBusy.Error(), core.ErrTimeout.Error(), core.ErrOverloaded.Error(), core.ErrUpgrade.Error(), context.Canceled.Error(),
	} {
		if seen[kind] < 10 {
			t.Errorf("%q came up only %d times", kind, seen[kind])
		}
	}
}

func newTrial(t *testing.T, seed uint64, seen map[string]int) *trial {
	tr := &trial{T: t, rand: rand.New(rand.NewPCG(seed, 0)), tokens: map[string]int64{}, seen: seen}
	tr.model = model{gates: map[string]*modelGate{}, writes: map[string]int{}, maxWaiters: 2}
	// How full LockAll finds its next queue depends on the scheduler.
	if tr.lockAll = seed%3 != 0; tr.lockAll {
		tr.maxWaiters = 1000
	}
	store := core.InProcess()
	if seed%2 == 0 {
		store = linkTo(store) // which can also yield
	}
	tr.locker = newLocker(t, store, core.WithMaxWaiters(tr.maxWaiters, 1000), core.WithPool(1, time.Millisecond),
		core.WithHandoff(pick(tr.rand, []int{0, 2, 1023}), pick(tr.rand, []time.Duration{3 * time.Millisecond, time.Hour})))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the steps:\n" + strings.Join(tr.steps, "\n"))
		}
	})
	return tr
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func (tr *trial) step(format string, args ...any) {
	tr.steps = append(tr.steps, fmt.Sprintf(format, args...))
}

func (tr *trial) run(steps int) {
	moves := []func(){tr.lock, tr.lock, tr.lock, tr.lock, tr.unlockOne, tr.unlockOne, tr.unlockOne, tr.race, tr.read, tr.validate}
	for range steps {
		pick(tr.rand, moves)()
		tr.compare()
		if tr.rand.IntN(6) == 0 { // any step may be followed by a cancellation
			tr.cancelOne()
			tr.compare()
		}
		tr.wait(pick(tr.rand, []time.Duration{time.Millisecond, time.Millisecond, 5 * time.Millisecond}))
		if tr.rand.IntN(100) == 0 {
			tr.wait(lease)
		}
	}
	for len(tr.reads) > 0 {
		tr.validate()
		tr.compare()
	}
	tr.wait(time.Minute)
	for tr.choose((*modelCall).holding) != nil {
		tr.unlockOne()
		tr.compare()
	}
	for _, key := range propertyKeys {
		wantFree(tr, tr.locker, key)
	}
	wantErr(tr, tr.locker.Close(tr.Context()), nil) // which would hang on anything left behind
}

func (tr *trial) choose(fits func(*modelCall) bool) *trialCall {
	calls := slices.DeleteFunc(slices.Clone(tr.calls), func(c *trialCall) bool { return !fits(&c.modelCall) })
	if len(calls) == 0 {
		return nil
	}
	return pick(tr.rand, calls)
}

func isWaiting(c *modelCall) bool { return c.waitsAt != nil }

// newCall also returns its wait. No two waits end at the same instant.
func (tr *trial) newCall(key string, shared bool) (*trialCall, time.Duration) {
	c := &trialCall{id: len(tr.calls), modelCall: modelCall{keys: []string{key}, shared: shared}}
	tr.calls = append(tr.calls, c)
	wait := pick(tr.rand, []time.Duration{8 * time.Millisecond, 40 * time.Millisecond, 15 * time.Second}) + time.Duration(c.id+1)
	c.deadline = time.Now().Add(wait)
	return c, wait
}

func (tr *trial) lock() {
	// Two LockAlls that wake together would race for their next keys.
	several := tr.lockAll && tr.choose(func(c *modelCall) bool { return isWaiting(c) && len(c.keys) > 1 }) == nil
	enclosing := tr.choose(func(c *modelCall) bool {
		return !isWaiting(c) && c.err == nil && (!c.unlocked || tr.rand.IntN(20) == 0)
	})
	c, wait := tr.newCall(pick(tr.rand, propertyKeys), tr.rand.IntN(5) < 2)
	ctx, named := context.Background(), c.keys
	if enclosing != nil && tr.rand.IntN(3) == 0 {
		ctx, c.enclosing = context.WithoutCancel(enclosing.guard.Context()), &enclosing.modelCall
		tr.step("within %d:", enclosing.id)
	}
	if several && tr.rand.IntN(4) == 0 {
		named = append(named, pick(tr.rand, propertyKeys), pick(tr.rand, propertyKeys))
		c.keys = slices.Compact(slices.Sorted(slices.Values(named)))
	}
	if c.try = tr.rand.IntN(6) == 0; c.try {
		wait = 0
	}
	opts := []core.LockOption{core.Wait(wait), {}}
	if c.shared {
		opts[1] = core.Shared()
	}
	tr.step("%d locks %v, shared %v, wait %v", c.id, named, c.shared, wait)
	c.caller = call(ctx, func(ctx context.Context) (*core.Guard, error) {
		if len(named) > 1 {
			return tr.locker.LockAll(ctx, named, opts...)
		}
		return tr.locker.Lock(ctx, named[0], opts...)
	})
	tr.next(&c.modelCall)
	for _, r := range tr.reads {
		r.wanted = r.wanted || !c.shared && slices.Contains(c.keys, r.key)
	}
}

func (tr *trial) unlockOne() {
	if c := tr.choose((*modelCall).holding); c != nil {
		tr.step("%d unlocks", c.id)
		mustUnlock(tr, c.guard)
		tr.unlock(&c.modelCall)
	}
}

func (tr *trial) cancelOne() {
	if c := tr.choose(func(c *modelCall) bool { return !c.unlocked }); c != nil {
		tr.step("%d is cancelled", c.id)
		c.cancel()
		tr.cancel(&c.modelCall)
	}
}

// race cancels a waiter just as the key comes free. Either may win.
func (tr *trial) race() {
	waiter := tr.choose(isWaiting)
	if waiter == nil {
		return
	}
	holder := tr.choose(func(c *modelCall) bool { return c.holding() && slices.Contains(c.keys, waiter.waitsAt.key) })
	if holder == nil {
		return
	}
	tr.step("%d is cancelled as %d unlocks", waiter.id, holder.id)
	tr.seen["cancel against grant"]++
	go waiter.cancel()
	mustUnlock(tr, holder.guard)
	if errors.Is(waiter.returned(tr.T), context.Canceled) {
		tr.cancel(&waiter.modelCall)
	}
	tr.unlock(&holder.modelCall)
}

func (tr *trial) wait(d time.Duration) {
	tr.step("%v pass", d)
	pass(d)
	var calls []*modelCall
	for _, c := range tr.calls {
		calls = append(calls, &c.modelCall)
	}
	tr.expire(calls, time.Now())
	tr.compare()
}

func (tr *trial) read() {
	key := pick(tr.rand, propertyKeys)
	if tr.written(key) {
		return // it would be a plain shared call
	}
	tr.step("a read of %s begins", key)
	r := &trialRead{key: key, writes: tr.writes[key], finish: make(chan struct{})}
	r.wanted = tr.choose(func(c *modelCall) bool { return isWaiting(c) && !c.shared && slices.Contains(c.keys, key) }) != nil
	r.caller = call(context.Background(), func(ctx context.Context) (*core.Guard, error) {
		return nil, tr.locker.ReadOptimistic(ctx, key, func(ctx context.Context) error {
			<-r.finish
			r.fallback, _ = core.GuardFrom(ctx)
			return nil
		}, core.Wait(0))
	})
	tr.reads = append(tr.reads, r)
}

// validate ends a read, which must be repeated under a lock if a writer overlapped
// it, and must not be if none came near.
func (tr *trial) validate() {
	if len(tr.reads) == 0 {
		return
	}
	r := pick(tr.rand, tr.reads)
	tr.reads = without(tr.reads, r)
	tr.step("a read of %s ends", r.key)
	close(r.finish)
	err := r.returned(tr.T)
	if err == nil && r.fallback == nil {
		tr.seen["valid read"]++
		want(tr, "writers who overlapped a read that counted", tr.writes[r.key]-r.writes, 0)
		return
	}
	tr.seen["repeated read"]++
	want(tr, "a writer had asked for the key", r.wanted, true)
	second := &modelCall{keys: []string{r.key}, shared: true, try: true}
	if tr.next(second); second.err == nil {
		tr.unlock(second)
	}
	wantErr(tr, err, second.err)
}

func (tr *trial) compare() {
	synctest.Wait()
	for _, c := range tr.calls {
		if want(tr, fmt.Sprint("call ", c.id, " waits"), !isClosed(c.done), isWaiting(&c.modelCall)); c.checked || isWaiting(&c.modelCall) {
			continue
		}
		c.checked = true
		if wantErr(tr, c.caller.err, c.modelCall.err); c.modelCall.err != nil {
			tr.seen[c.modelCall.err.Error()]++
			continue
		}
		if len(c.keys) > 1 {
			tr.seen["LockAll"]++
		}
		for _, h := range c.modelCall.holds {
			tr.compareToken(h, c.guard.TokenFor(h.key))
		}
	}
}

func (tr *trial) compareToken(h *modelHold, token int64) {
	switch {
	case h.call.shared:
		tr.seen["shared"]++
		want(tr, "a reader's token", token, 0)
	case h.outer != nil:
		tr.seen["nested"]++
		want(tr, "a nested token", token, tr.tokens[h.key])
	default:
		tr.seen["exclusive"]++
		want(tr, "the token rose", token > tr.tokens[h.key], true)
		tr.tokens[h.key] = token
	}
}
