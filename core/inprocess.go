package core

import (
	"context"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core/internal/keymap"
	"github.com/tierlock/tierlock/core/internal/queue"
)

// InProcess returns a back end in this process's memory, with every ability. It is
// for tests, and for a service that runs as one process. Lockers that are given
// the same one behave as separate processes would; two that get their own share
// nothing. Its [Locker.Once] records end with the process.
func InProcess() Backend {
	return &memory{started: time.Now(), spaces: make(map[string]*memorySpace)}
}

type memory struct {
	started time.Time

	mu     sync.Mutex
	spaces map[string]*memorySpace // by namespace
}

type memorySpace [1 << shardBits]memoryShard

type memoryShard struct {
	mu      sync.Mutex
	locks   keymap.Map[memoryLock]
	spare   *memoryLock
	epoch   int64
	records memoryRecords
}

func (s *memoryShard) addLocked(hash uint64, key string) (lock *memoryLock) {
	if lock, s.spare = s.spare, nil; lock == nil {
		lock = new(memoryLock)
	}
	s.locks.Put(hash, key, lock)
	return lock
}

func (s *memoryShard) removeLocked(hash uint64, key string, lock *memoryLock) {
	s.locks.Delete(hash, key)
	lock.trace, lock.stamp, s.spare = "", 0, lock
}

// nextEpochLocked follows the clock, so that tokens go on rising after a restart.
func (s *memoryShard) nextEpochLocked(m *memory, now time.Duration) int64 {
	s.epoch = max(s.epoch+1, m.started.UnixMicro()+now.Microseconds())
	return s.epoch
}

type memoryLock struct {
	tickets queue.Queue[memoryTicket]
	trace   string
	stamp   int64 // zero unless optimistic readers are watching
	readers int
}

type memoryTicket struct {
	session *memorySession
	id      uint64
}

type memorySession struct {
	*memory
	space    *memorySpace
	settings Settings
}

func (m *memory) Open(settings Settings) (Session, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.spaces[settings.Namespace] == nil {
		m.spaces[settings.Namespace] = new(memorySpace)
	}
	return &memorySession{m, m.spaces[settings.Namespace], settings}, nil
}

func (s *memorySession) Close() error { return nil }

func (m *memory) now() time.Duration { return time.Since(m.started) }

// A visit is one call's work on one key, under the mutex of its shard.
type visit struct {
	*memoryLock
	session *memorySession
	shard   *memoryShard
	key     string
	hash    uint64
	now     time.Duration // zero until it is needed
	granted []queue.Ticket[memoryTicket]
}

func (s *memorySession) shard(key string) (*memoryShard, uint64) {
	hash := hashOf(key)
	return &s.space[shardOf(hash)], hash
}

func (v *visit) begin(s *memorySession, key string) {
	v.session, v.key = s, key
	v.shard, v.hash = s.shard(key)
	v.shard.mu.Lock()
	if v.memoryLock = v.shard.locks.Get(v.hash, key); v.memoryLock == nil {
		v.memoryLock = v.shard.addLocked(v.hash, key)
	}
}

// end unlocks, and then tells the sessions whose tickets were granted.
func (v *visit) end() {
	trace := v.trace
	if len(v.tickets) == 0 && v.readers == 0 {
		v.shard.removeLocked(v.hash, v.key, v.memoryLock)
	}
	v.shard.mu.Unlock()
	for _, t := range v.granted {
		t.ID.session.settings.Notify(Notice{Ticket{v.key, t.ID.id}, t.Epoch, trace})
	}
}

// expire reads the clock, and drops the tickets whose time is up.
func (v *visit) expire() {
	v.now = v.session.now()
	v.tickets.Expire(v.now)
}

func (v *visit) nextEpoch() int64 { return v.shard.nextEpochLocked(v.session.memory, v.now) }

// grant lets in whoever is at the front. The caller's own ticket needs no notice.
func (v *visit) grant(own memoryTicket) {
	front := v.tickets.Front()
	for i := range front {
		if t := &front[i]; t.Epoch == 0 {
			if t.Epoch = v.nextEpoch(); !t.Shared {
				v.stamp, v.readers = 0, 0
			}
			if t.ID != own {
				v.granted = append(v.granted, *t)
			}
		}
	}
}

func (v *visit) noteTrace(trace string) {
	if trace != "" {
		v.trace = trace
	}
}

func (s *memorySession) Acquire(ctx context.Context, req AcquireRequest) (AcquireResult, error) {
	return s.acquire(ctx, &req, false)
}

func (s *memorySession) AcquireShared(ctx context.Context, req AcquireRequest) (AcquireResult, error) {
	return s.acquire(ctx, &req, true)
}

func (s *memorySession) acquire(_ context.Context, req *AcquireRequest, shared bool) (AcquireResult, error) {
	var v visit
	v.begin(s, req.Ticket.Key)
	defer v.end()
	v.expire()
	id := memoryTicket{s, req.Ticket.ID}
	t := v.tickets.Find(id)
	if t == nil {
		v.tickets = append(v.tickets, queue.Ticket[memoryTicket]{ID: id, Shared: shared})
		t = &v.tickets[len(v.tickets)-1]
	}
	t.Expires = v.now + s.settings.Lease
	v.grant(id)

	res := AcquireResult{Granted: t.Epoch != 0, Epoch: t.Epoch, Trace: v.trace}
	switch {
	case res.Granted:
		v.noteTrace(req.Trace)
	case req.Queue:
		res.Epoch, res.Notifies = v.shard.epoch, true
		res.AskWithin = v.tickets[0].Expires - v.now
	default:
		v.tickets.Remove(id)
		v.grant(id)
	}
	return res, nil
}

func (s *memorySession) Renew(_ context.Context, reqs []RenewRequest) []error {
	errs := make([]error, len(reqs))
	for i, req := range reqs {
		var v visit
		v.begin(s, req.Ticket.Key)
		v.expire()
		v.grant(memoryTicket{})
		if t := v.tickets.Find(memoryTicket{s, req.Ticket.ID}); t != nil && t.Epoch != 0 && t.Epoch == req.Epoch {
			t.Expires = v.now + s.settings.Lease
			v.noteTrace(req.Trace)
		} else {
			errs[i] = ErrLost
		}
		v.end()
	}
	return errs
}

func (s *memorySession) Release(_ context.Context, req ReleaseRequest) error {
	var v visit
	v.begin(s, req.Ticket.Key)
	defer v.end()
	removed := v.tickets.Remove(memoryTicket{s, req.Ticket.ID})
	if len(v.tickets) > 0 {
		v.expire()
		v.grant(memoryTicket{})
	}
	if !removed {
		return ErrLost
	}
	v.noteTrace(req.Trace)
	return nil
}

func (s *memorySession) Stamp(_ context.Context, key string) (int64, error) {
	var v visit
	v.begin(s, key)
	defer v.end()
	v.expire()
	if v.grant(memoryTicket{}); len(v.tickets) > 0 && !v.tickets[0].Shared {
		return 0, nil
	}
	if v.readers++; v.stamp == 0 {
		v.stamp = v.nextEpoch()
	}
	return v.stamp, nil
}

func (s *memorySession) Validate(_ context.Context, key string, stamp int64) (bool, error) {
	var v visit
	v.begin(s, key)
	defer v.end()
	if stamp == 0 || v.stamp != stamp {
		return false, nil
	}
	v.readers = max(0, v.readers-1)
	return true, nil
}
