package redislease

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis logs each connection that the tests break
	// Most tests wait for a server or a clock, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "8")
	os.Exit(m.Run())
}

// longLease outlasts any test, so that nothing comes about by expiry.
const longLease = 10 * time.Minute

// A peer is a session, with what it told and logged.
type peer struct {
	*session
	tb       testing.TB
	backend  *Backend
	settings core.Settings
	notices  chan core.Notice
	log      logBuffer
	tickets  atomic.Uint64
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), text)
}

func newPeer(tb testing.TB, c redis.UniversalClient, opts ...Option) *peer {
	tb.Helper()
	return newPeerWith(tb, New(c, opts...), core.Settings{Namespace: "shop", ID: fmt.Sprintf("%016x", rand.Uint64()), Lease: longLease})
}

func newPeerWith(tb testing.TB, b *Backend, settings core.Settings) *peer {
	tb.Helper()
	p := &peer{tb: tb, backend: b, settings: settings, notices: make(chan core.Notice, 10000)}
	settings.Notify = func(n core.Notice) { p.notices <- n }
	settings.Logger = slog.New(slog.NewTextHandler(&p.log, nil))
	s, err := b.Open(settings)
	check(tb, err)
	tb.Cleanup(func() { check(tb, s.Close()) })
	if cluster, ok := s.(clusterSession); ok {
		s = cluster.session
	}
	p.session = s.(*session)
	return p
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// await returns the next value of c.
func await[T any](tb testing.TB, c <-chan T) T {
	tb.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(testserver.Patience):
		tb.Fatal("nothing came")
		panic("unreachable")
	}
}

func newClient(tb testing.TB, opts redis.Options) *redis.Client {
	c := redis.NewClient(&opts)
	tb.Cleanup(func() { _ = c.Close() })
	return c
}

func (p *peer) ticket(key string) core.Ticket { return core.Ticket{Key: key, ID: p.tickets.Add(1)} }

func (p *peer) lockKey(key string) string { return p.names.key(bucketOf(key), lockKind, key) }
func (p *peer) onceKey(key string) string { return p.names.key(bucketOf(key), onceKind, key) }

func (p *peer) ask(t core.Ticket) core.AcquireResult {
	p.tb.Helper()
	result, err := p.Acquire(p.tb.Context(), core.AcquireRequest{Ticket: t, Queue: true})
	check(p.tb, err)
	return result
}

// hold takes a key that must be free.
func (p *peer) hold(key string) core.RenewRequest {
	p.tb.Helper()
	t := p.ticket(key)
	result := p.ask(t)
	if !result.Granted {
		p.tb.Fatalf("%q is not free", key)
	}
	return core.RenewRequest{Ticket: t, Epoch: result.Epoch}
}

// queue waits in line for a key that must be held, until notices would arrive.
func (p *peer) queue(key string) core.Ticket {
	p.tb.Helper()
	t := p.ticket(key)
	p.awaitNotices(t)
	return t
}

func (p *peer) awaitNotices(t core.Ticket) {
	p.tb.Helper()
	testserver.Await(p.tb, "the subscription", func(context.Context) error {
		result := p.ask(t)
		if result.Granted {
			p.tb.Fatalf("%q was granted while it is held", t.Key)
		}
		if !result.Notifies {
			return errors.New("not yet")
		}
		return nil
	})
}

// resubscribes runs an event that breaks p's subscription, and waits until p knows.
func (p *peer) resubscribes(event func()) {
	p.tb.Helper()
	event()
	for p.listener.subscribed.Load() {
		await(p.tb, p.notices)
	}
}

// reopen returns a session that has p's client and tickets, but no subscription yet.
func (p *peer) reopen() *peer {
	p.tb.Helper()
	check(p.tb, p.Close())
	again := newPeerWith(p.tb, p.backend, p.settings)
	again.tickets.Store(p.tickets.Load())
	return again
}

// noticeFor skips to the next notice that names t.
func (p *peer) noticeFor(t core.Ticket) core.Notice {
	p.tb.Helper()
	for {
		if n := await(p.tb, p.notices); n.Ticket == t {
			return n
		}
	}
}

func (p *peer) renew(held core.RenewRequest) error {
	return p.Renew(p.tb.Context(), []core.RenewRequest{held})[0]
}

func (p *peer) release(t core.Ticket) error {
	return p.Release(p.tb.Context(), core.ReleaseRequest{Ticket: t})
}

// swap writes a record, which is live if old is empty.
func (p *peer) swap(key, old, data string) core.SwapResult {
	req := core.SwapRequest{Key: key, Old: []byte(old), New: []byte(data), Live: old == "", Keep: time.Hour}
	return p.Swap(p.tb.Context(), []core.SwapRequest{req})[0]
}

func (p *peer) mustSwap(key, old, data string) {
	p.tb.Helper()
	if result := p.swap(key, old, data); !result.Swapped {
		p.tb.Fatalf("swapping %q for %q: %+v", old, data, result)
	}
}

func (p *peer) awaitLog(text string) {
	p.tb.Helper()
	testserver.Await(p.tb, "the log to say "+text, func(context.Context) error {
		if p.log.count(text) == 0 {
			return errors.New("not yet")
		}
		return nil
	})
}

// holdMany takes n free keys at once.
func (p *peer) holdMany(n int) []core.RenewRequest {
	p.tb.Helper()
	held, errs := make([]core.RenewRequest, n), make([]error, n)
	var wg sync.WaitGroup
	for i := range held {
		wg.Go(func() {
			t := p.ticket(fmt.Sprint("many", i))
			result, err := p.Acquire(p.tb.Context(), core.AcquireRequest{Ticket: t})
			held[i], errs[i] = core.RenewRequest{Ticket: t, Epoch: result.Epoch}, err
		})
	}
	wg.Wait()
	check(p.tb, errors.Join(errs...))
	return held
}

// A tripCounter is a hook that counts the round trips which run scripts.
type tripCounter struct{ n atomic.Int64 }

func (c *tripCounter) saw(cmd redis.Cmder) {
	if strings.HasPrefix(cmd.Name(), "eval") {
		c.n.Add(1)
	}
}

func (c *tripCounter) awaitMoreThan(t *testing.T, n int64) {
	t.Helper()
	testserver.Await(t, "a round trip", func(context.Context) error {
		if c.n.Load() <= n {
			return errors.New("not yet")
		}
		return nil
	})
}

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.saw(cmd)
		return next(ctx, cmd)
	}
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.saw(cmds[0])
		return next(ctx, cmds)
	}
}
