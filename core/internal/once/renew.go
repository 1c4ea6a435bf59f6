package once

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/record"
)

// Tick renews the running attempts that are due, in one batch for each shard, and tells
// those whose leases have run out. It reports whether any are left that need another tick.
//
// An attempt that has been told is still renewed. Its function may go on running,
// and if the claim expired, another call would run beside it. A transactional one is
// not: it can no longer commit, so the sooner it is taken over, the better.
func (t *Table) Tick() (running bool) {
	type batch struct {
		shard         string
		transactional bool
	}
	due := make(map[batch][]*Attempt)
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	for _, s := range t.keys {
		a := s.attempt
		if a == nil || a.superseded {
			continue
		}
		running = true
		a.checkLeaseLocked(now)
		if (!a.lost || !a.Transactional) && a.lease.StartRenewal(now) {
			b := batch{t.Store.Shard(a.Key), a.Transactional}
			due[b] = append(due[b], a)
		}
	}
	for _, attempts := range due {
		t.Tasks.Go(func() { t.renew(attempts) })
	}
	return running
}

func (t *Table) sendRenewals(attempts []*Attempt) []record.SwapResult {
	if attempts[0].Transactional {
		return t.keepAlive(attempts)
	}
	reqs := make([]record.SwapRequest, len(attempts))
	for i, a := range attempts {
		reqs[i] = a.renewal()
	}
	return t.Store.Renew(reqs)
}

func (t *Table) renew(attempts []*Attempt) {
	sent := t.now()
	results := t.sendRenewals(attempts)

	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	for i, res := range results {
		a := attempts[i]
		switch a.checkLeaseLocked(now); {
		case res.Err != nil:
			a.Observer.NoteFailedRenewal(res.Err)
		case res.Swapped:
			a.lease.Renewed(sent)
		default:
			a.superseded = true
			a.loseLocked(lease.Gone)
		}
	}
}

// checkLeaseLocked tells the function if the lease has run out, or sets a timer if it is about to.
func (a *Attempt) checkLeaseLocked(now time.Duration) {
	t := a.table
	switch expiry := a.lease.Expiry(); {
	case now >= expiry:
		a.lapsed = true
		a.loseLocked(lease.Expired)
	case a.expiry == nil && t.Lease.Imminent(expiry, now):
		a.expiry = time.AfterFunc(expiry-now, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			a.expiry = nil
			a.checkLeaseLocked(t.now())
		})
	}
}

// loseLocked tells the function to stop. Once that has returned there is nothing to
// tell: a renewal then fails because it met the attempt's own result.
func (a *Attempt) loseLocked(why lease.Loss) {
	if a.lost || a.returned.Load() {
		return
	}
	a.lost = true
	a.Observer.NoteLoss(why)
	a.cancel(errs.ErrLost)
	a.table.Tasks.Go(func() { a.Observer.ReportLoss(why) }) // a logger may be slow
}
