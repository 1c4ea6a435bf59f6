package core

import (
	"context"
	"log/slog"
	"time"
)

// keepAttempts is the keeper's round of running Once attempts. It returns when the
// next round is needed, which is never if there are none.
func (l *Locker) keepAttempts(regular time.Duration) (next time.Duration) {
	var due []*attempt
	next = never
	l.eachAttempt(func(a *attempt, now time.Duration) {
		if a.checkLeaseLocked(now); a.lost {
			return
		}
		next = min(next, regular, a.confirmed+l.trusted())
		if now >= a.renewAt {
			a.renewAt = now + l.renewalRetry()
			due = append(due, a)
		}
	})
	if len(due) > 0 {
		l.tasks.Go(func() { l.renewAttempts(due) })
	}
	return next
}

func (l *Locker) eachAttempt(visit func(a *attempt, now time.Duration)) {
	l.onces.mu.Lock()
	defer l.onces.mu.Unlock()
	now := l.now()
	for _, s := range l.onces.slots {
		if s.attempt != nil {
			visit(s.attempt, now)
		}
	}
}

func (l *Locker) renewAttempts(attempts []*attempt) {
	reqs := make([]SwapRequest, len(attempts))
	for i, a := range attempts {
		reqs[i] = a.renewal()
	}
	sent := l.now()
	var results []SwapResult
	l.renewing(l.records, func(ctx context.Context) error {
		if results = l.records.recorder.Swap(ctx, reqs); len(results) != len(reqs) {
			results = nil
			return errMiscount
		}
		for _, res := range results {
			if res.Err != nil {
				return res.Err
			}
		}
		return nil
	})

	l.onces.mu.Lock()
	defer l.onces.mu.Unlock()
	now := l.now()
	for i, res := range results {
		a := attempts[i]
		switch a.checkLeaseLocked(now); {
		case res.Err != nil:
			noteFailedRenewal(a.span, res.Err)
		case res.Swapped:
			a.confirmed = max(a.confirmed, sent)
			a.renewAt = a.confirmed + l.renewal()
		default:
			a.loseLocked(lossGone)
		}
	}
}

func (a *attempt) checkLeaseLocked(now time.Duration) {
	if now >= a.confirmed+a.locker.trusted() {
		a.loseLocked(lossExpired)
	}
}

// loseLocked stops renewal and tells fn. Once fn has returned there is nothing to
// tell: a renewal then fails because it met the attempt's own result.
func (a *attempt) loseLocked(why loss) {
	if a.lost {
		return
	}
	a.lost = true
	if a.returned.Load() {
		return
	}
	noteLoss(a.span, why)
	a.cancel(ErrLost)
	l := a.locker
	l.tasks.Go(func() {
		l.metrics.lostLease(a.name, why)
		l.log(slog.LevelWarn, "tierlock: lease lost while a Once attempt was running",
			l.onceKeyAttr(a.key), slog.String("name", a.name), slog.String("reason", string(why)))
	})
}

// cutOffAttempts tells the attempts that Close cannot wait for, and counts them.
func (l *Locker) cutOffAttempts() (running int) {
	l.eachAttempt(func(a *attempt, _ time.Duration) {
		running++
		a.loseLocked(lossClosed)
	})
	return running
}
