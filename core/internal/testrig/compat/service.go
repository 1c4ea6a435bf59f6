package main

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tierlock/tierlock/core"
)

// A Service lets a test call a Locker through net/rpc.
type Service struct {
	locker          *core.Locker
	paused, resumed chan struct{}

	mu     sync.Mutex
	guards []*core.Guard // indexed by Grant.ID
}

func newService(locker *core.Locker) *Service {
	return &Service{locker: locker, paused: make(chan struct{}), resumed: make(chan struct{})}
}

// A LockRequest asks for one key.
type LockRequest struct {
	Key    string
	Shared bool
	Try    bool // TryLock instead of Lock
}

// A Grant answers a LockRequest.
type Grant struct {
	Busy  bool // the key was not granted
	ID    int  // for Unlock
	Token int64
}

// Lock takes a key, and keeps it until Unlock.
func (s *Service) Lock(req LockRequest, grant *Grant) error {
	lock := s.locker.Lock
	if req.Try {
		lock = s.locker.TryLock
	}
	var opts []core.LockOption
	if req.Shared {
		opts = append(opts, core.Shared())
	}
	guard, err := lock(context.Background(), req.Key, opts...)
	if errors.Is(err, core.ErrBusy) {
		grant.Busy = true
		return nil
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	*grant = Grant{ID: len(s.guards), Token: guard.Token()}
	s.guards = append(s.guards, guard)
	return nil
}

// Unlock ends a grant. It fails if the lease was lost meanwhile.
func (s *Service) Unlock(id int, _ *struct{}) error {
	s.mu.Lock()
	guard := s.guards[id]
	s.mu.Unlock()
	return guard.Unlock()
}

// Queued reports whether this process waits for key in the store's queue.
func (s *Service) Queued(key string, queued *bool) error {
	*queued = slices.ContainsFunc(s.locker.Snapshot().Keys, func(k core.KeyState) bool { return k.Key == key && k.Remote })
	return nil
}

// A OnceRequest is a call of Once, and says what its function does.
type OnceRequest struct {
	Key, Fingerprint string
	Result           string // what the function returns
	Fail, Retryable  bool   // it returns an error instead, and marks it so
	Pause            bool   // it first waits for Resume
}

// A OnceReply is what Once returned.
type OnceReply struct {
	Ran, Replayed bool
	Result        string
	Error         string // a name from onceErrors, or empty
}

var errWork = errors.New("the work failed")

var onceErrors = map[string]error{
	"failed": errWork, "busy": core.ErrBusy, "mismatch": core.ErrMismatch, "unknown": core.ErrOutcomeUnknown,
}

// Once calls Locker.Once.
func (s *Service) Once(req OnceRequest, reply *OnceReply) error {
	result, replayed, err := s.locker.Once(context.Background(), req.Key, []byte(req.Fingerprint), func(context.Context) ([]byte, error) {
		reply.Ran = true
		if req.Pause {
			s.pause()
		}
		switch {
		case req.Retryable:
			return nil, core.Retryable(errWork)
		case req.Fail:
			return nil, errWork
		}
		return []byte(req.Result), nil
	})
	reply.Result, reply.Replayed = string(result), replayed
	for name, known := range onceErrors {
		if errors.Is(err, known) {
			reply.Error = name
			return nil
		}
	}
	return err
}

// pause stops a handler or a Once function until the test has called AwaitPause and Resume.
func (s *Service) pause() {
	s.paused <- struct{}{}
	<-s.resumed
}

// AwaitPause returns once a handler or a Once function has paused.
func (s *Service) AwaitPause(struct{}, *struct{}) error {
	<-s.paused
	return nil
}

// Resume lets it go on.
func (s *Service) Resume(struct{}, *struct{}) error {
	s.resumed <- struct{}{}
	return nil
}
