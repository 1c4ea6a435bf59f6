//go:build !race

package keylock

import "time"

// This file is the [fingerprint] of a semaphore's world.

func (w *permitWorld) appendTo(f *fingerprint) {
	f.now = w.time
	f.numbers(w.spent.callers, w.spent.rivals, w.spent.faults, w.spent.steps, len(w.messages), len(w.stored))
	f.flags(w.disturbed, w.forgot)
	for p := range w.procs {
		f.permitCallers(w, p)
		f.permitProcess(p, &w.procs[p])
	}
	for i := range w.messages {
		m := &w.messages[i]
		f.numbers(int(m.kind), m.ahead)
		f.permits(m.proc, m.Permits)
		s := w.procs[m.proc].key.semaphore
		f.flags(m.retried, m.carriedOut, m.lost, m.kind == permitRenewal && s != nil && m.sent <= s.remade)
		f.age(m.sent)
	}
	for _, t := range w.stored {
		f.permits(t.proc, t.Permits)
		f.age(t.expires - leaseLength)
		f.flags(t.excused)
	}
	f.tickets.rank(f.bytes)
	for p := range processes {
		f.versions[p].rank(f.bytes)
		f.turns[p].rank(f.bytes)
	}
}

func (f *fingerprint) permitCallers(w *permitWorld, p int) {
	k, present := &w.procs[p].key, 0
	sent := time.Duration(0)
	for _, m := range w.messages {
		if m.proc == p && m.kind == permitCall {
			sent = m.sent
		}
	}
	for i := range w.spent.callers {
		c, r := &w.callers[i], &w.requests[i]
		if c.proc != p {
			continue
		}
		if f.callerRanks[i] = 0; c.status != waits && c.status != holds {
			continue // the machine's list has those who wait for a Released
		}
		present++
		f.callerRanks[i] = present
		if f.numbers(int(c.status)); c.status == waits {
			f.numbers(c.limit)
			f.flags(c.try, c.localOnOutage, c.crowded, c.try && r.Arrived <= sent, c.try && r.Arrived <= k.permitTicket().confirmed)
			continue
		}
		f.flags(c.revoked, c.told, r.lost, c.sparedUntil != 0, c.beforeTurn, c.beforeTake)
		f.ticket(c.ticket, r.ticket)
		f.age(c.toldAt)
		for j := range w.messages {
			if m := &w.messages[j]; m.kind == permitRenewal && m.proc == p {
				f.flags(c.entered <= m.sent)
			}
		}
	}
	f.numbers(0)
}

func (f *fingerprint) permitProcess(p int, proc *permitProcess) {
	k, s := &proc.key, proc.key.semaphore
	if f.flags(proc.outage, proc.tickOwed, proc.frozen, proc.closed, proc.abandoned, s != nil); s == nil {
		return
	}
	t := k.permitTicket()
	f.permits(p, s.sent)
	f.ticket(t.id, s.lapsed)
	f.numbers(k.covered, s.wanted, len(s.returning), s.answering, len(s.stopping))
	f.flags(k.calls.inFlight, f.now < k.calls.failedUntil, k.waitsForLease, t.queued, t.late, s.due <= f.now, s.due <= f.now+timeStep)
	if k.calls.inFlight {
		f.flags(f.now/timeStep > s.called/timeStep, s.wanted > 0 && s.pollAt <= s.called, s.again)
	}
	for _, h := range s.stopping {
		f.request(h.request)
		f.age(h.until - trustedLease)
	}
	if s.wanted > 0 {
		f.flags(s.started, proc.newTurn, s.slow, s.pollAt <= f.now)
		f.numbers(s.count.ahead, s.notice.ahead, int(s.limit))
		f.bytes = f.versions[p].add(f.bytes, s.count.version)
		f.bytes = f.versions[p].add(f.bytes, s.notice.version)
		f.age(t.confirmed)
	}
	if held := k.held; held.id != 0 {
		f.numbers(held.handoffs, proc.handoffs, s.inside)
		f.age(held.lease.Expiry() - trustedLease)
		f.age(max(held.granted, f.now-2*timeStep))
		f.flags(held.lease.StartRenewal(f.now))
	}
}

func (f *fingerprint) permits(p int, req Permits) {
	f.numbers(p, int(req.Held), int(req.Wanted), int(req.Limit))
	f.ticket(req.Ticket)
	f.bytes = f.versions[p].add(f.bytes, req.Version)
	f.bytes = f.turns[p].add(f.bytes, req.Turn)
}
