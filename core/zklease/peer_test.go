package zklease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

const (
	shortLease = time.Second
	longLease  = 5 * time.Minute // outlasts testserver.Patience, so nothing passes by expiring
)

// A peer is a session in the test's own namespace, as one process has.
type peer struct {
	*session
	t       *testing.T
	notices chan core.Notice
}

func open(t *testing.T, b *Backend, lease time.Duration) *peer {
	t.Helper()
	p := &peer{t: t, notices: make(chan core.Notice, 1000)}
	s, err := b.Open(core.Settings{
		Namespace: t.Name(),
		ID:        "0123456789abcdef",
		Lease:     lease,
		Logger:    slog.New(slog.DiscardHandler),
		Notify:    func(n core.Notice) { p.notices <- n },
	})
	must(t, err)
	p.session = s.(*session)
	t.Cleanup(func() { must(t, s.Close()) })
	return p
}

func at(addr string, opts ...Option) *Backend { return New([]string{addr}, opts...) }

func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), testserver.Patience)
	tb.Cleanup(cancel)
	return ctx
}

func request(key string, id uint64) core.AcquireRequest {
	return core.AcquireRequest{Ticket: core.Ticket{Key: key, ID: id}, Queue: true}
}

func (p *peer) ask(key string, id uint64) core.AcquireResult {
	p.t.Helper()
	res, err := p.Acquire(patient(p.t), request(key, id))
	must(p.t, err)
	return res
}

func (p *peer) holds(key string, id uint64) core.RenewRequest {
	p.t.Helper()
	res := p.ask(key, id)
	if !res.Granted {
		p.t.Fatalf("ticket %d of %q waits, want it granted", id, key)
	}
	return core.RenewRequest{Ticket: core.Ticket{Key: key, ID: id}, Epoch: res.Epoch}
}

func (p *peer) waits(key string, id uint64) {
	p.t.Helper()
	// Without Notifies, the conformance suite would skip its case for notices.
	if res := p.ask(key, id); res.Granted || !res.Notifies {
		p.t.Fatalf("ticket %d of %q got %+v, want it to wait for a notice", id, key, res)
	}
}

// gets asks until the ticket is granted.
func (p *peer) gets(key string, id uint64) (epoch int64) {
	p.t.Helper()
	testserver.Await(p.t, "a grant of "+key, func(ctx context.Context) error {
		res, err := p.Acquire(ctx, request(key, id))
		if epoch = res.Epoch; err == nil && !res.Granted {
			return errors.New("it waits")
		}
		return err
	})
	return epoch
}

func (p *peer) release(key string, id uint64) {
	p.t.Helper()
	must(p.t, p.Release(patient(p.t), core.ReleaseRequest{Ticket: core.Ticket{Key: key, ID: id}}))
}

func (p *peer) renew(r core.RenewRequest) error {
	return p.Renew(patient(p.t), []core.RenewRequest{r})[0]
}

func (p *peer) notice() core.Notice {
	p.t.Helper()
	return receive(p.t, p.notices, "a notice")
}

func receive[T any](t *testing.T, c <-chan T, what string) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(testserver.Patience):
		t.Fatalf("waited in vain for %s", what)
	}
	return v
}

// children lists a node, and takes a missing one for empty.
func children(t *testing.T, conn *zk.Conn, path string) []string {
	t.Helper()
	names, _, err := conn.Children(path)
	if !errors.Is(err, zk.ErrNoNode) {
		must(t, err)
	}
	return names
}

func wantChildren(t *testing.T, conn *zk.Conn, path string, n int) {
	t.Helper()
	if got := children(t, conn, path); len(got) != n {
		t.Fatalf("%s has %q, want %d nodes", path, got, n)
	}
}

func awaitChildren(t *testing.T, conn *zk.Conn, path string, n int) {
	t.Helper()
	testserver.Await(t, fmt.Sprintf("%s to have %d nodes", path, n), func(context.Context) error {
		if got := children(t, conn, path); len(got) != n {
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}
