package backendtest

import (
	"time"

	"github.com/tierlock/tierlock/core"
)

var abilityCases = []testCase{
	{name: "Shared", run: shared},
	{name: "SharedOrder", run: sharedOrder},
	{name: "SharedRenewal", run: sharedRenewal, awaitsExpiry: true},
	{name: "SharedExpiry", run: sharedExpiry, awaitsExpiry: true},
	{name: "Yield", run: yield},
	{name: "YieldShared", run: yieldShared},
	{name: "Stamps", run: stamps},
	{name: "StampsAfterIdling", run: stampsAfterIdling, awaitsExpiry: true},
}

func shared(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	first, second := a.reader(key).mustHold(), b.reader(key)
	epoch := first.last.Epoch
	for range 2 {
		if !second.tryAcquire() {
			e.Fatal("a reader is refused a key that only readers hold")
		}
	}
	if first.mustHold().last.Epoch != epoch {
		e.Fatalf("a reader's epoch changed from %d to %d", epoch, first.last.Epoch)
	}
	a.writer(key).mustBeRefused()
	writer := b.writer(key).mustWait()
	second.release()
	writer.mustWait()
	first.release()
	writer.mustHold()
	a.reader(key).mustBeRefused()
	writer.release()
	b.writer(key).mustHold().mustFollow(writer.last.Epoch)
}

func sharedOrder(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	reader := a.reader(key).mustHold()
	writer := b.writer(key).mustWait()
	a.reader(key).mustBeRefused() // readers don't overtake a waiting writer
	left, right := a.reader(key).mustWait(), b.reader(key).mustWait()
	quitter, last := a.writer(key).mustWait(), b.reader(key).mustWait()
	reader.mustHold().release()
	left.mustWait()
	writer.mustHold().release()
	right.mustHold()
	left.mustHold()
	last.mustWait()
	quitter.mustWait().release()
	last.mustHold()
}

func sharedRenewal(e *env) {
	holder := e.open(e.short).reader(key)
	prolongs(e, holder, holder.renew)
}

// sharedExpiry checks that each reader has a lease of its own.
func sharedExpiry(e *env) {
	p := e.open(e.long)
	live := p.reader(key).mustHold()
	e.open(e.short).reader(key).mustHold()
	writer := p.writer(key).mustWait()
	time.Sleep(2 * e.short)
	writer.mustWait()
	if !live.renew() {
		e.Fatal("one reader's ticket ended with another's")
	}
	live.release()
	e.eventually("a dead reader to expire", writer.acquire)
}

// yieldTo gives up t for next, and reports whether t was lost.
func (t *ticket) yieldTo(next *ticket, queue bool) (lost bool) {
	t.Helper()
	res, err := need[core.YieldSession](t.process).Yield(t.ctx(), core.YieldRequest{
		Release: core.ReleaseRequest{Ticket: t.id},
		Acquire: next.request(queue),
		Shared:  next.shared,
	})
	t.must("Yield", err)
	next.saveResult(res.Acquire, nil)
	return res.Lost
}

func yield(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).mustHold()
	for _, queue := range []bool{true, false} {
		next := a.writer(key)
		if holder.yieldTo(next, queue) || !next.last.Granted {
			e.Fatal("Yield lost a key that nobody else wanted")
		}
		epoch := next.mustFollow(holder.last.Epoch).last.Epoch
		if holder.yieldTo(next, queue); !next.last.Granted || next.last.Epoch != epoch {
			e.Fatalf("a repeated Yield changed the grant of epoch %d to %+v", epoch, next.last)
		}
		holder = next
	}

	rival, next := b.writer(key).mustWait(), a.writer(key)
	if holder.yieldTo(next, true); next.last.Granted {
		e.Fatal("Yield overtook a waiter")
	}
	behind := b.writer(key).mustWait()
	holder.yieldTo(next, true)
	rival.mustHold().release()
	behind.mustWait()
	next.mustHold().mustFollow(rival.last.Epoch).yieldTo(a.writer(key), false)
	behind.mustHold().release()
	b.writer(key).mustHold() // the ticket that would not wait is gone
}

func yieldShared(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder, other := a.writer(key).mustHold(), b.reader(key).mustWait()
	reader, writer := a.reader(key), a.writer(key)
	if holder.yieldTo(reader, true); !reader.last.Granted {
		e.Fatal("Yield to a reader must wait, with only a reader ahead")
	}
	other.mustHold()
	if reader.yieldTo(writer, true); writer.last.Granted {
		e.Fatal("Yield to a writer is granted beside a reader")
	}
	other.release()
	writer.mustHold()
}

// stamp returns the key's stamp, and a function that validates it.
func (p *process) stamp(key string) (stamp int64, valid func() bool) {
	p.Helper()
	s := need[core.StampSession](p)
	stamp, err := s.Stamp(p.ctx(), key)
	p.must("Stamp", err)
	return stamp, func() bool {
		p.Helper()
		ok, err := s.Validate(p.ctx(), key, stamp)
		p.must("Validate", err)
		return ok
	}
}

func stamps(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	stamp, valid := a.stamp(key)
	b.writer("another").mustHold()
	if _, ok := b.session.(core.SharedSession); ok {
		b.reader(key).mustHold().release()
	}
	if _, alsoValid := b.stamp(key); stamp == 0 || !valid() || !alsoValid() {
		e.Fatal("a stamp is not valid, though no writer came")
	}

	_, valid = a.stamp(key)
	writer := b.writer(key).mustHold() // a stamp delays nobody
	if valid() {
		e.Fatal("a stamp is valid while a writer holds the key")
	}
	if stamp, _ := a.stamp(key); stamp != 0 {
		e.Fatalf("a key that is held has stamp %d, want 0", stamp)
	}
	next := a.writer(key).mustWait()
	writer.release()
	stamp, valid = b.stamp(key)
	next.mustHold()
	if stamp != 0 && valid() {
		e.Fatal("a stamp is valid although a waiting writer got the key")
	}
	next.release()

	for _, p := range []*process{a, b} {
		_, valid = a.stamp(key)
		p.writer(key).mustHold().release()
		p.stamp(key) // a later watch must not revive an earlier one
		if valid() {
			e.Fatal("a stamp is valid after a writer came and went")
		}
	}
}

// stampsAfterIdling gives the store time to forget the writer.
func stampsAfterIdling(e *env) {
	p := e.open(e.short)
	_, valid := p.stamp(key)
	p.writer(key).mustHold().releaseIfPresent()
	time.Sleep(e.short * 5 / 2)
	p.stamp(key)
	if valid() {
		e.Fatal("a stamp is valid long after a writer came and went")
	}
}
