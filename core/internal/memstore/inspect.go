package memstore

import (
	"bytes"
	"time"

	"github.com/tierlock/tierlock/core/internal/record"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A QueuedTicket has the fields of core.QueuedTicket.
type QueuedTicket struct {
	Session string
	Shared  bool
	Trace   string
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
		queue = append(queue, QueuedTicket{t.session.ID, t.mode == rwqueue.Shared, t.trace})
	})
	return queue
}

// SetInstance names the session, for as long as keep.
func (s *Session) SetInstance(name string, keep time.Duration) {
	s.instance.Store(&instance{name, s.now() + keep})
}

// Instances returns the name, or "", of each of some sessions in a key's queue.
func (s *Session) Instances(key string, sessions []string) []string {
	known, now := make(map[string]string), s.now()
	s.eachTicket(key, func(t *ticket) {
		if in := t.session.instance.Load(); in != nil && in.expires > now {
			known[t.session.ID] = in.name
		}
	})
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
