package core

import (
	"cmp"
	"errors"
	"runtime"
	"time"

	"github.com/tierlock/tierlock/core/internal/hooks"
	"github.com/tierlock/tierlock/core/internal/patience"
)

// worthYielding is a section beside which a trip through the scheduler is cheap.
const worthYielding = 25 * time.Microsecond

// Unlock ends the guard. It takes no context, and waits for the store no longer
// than [WithStoreTimeout] allows.
//
// If it returns nil, the key has been handed on or freed, unless nested guards or
// other readers still hold it. It returns [ErrLost] if the lease lapsed, and
// [ErrNotHeld] the second time. After [ErrUnavailable] the section was safe
// throughout, and the key is freed when the store is back or the lease runs out.
func (g *Guard) Unlock() error {
	if !g.end() {
		return ErrNotHeld
	}
	return g.observeUnlock()
}

func (g *Guard) unlock() (err error) {
	if len(g.holds) == 1 && !g.is(lost) {
		err = g.holds[0].unlockInline()
	} else {
		err = g.unlockEach(g.holds, g.is(lost))
	}
	if errors.Is(err, ErrLost) && g.lose(lossGone) {
		g.locker.reportLoss(&g.holds[0], lossGone)
	}
	if g.is(lost) {
		return ErrLost
	}
	return err
}

// giveBack unlocks whatever a failed call had got.
func (g *Guard) giveBack(holds []hold) {
	g.end()
	_ = g.unlockEach(holds, true) // the call has an error already, and releases are retried
}

// unlockInline unlocks a guard's only hold, and calls the store itself if it can.
func (h *hold) unlockInline() error {
	e := h.entry
	e.shard.mu.Lock()
	now, grants := e.locker.now(), e.usage.grants
	if e.freeAtOnceLocked(h, now) {
		e.shard.mu.Unlock()
		return nil
	}
	ticket := e.unlockLocked(h, now)
	handedOn := e.usage.grants > grants
	var (
		err      error
		released <-chan error
	)
	if !e.calling && len(e.drops) == 1 && e.drops[0].id == ticket {
		now, err = e.callNextLocked(patience.Full, now)
	} else {
		released = e.watchDropLocked(ticket, never)
	}
	e.dispatchLocked(now)
	e.shard.mu.Unlock()
	if released != nil {
		err = <-released
	}
	// The next holder is queued behind this goroutine, which may have a whole
	// response to write. All the other waiters need the next holder to run.
	if handedOn && h.guard.heldFor > worthYielding {
		runtime.Gosched()
	}
	return err
}

// unlockEach unlocks the holds that are held, with their store calls side by side.
// In a hurry it only lingers for the answers.
func (g *Guard) unlockEach(holds []hold, hurry bool) (err error) {
	var answers []<-chan error
	for i := range holds {
		h := &holds[i]
		if h.state != holding {
			continue
		}
		e := h.entry
		e.shard.mu.Lock()
		now := g.locker.now()
		if released := e.watchDropLocked(e.unlockLocked(h, now), never); released != nil {
			answers = append(answers, released)
		}
		e.dispatchLocked(now)
		e.shard.mu.Unlock()
	}
	if hurry {
		linger(answers...)
		return nil
	}
	for _, released := range answers {
		if answer := <-released; errors.Is(answer, ErrLost) {
			err = answer
		} else {
			err = cmp.Or(err, answer)
		}
	}
	return err
}

func linger(answers ...<-chan error) {
	if len(answers) == 0 {
		return
	}
	timer := time.NewTimer(hooks.WithdrawalWait)
	defer timer.Stop()
	for _, answer := range answers {
		select {
		case <-answer:
		case <-timer.C:
			return
		}
	}
}

// unlockLocked ends h, and returns the ticket that covered it. That is now among
// the drops, unless somebody else is using it.
func (e *entry) unlockLocked(h *hold, now time.Duration) uint64 {
	e.checkLeaseLocked(now)
	ticket := e.held.id
	if h.guard.spans != nil {
		e.recordHoldLocked(h, now)
	}
	if h == &h.guard.holds[0] {
		h.guard.heldFor = now - h.guard.holds[len(h.guard.holds)-1].decided
	}
	if h.inner != nil && h.inner.holders.len > 0 {
		h.state = draining
	} else {
		e.leaveLocked(h, now)
	}
	e.advanceLocked(now)
	return ticket
}

// leaveLocked takes h from among its gate's holders.
func (e *entry) leaveLocked(h *hold, now time.Duration) {
	h.gate().holders.remove(h)
	h.state = absent
	if h.outer != nil {
		e.advanceNestedLocked(h.outer, now)
	} else {
		e.usage.held(now - h.decided)
	}
}
