package memstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A lock is what the store knows of a key that is in use.
type lock struct {
	tickets []ticket // in order of arrival
	trace   string   // of the latest holder
	stamp   int64    // zero unless optimistic readers are watching
	readers int
}

type ticket struct {
	owner
	mode    rwqueue.Mode
	expires time.Duration
	epoch   int64 // zero until it is granted
	trace   string
}

type owner struct {
	session *Session
	id      uint64
}

// A transaction is one call's work on one key, under the mutex of its shard.
type transaction struct {
	*lock
	session *Session
	shard   *shard
	key     string
	now     time.Duration
	granted []ticket // whose sessions must be told
}

// begin locks the key's shard, and drops the key's tickets whose time is up.
func (s *Session) begin(key string) transaction {
	tx := transaction{session: s, shard: s.shard(key), key: key}
	shard := tx.shard
	shard.mu.Lock()
	tx.now = s.now()
	if tx.lock = shard.locks[key]; tx.lock == nil {
		if tx.lock, shard.spare = shard.spare, nil; tx.lock == nil {
			tx.lock = new(lock)
		}
		if shard.locks == nil {
			shard.locks = make(map[string]*lock)
		}
		shard.locks[key] = tx.lock
	}
	tx.tickets = slices.DeleteFunc(tx.tickets, func(t ticket) bool { return t.expires <= tx.now })
	return tx
}

// end unlocks, and then tells the sessions whose tickets were granted.
func (tx *transaction) end() {
	trace := tx.trace
	if len(tx.tickets) == 0 && tx.readers == 0 {
		delete(tx.shard.locks, tx.key)
		tx.trace, tx.stamp, tx.shard.spare = "", 0, tx.lock
	}
	tx.shard.mu.Unlock()
	for _, t := range tx.granted {
		t.session.notify(Notice{Key: tx.key, Ticket: t.id, Epoch: t.epoch, Trace: trace})
	}
}

func (tx *transaction) find(id uint64) int {
	return slices.IndexFunc(tx.tickets, func(t ticket) bool { return t.owner == owner{tx.session, id} })
}

// nextEpoch follows the clock, so that tokens go on rising after a restart.
func (tx *transaction) nextEpoch() int64 {
	tx.shard.epoch = max(tx.shard.epoch+1, tx.session.store.started.UnixMicro()+tx.now.Microseconds())
	return tx.shard.epoch
}

// grant lets in whoever is at the front. The ticket that the caller is asking about,
// if not zero, needs no notice.
func (tx *transaction) grant(asking uint64) {
	for i := range tx.tickets {
		t := &tx.tickets[i]
		if i > 0 && !rwqueue.Compatible(tx.tickets[0].mode, t.mode) {
			return
		}
		if t.epoch != 0 {
			continue
		}
		if t.epoch = tx.nextEpoch(); t.mode == rwqueue.Exclusive {
			tx.stamp, tx.readers = 0, 0
		}
		if t.owner != (owner{tx.session, asking}) {
			tx.granted = append(tx.granted, *t)
		}
	}
}

func (tx *transaction) noteTrace(trace string) {
	if trace != "" {
		tx.trace = trace
	}
}

// An AcquireResult has the fields of core.AcquireResult.
type AcquireResult struct {
	Granted   bool
	Epoch     int64
	Notifies  bool
	AskWithin time.Duration
	Ahead     int
	Trace     string
}

// Acquire queues a ticket or prolongs it. Without mayQueue, one that is not granted is removed.
func (s *Session) Acquire(key string, id uint64, mode rwqueue.Mode, mayQueue bool, trace string) AcquireResult {
	tx := s.begin(key)
	defer tx.end()
	i := tx.find(id)
	if i < 0 {
		i, tx.tickets = len(tx.tickets), append(tx.tickets, ticket{owner: owner{s, id}, mode: mode})
	}
	t := &tx.tickets[i]
	t.expires, t.trace = tx.now+s.lease, cmp.Or(trace, t.trace)
	tx.grant(id)

	res := AcquireResult{Granted: t.epoch != 0, Epoch: t.epoch, Trace: tx.trace}
	switch {
	case res.Granted:
		tx.noteTrace(trace)
	case mayQueue:
		res.Epoch, res.Notifies, res.Ahead = tx.shard.epoch, true, i
		res.AskWithin = tx.tickets[0].expires - tx.now
	default:
		tx.tickets = slices.Delete(tx.tickets, i, i+1)
		tx.grant(0)
	}
	return res
}

// Renew prolongs a granted ticket, and reports whether it is still there.
func (s *Session) Renew(key string, id uint64, epoch int64, trace string) bool {
	tx := s.begin(key)
	defer tx.end()
	tx.grant(0)
	i := tx.find(id)
	if i < 0 || epoch == 0 || tx.tickets[i].epoch != epoch {
		return false
	}
	t := &tx.tickets[i]
	t.expires, t.trace = tx.now+s.lease, cmp.Or(trace, t.trace)
	tx.noteTrace(trace)
	return true
}

// Release removes a ticket, and reports whether it was there.
func (s *Session) Release(key string, id uint64, trace string) bool {
	tx := s.begin(key)
	defer tx.end()
	i := tx.find(id)
	if i >= 0 {
		tx.tickets = slices.Delete(tx.tickets, i, i+1)
		tx.noteTrace(trace)
	}
	tx.grant(0)
	return i >= 0
}

// Stamp starts watching a key for writers, or returns 0 if one holds it.
func (s *Session) Stamp(key string) int64 {
	tx := s.begin(key)
	defer tx.end()
	if tx.grant(0); len(tx.tickets) > 0 && tx.tickets[0].mode == rwqueue.Exclusive {
		return 0
	}
	if tx.readers++; tx.stamp == 0 {
		tx.stamp = tx.nextEpoch()
	}
	return tx.stamp
}

// Validate ends a watch, and reports whether no writer has come since the stamp.
func (s *Session) Validate(key string, stamp int64) bool {
	tx := s.begin(key)
	defer tx.end()
	if tx.grant(0); stamp == 0 || tx.stamp != stamp {
		return false
	}
	tx.readers = max(0, tx.readers-1)
	return true
}
