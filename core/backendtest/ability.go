package backendtest

import (
	"time"

	"github.com/tierlock/tierlock/core"
)

var abilityCases = []testCase{
	{name: "Shared", run: shared},
	{name: "SharedOrder", run: sharedOrder},
	{name: "SharedRenewal", run: sharedRenewal, waits: true},
	{name: "SharedExpiry", run: sharedExpiry, waits: true},
	{name: "Yield", run: yield},
	{name: "YieldShared", run: yieldShared},
	{name: "Stamps", run: stamps},
	{name: "StampsAfterIdling", run: stampsAfterIdling, waits: true},
}

func shared(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	first, second := a.reader(key).holds(), b.reader(key)
	epoch := first.last.Epoch
	for range 2 {
		if !second.try() {
			e.Fatal("a reader is refused a key that only readers hold")
		}
	}
	if first.holds().last.Epoch != epoch {
		e.Fatalf("a reader's epoch changed from %d to %d", epoch, first.last.Epoch)
	}
	a.writer(key).isRefused()
	writer := b.writer(key).waits()
	second.release()
	writer.waits()
	first.release()
	writer.holds()
	a.reader(key).isRefused()
	writer.release()
	b.writer(key).holds().follows(writer.last.Epoch)
}

func sharedOrder(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	reader := a.reader(key).holds()
	writer := b.writer(key).waits()
	a.reader(key).isRefused() // readers don't overtake a waiting writer
	left, right := a.reader(key).waits(), b.reader(key).waits()
	quitter, last := a.writer(key).waits(), b.reader(key).waits()
	reader.holds().release()
	left.waits()
	writer.holds().release()
	right.holds()
	left.holds()
	last.waits()
	quitter.waits().release()
	last.holds()
}

func sharedRenewal(e *env) {
	holder := e.open(e.short).reader(key)
	prolongs(e, holder, holder.renew)
}

// sharedExpiry checks that each reader has a lease of its own.
func sharedExpiry(e *env) {
	p := e.open(e.long)
	live := p.reader(key).holds()
	e.open(e.short).reader(key).holds()
	writer := p.writer(key).waits()
	time.Sleep(2 * e.short)
	writer.waits()
	if !live.renew() {
		e.Fatal("one reader's ticket ended with another's")
	}
	live.release()
	e.eventually("a dead reader to expire", writer.ask)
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
	next.note(res.Acquire, nil)
	return res.Lost
}

func yield(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).holds()
	for _, queue := range []bool{true, false} {
		next := a.writer(key)
		if holder.yieldTo(next, queue) || !next.last.Granted {
			e.Fatal("Yield lost a key that nobody else wanted")
		}
		epoch := next.follows(holder.last.Epoch).last.Epoch
		if holder.yieldTo(next, queue); !next.last.Granted || next.last.Epoch != epoch {
			e.Fatalf("a repeated Yield changed the grant of epoch %d to %+v", epoch, next.last)
		}
		holder = next
	}

	rival, next := b.writer(key).waits(), a.writer(key)
	if holder.yieldTo(next, true); next.last.Granted {
		e.Fatal("Yield overtook a waiter")
	}
	behind := b.writer(key).waits()
	holder.yieldTo(next, true)
	rival.holds().release()
	behind.waits()
	next.holds().follows(rival.last.Epoch).yieldTo(a.writer(key), false)
	behind.holds().release()
	b.writer(key).holds() // the ticket that would not wait is gone
}

func yieldShared(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder, other := a.writer(key).holds(), b.reader(key).waits()
	reader, writer := a.reader(key), a.writer(key)
	if holder.yieldTo(reader, true); !reader.last.Granted {
		e.Fatal("Yield to a reader must wait, with only a reader ahead")
	}
	other.holds()
	if reader.yieldTo(writer, true); writer.last.Granted {
		e.Fatal("Yield to a writer is granted beside a reader")
	}
	other.release()
	writer.holds()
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
	b.writer("another").holds()
	if _, ok := b.session.(core.SharedSession); ok {
		b.reader(key).holds().release()
	}
	if _, alsoValid := b.stamp(key); stamp == 0 || !valid() || !alsoValid() {
		e.Fatal("a stamp is not valid, though no writer came")
	}

	_, valid = a.stamp(key)
	writer := b.writer(key).holds() // a stamp delays nobody
	if valid() {
		e.Fatal("a stamp is valid while a writer holds the key")
	}
	if stamp, _ := a.stamp(key); stamp != 0 {
		e.Fatalf("a key that is held has stamp %d, want 0", stamp)
	}
	next := a.writer(key).waits()
	writer.release()
	stamp, valid = b.stamp(key)
	next.holds()
	if stamp != 0 && valid() {
		e.Fatal("a stamp is valid although a waiting writer got the key")
	}
	next.release()

	for _, p := range []*process{a, b} {
		_, valid = a.stamp(key)
		p.writer(key).holds().release()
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
	p.writer(key).holds().discard()
	time.Sleep(e.short * 5 / 2)
	p.stamp(key)
	if valid() {
		e.Fatal("a stamp is valid long after a writer came and went")
	}
}
