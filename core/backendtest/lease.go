package backendtest

import (
	"context"
	"time"
)

var leaseCases = []testCase{
	{name: "ExpiryAfterClose", run: expiryAfterClose, waits: true},
	{name: "ExpiryBesideLiveTickets", run: expiryBesideLiveTickets, waits: true},
	{name: "Loss", run: loss, waits: true},
	{name: "Renewal", run: renewal, waits: true},
	{name: "RenewalByAcquire", run: renewalByAcquire, waits: true},
	{name: "WaiterKeepsItsPlace", run: waiterKeepsItsPlace, waits: true},
	{name: "DeadWaiters", run: deadWaiters, waits: true},
	{name: "EpochsAfterIdling", run: epochsAfterIdling, waits: true},
	{name: "Cancellation", run: cancellation, waits: true},
}

func expiryAfterClose(e *env) {
	p, rival := e.open(e.short), e.open(e.long).writer(key)
	// A lease counts from the ticket's own call, not from an earlier one.
	p.writer("earlier").holds()
	time.Sleep(e.short / 3)
	start := time.Now()
	holder := p.writer(key).holds()
	e.must("Close", p.close())
	e.eventually("the ticket of a closed session to expire", rival.ask)
	e.lasted("a ticket", start)
	rival.follows(holder.last.Epoch)
}

func expiryBesideLiveTickets(e *env) {
	p, rival := e.open(e.short), e.open(e.long).writer(key)
	live := p.writer("live").holds()
	start := time.Now()
	p.writer(key).holds()
	e.eventually("a ticket to expire while its session renews another", func() bool {
		live.ask()
		live.renew()
		return rival.ask()
	})
	e.lasted("a ticket", start)
}

func loss(e *env) {
	p, other := e.open(e.short), e.open(e.long)
	holder, rival := p.writer(key).holds(), other.writer(key)
	stale := holder.renewal()
	e.eventually("a ticket to expire", rival.try)
	if holder.renew() {
		e.Fatal("Renew succeeded after the key went to a rival")
	}
	holder.waits() // a new place, behind the rival
	rival.release()
	holder.holds().follows(rival.last.Epoch)
	if p.renewAll(stale)[0] == nil {
		e.Fatal("Renew succeeded for an earlier grant of the ticket")
	}
}

func renewal(e *env) {
	holder := e.open(e.short).writer(key)
	prolongs(e, holder, holder.renew)
}

func renewalByAcquire(e *env) {
	holder := e.open(e.short).writer(key)
	prolongs(e, holder, holder.ask)
}

// prolongs checks that each call gives holder a whole new lease.
func prolongs(e *env, holder *ticket, call func() bool) {
	rival := e.open(e.long).writer(key)
	k := e.keep(func() { holder.holds() })
	k.outlast(func() bool { return call() && !rival.ask() }, "a ticket ended although it was prolonged in time")
	e.eventually("a ticket to expire", rival.ask)
	e.lasted("a prolonged ticket", k.last)
	holder.discard()
	rival.process.writer(key).isRefused() // the late release freed nothing
}

func waiterKeepsItsPlace(e *env) {
	other := e.open(e.long)
	holder, waiter := other.writer(key).holds(), e.open(e.short).writer(key)
	k := e.keep(func() { waiter.waits() })
	behind := other.writer(key).waits()
	k.outlast(func() bool { return !waiter.ask() }, "a waiter is granted a key that is held")
	holder.release()
	k.expect(!behind.ask() && waiter.ask(), "a waiter that kept asking lost its place")
}

func deadWaiters(e *env) {
	dead, live := e.open(e.short), e.open(e.long)
	holder := live.writer(key).holds()
	// At a lease each, these would take longer than eventually waits.
	for range e.expiryLimit()/e.short + 3 {
		dead.writer(key).waits()
	}
	e.must("Close", dead.close())
	waiter := live.writer(key).waits()
	holder.release()
	e.eventually("dead waiters to expire together", waiter.ask)
}

// epochsAfterIdling gives the store time to forget the key.
func epochsAfterIdling(e *env) {
	p := e.open(e.short)
	var epoch int64
	for range 3 {
		t := p.writer(key).holds()
		epoch = t.last.Epoch
		t.discard()
	}
	time.Sleep(e.short * 5 / 2)
	p.writer(key).holds().follows(epoch)
}

// cancellation ends calls before and while they run. Any of them may have
// reached the store, even after the release that follows it.
func cancellation(e *env) {
	p := e.open(e.short)
	// This connects the session. Otherwise every call could end before it is sent.
	live := p.writer("live").holds()
	for i := range 20 {
		t := p.writer(key)
		ctx, cancel := context.WithTimeout(e.ctx(), time.Duration(i*i)*10*time.Microsecond)
		_, _ = t.acquire(ctx, true) // it may or may not be in time
		cancel()
		t.discard()
	}
	rival := e.open(e.long).writer(key)
	e.eventually("cancelled tickets to go", func() bool {
		live.ask()
		return rival.ask()
	})
}
