package core

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/queue"
)

// On [InProcess], a key that nobody else wants is taken and freed in one step,
// with the same outcome as through the queue and a call, in half the time.
// Such a step sends no notice, so it can keep the shard's mutex throughout.

// quietLocked reports whether h may take a shortcut: nobody waits, and the store is owed nothing.
func (e *entry) quietLocked(h *hold) bool {
	return e.locker.locks.memory != nil && h.guard.spans == nil &&
		e.root.queue.len == 0 && e.asked.id == 0 && !e.calling && len(e.drops) == 0
}

// takeAtOnceLocked grants h a key that is free everywhere, or reports false.
func (e *entry) takeAtOnceLocked(h *hold, now time.Duration) bool {
	l, shared := e.locker, h.guard.shared
	if !e.quietLocked(h) || e.root.holders.len > 0 || l.closing.Load() {
		return false
	}
	id := l.tickets.Add(1)
	epoch := l.locks.memory.takeFree(e.hash, Ticket{e.key, id}, shared, l.locks.memoryAge+now)
	if epoch == 0 {
		return false
	}
	_ = l.locks.count(opAcquire, nil)
	e.held = lease{id: id, epoch: epoch, shared: shared, granted: now, confirmed: now, renewAt: now + l.renewal()}
	h.state, h.leased, h.onLease = holding, true, now
	e.root.holders.push(h)
	e.usage.grants++
	if !shared {
		h.token = epoch << handoffBits
		e.writes++
	}
	return true
}

// freeAtOnceLocked unlocks a holder who is alone everywhere, or reports false.
func (e *entry) freeAtOnceLocked(h *hold, now time.Duration) bool {
	l := e.locker
	alone := h.outer == nil && h.inner == nil && e.root.holders.len == 1
	if !alone || !e.quietLocked(h) || now >= e.untilLocked() || !l.locks.memory.freeOnly(e.hash, Ticket{e.key, e.held.id}) {
		return false
	}
	_ = l.locks.count(opRelease, nil)
	h.guard.heldFor = now - h.decided
	e.leaveLocked(h, now)
	e.held = lease{}
	e.restLocked(now)
	return true
}

// takeFree grants t if nothing is known of its key, and returns its epoch, or else 0.
func (s *memorySession) takeFree(hash uint64, t Ticket, shared bool, now time.Duration) int64 {
	shard := &s.space[shardOf(hash)]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if shard.locks.Get(hash, t.Key) != nil {
		return 0
	}
	lock, epoch := shard.addLocked(hash, t.Key), shard.nextEpochLocked(s.memory, now)
	lock.tickets = append(lock.tickets, queue.Ticket[memoryTicket]{
		ID: memoryTicket{s, t.ID}, Shared: shared, Epoch: epoch, Expires: now + s.settings.Lease,
	})
	return epoch
}

// freeOnly removes t if that is all there is to know of its key.
func (s *memorySession) freeOnly(hash uint64, t Ticket) bool {
	shard := &s.space[shardOf(hash)]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	lock := shard.locks.Get(hash, t.Key)
	if lock == nil || lock.readers > 0 || len(lock.tickets) != 1 || lock.tickets[0].ID != (memoryTicket{s, t.ID}) {
		return false
	}
	lock.tickets = lock.tickets[:0]
	shard.removeLocked(hash, t.Key, lock)
	return true
}
