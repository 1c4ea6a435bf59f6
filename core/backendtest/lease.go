package backendtest

import (
	"context"
	"time"
)

var leaseCases = []testCase{
	{name: "ExpiryAfterClose", run: expiryAfterClose, awaitsExpiry: true},
	{name: "ExpiryBesideLiveTickets", run: expiryBesideLiveTickets, awaitsExpiry: true},
	{name: "Loss", run: loss, awaitsExpiry: true},
	{name: "Renewal", run: renewal, awaitsExpiry: true},
	{name: "RenewalByAcquire", run: renewalByAcquire, awaitsExpiry: true},
	{name: "WaiterKeepsItsPlace", run: waiterKeepsItsPlace, awaitsExpiry: true},
	{name: "DeadWaiters", run: deadWaiters, awaitsExpiry: true},
	{name: "EpochsAfterIdling", run: epochsAfterIdling, awaitsExpiry: true},
	{name: "Cancellation", run: cancellation, awaitsExpiry: true},
}

func expiryAfterClose(e *env) {
	p, rival := e.open(e.short), e.open(e.long).writer(key)
	// A lease counts from the ticket's own call, not from an earlier one.
	p.writer("earlier").mustHold()
	time.Sleep(e.short / 3)
	start := time.Now()
	holder := p.writer(key).mustHold()
	e.must("Close", p.close())
	e.eventually("the ticket of a closed session to expire", rival.acquire)
	e.mustHaveLasted("a ticket", start)
	rival.mustFollow(holder.last.Epoch)
}

func expiryBesideLiveTickets(e *env) {
	p, rival := e.open(e.short), e.open(e.long).writer(key)
	live := p.writer("live").mustHold()
	start := time.Now()
	p.writer(key).mustHold()
	e.eventually("a ticket to expire while its session renews another", func() bool {
		live.acquire()
		live.renew()
		return rival.acquire()
	})
	e.mustHaveLasted("a ticket", start)
}

func loss(e *env) {
	p, other := e.open(e.short), e.open(e.long)
	holder, rival := p.writer(key).mustHold(), other.writer(key)
	stale := holder.renewal()
	e.eventually("a ticket to expire", rival.tryAcquire)
	if holder.renew() {
		e.Fatal("Renew succeeded after the key went to a rival")
	}
	holder.mustWait() // a new place, behind the rival
	rival.release()
	holder.mustHold().mustFollow(rival.last.Epoch)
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
	prolongs(e, holder, holder.acquire)
}

// prolongs checks that each call gives holder a whole new lease.
func prolongs(e *env, holder *ticket, call func() bool) {
	rival := e.open(e.long).writer(key)
	k := e.startLease(func() { holder.mustHold() })
	k.renewPastLease(func() bool { return call() && !rival.acquire() }, "a ticket ended although it was prolonged in time")
	e.eventually("a ticket to expire", rival.acquire)
	e.mustHaveLasted("a prolonged ticket", k.last)
	holder.releaseIfPresent()
	rival.process.writer(key).mustBeRefused() // the late release freed nothing
}

func waiterKeepsItsPlace(e *env) {
	other := e.open(e.long)
	holder, waiter := other.writer(key).mustHold(), e.open(e.short).writer(key)
	k := e.startLease(func() { waiter.mustWait() })
	behind := other.writer(key).mustWait()
	k.renewPastLease(func() bool { return !waiter.acquire() }, "a waiter is granted a key that is held")
	holder.release()
	k.expect(!behind.acquire() && waiter.acquire(), "a waiter that kept asking lost its place")
}

func deadWaiters(e *env) {
	dead, live := e.open(e.short), e.open(e.long)
	holder := live.writer(key).mustHold()
	// At a lease each, these would take longer than eventually waits.
	for range e.expiryLimit()/e.short + 3 {
		dead.writer(key).mustWait()
	}
	e.must("Close", dead.close())
	waiter := live.writer(key).mustWait()
	holder.release()
	e.eventually("dead waiters to expire together", waiter.acquire)
}

// epochsAfterIdling gives the store time to forget the key.
func epochsAfterIdling(e *env) {
	p := e.open(e.short)
	var epoch int64
	for range 3 {
		t := p.writer(key).mustHold()
		epoch = t.last.Epoch
		t.releaseIfPresent()
	}
	time.Sleep(e.short * 5 / 2)
	p.writer(key).mustHold().mustFollow(epoch)
}

// cancellation ends calls before and while they run. Any of them may have
// reached the store, even after the release that follows it.
func cancellation(e *env) {
	p := e.open(e.short)
	// This connects the session. Otherwise every call could end before it is sent.
	live := p.writer("live").mustHold()
	for i := range 20 {
		t := p.writer(key)
		ctx, cancel := context.WithTimeout(e.ctx(), time.Duration(i*i)*10*time.Microsecond)
		_, _ = t.callAcquire(ctx, true) // it may or may not be in time
		cancel()
		t.releaseIfPresent()
	}
	rival := e.open(e.long).writer(key)
	e.eventually("cancelled tickets to go", func() bool {
		live.acquire()
		return rival.acquire()
	})
}
