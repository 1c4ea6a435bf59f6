package memstore

import (
	"bytes"
	"time"

	"github.com/tierlock/tierlock/core/internal/record"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A QueuedTicket has the fields of core.QueuedTicket.
type QueuedTicket struct {
	Session      string
	Own          bool
	Shared       bool
	Held, Wanted int
	Trace        string
}

// An instance is a session's name. Others reach it through the session's tickets.
type instance struct {
	name    string
	expires time.Duration
}

// eachTicket visits the key's tickets that have not expired, under the mutex of its shard.
func (s *Session) eachTicket(key string, visit func(*ticket)) {
	shard := s.shard(key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if l, now := shard.locks[key], s.now(); l != nil {
		for i := range l.tickets {
			if t := &l.tickets[i]; t.expires > now {
				visit(t)
			}
		}
	}
}

// Queue lists a key's tickets.
func (s *Session) Queue(key string) (queue []QueuedTicket) {
	s.eachTicket(key, func(t *ticket) {
		queue = append(queue, QueuedTicket{Session: t.session.ID, Own: t.session == s, Shared: t.mode == rwqueue.Shared, Trace: t.trace})
	})
	return queue
}

// eachPermitTicket is eachTicket for the key's semaphore.
func (s *Session) eachPermitTicket(key string, visit func(*permitTicket)) {
	shard := s.shard(key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	tickets, now := shard.semaphores[key].tickets, s.now()
	for i := range tickets {
		if t := &tickets[i]; t.expires > now {
			visit(t)
		}
	}
}

// PermitQueue lists the tickets of a key's semaphore.
func (s *Session) PermitQueue(key string) (queue []QueuedTicket) {
	s.eachPermitTicket(key, func(t *permitTicket) {
		queue = append(queue, QueuedTicket{Session: t.session.ID, Own: t.session == s, Held: t.Held, Wanted: t.Wanted, Trace: t.Trace})
	})
	return queue
}

// SetInstance names the session, for as long as keep.
func (s *Session) SetInstance(name string, keep time.Duration) {
	s.instance.Store(&instance{name, s.now() + keep})
}

// Instances returns the name, or "", of each of some sessions that have tickets for a key.
func (s *Session) Instances(key string, sessions []string) []string {
	known, now := make(map[string]string), s.now()
	note := func(owner *Session) {
		if in := owner.instance.Load(); in != nil && in.expires > now {
			known[owner.ID] = in.name
		}
	}
	s.eachTicket(key, func(t *ticket) { note(t.session) })
	s.eachPermitTicket(key, func(t *permitTicket) { note(t.session) })
	names := make([]string, len(sessions))
	for i, id := range sessions {
		names[i] = known[id]
	}
	return names
}

// Peek reads a record.
func (s *Session) Peek(key string) record.PeekResult {
	shard := s.shard(key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	found := shard.records.byKey[key]
	if age := s.now() - found.written; age < found.keptFor {
		return record.PeekResult{Found: true, Data: bytes.Clone(found.data), Live: age < found.liveFor, Keep: found.keptFor - age}
	}
	return record.PeekResult{}
}

// SwapIdle is Swap that leaves a live record, and reports whether it wrote.
func (s *Session) SwapIdle(req record.SwapRequest) bool { return s.swap(req, true).Swapped }
