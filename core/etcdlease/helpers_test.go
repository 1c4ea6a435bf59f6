package etcdlease_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

const (
	shortLease = 2 * time.Second
	longLease  = time.Hour // so one etcd lease serves a whole test
	key        = "stock:42"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func patiently(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testserver.Patience)
	tb.Cleanup(cancel)
	return ctx
}

// A session drives the back end as a Locker would, but never polls or renews
// by itself. Its namespace is the test's name.
type session struct {
	core.Session
	t       testing.TB
	notices chan core.Notice
}

var sessions atomic.Int64

func open(t testing.TB, c *clientv3.Client, lease time.Duration, changes ...func(*core.Settings)) *session {
	t.Helper()
	s := &session{t: t, notices: make(chan core.Notice, 100)}
	settings := core.Settings{
		Namespace: t.Name(),
		ID:        fmt.Sprintf("%016x", sessions.Add(1)),
		Lease:     lease,
		Notify:    func(n core.Notice) { s.notices <- n },
		Logger:    slog.New(slog.DiscardHandler),
	}
	for _, change := range changes {
		change(&settings)
	}
	s.Session = must(etcdlease.New(c).Open(settings))(t)
	t.Cleanup(func() { s.Close() })
	return s
}

func ticket(id uint64) core.Ticket { return core.Ticket{Key: key, ID: id} }

func (s *session) ask(t core.Ticket) core.AcquireResult {
	s.t.Helper()
	return must(s.Acquire(patiently(s.t), core.AcquireRequest{Ticket: t, Queue: true}))(s.t)
}

func (s *session) holds(t core.Ticket) core.RenewRequest {
	s.t.Helper()
	res := s.ask(t)
	if !res.Granted {
		s.t.Fatalf("ticket %d must wait", t.ID)
	}
	return core.RenewRequest{Ticket: t, Epoch: res.Epoch}
}

func (s *session) waits(t core.Ticket) {
	s.t.Helper()
	// Without Notifies, the conformance suite would skip its case for notices.
	if res := s.ask(t); res.Granted || !res.Notifies {
		s.t.Fatalf("ticket %d got %+v, want it to wait for a notice", t.ID, res)
	}
}

func (s *session) release(t core.Ticket) {
	s.t.Helper()
	if err := s.Release(patiently(s.t), core.ReleaseRequest{Ticket: t}); err != nil {
		s.t.Fatal(err)
	}
}

func (s *session) isNotified(t core.Ticket) {
	s.t.Helper()
	select {
	case n := <-s.notices:
		if n != (core.Notice{Ticket: t}) {
			s.t.Fatalf("got notice %+v, want one for ticket %d that grants nothing", n, t.ID)
		}
	case <-time.After(testserver.Patience):
		s.t.Fatalf("no notice for ticket %d", t.ID)
	}
}

// stored returns all that is in etcd, oldest first.
func stored(t *testing.T, c *clientv3.Client) []*mvccpb.KeyValue {
	t.Helper()
	return must(c.Get(patiently(t), "", clientv3.WithPrefix(),
		clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend)))(t).Kvs
}

// await polls until got gives want.
func await[T comparable](t *testing.T, what string, want T, got func() T) {
	t.Helper()
	testserver.Await(t, what, func(context.Context) error {
		if v := got(); v != want {
			return fmt.Errorf("got %v, want %v", v, want)
		}
		return nil
	})
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}
