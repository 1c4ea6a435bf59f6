package redislease

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

var fullSize = flag.Bool("full-size", false, "run the tests of large results and failed masters at full size, with the default store timeout")

const mib = 1 << 20

// sized returns short, or with -full-size, full.
func sized[T any](short, full T) T {
	if *fullSize {
		return full
	}
	return short
}

// openLocker returns a Locker that outwaits a busy machine, unless opts or -full-size say otherwise.
func openLocker(t *testing.T, b *Backend, opts ...core.Option) (*core.Locker, *logBuffer) {
	t.Helper()
	log := new(logBuffer)
	opts = append([]core.Option{
		core.WithLogger(slog.New(slog.NewTextHandler(log, nil))),
		core.WithStoreTimeout(sized(testserver.Patience, 2500*time.Millisecond)),
	}, opts...)
	l, err := core.New("shop", b, opts...)
	check(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = l.Close(ctx) // a test may leave the store down
	})
	return l, log
}

func noWork(context.Context) error { return nil }

func returning(result []byte) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return result, nil }
}

// A meteredConn reports each piece of data that it has read, or is about to write.
type meteredConn struct {
	net.Conn
	meter func(data []byte)
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.meter(p[:n])
	return n, err
}

func (c meteredConn) Write(p []byte) (written int, err error) {
	for len(p) > written && err == nil {
		piece := p[written:min(len(p), written+64<<10)]
		c.meter(piece)
		var n int
		n, err = c.Conn.Write(piece)
		written += n
	}
	return written, err
}

func meteredClient(t *testing.T, server *testredis.Server, meter func(data []byte)) *redis.Client {
	return newClient(t, redis.Options{Addr: server.Addr, ReadTimeout: -1, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return meteredConn{conn, meter}, err
	}})
}

func TestNothingSmallWaitsForPayloads(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	large := strings.Repeat("#", 300<<10)
	for _, direction := range []string{"save", "replay"} {
		var stuck atomic.Int64
		entered, open := make(chan struct{}, 1000), make(chan struct{})
		p := newPeer(t, meteredClient(t, server, func(data []byte) {
			select {
			case <-open:
			default:
				if bytes.Contains(data, []byte("########")) {
					stuck.Add(1)
					entered <- struct{}{}
					<-open
				}
			}
		}))
		var payloads sync.WaitGroup
		for i := range 40 {
			payloads.Go(func() {
				if key := strconv.Itoa(i); direction == "save" && !p.swap(key, "claim", large).Swapped ||
					direction == "replay" && string(p.swap(key, "", "claim").Data) != large {
					t.Errorf("%s %d failed", direction, i)
				}
			})
		}
		await(t, entered)

		small := make(chan struct{})
		go func() {
			defer close(small)
			for i := range 20 {
				key := fmt.Sprint(direction, i)
				ticket := p.ticket(key)
				got, err := p.Acquire(t.Context(), core.AcquireRequest{Ticket: ticket})
				err = errors.Join(err, p.renew(core.RenewRequest{Ticket: ticket, Epoch: got.Epoch}), p.release(ticket))
				if err != nil || !p.swap(key, "", "claim").Swapped || !p.swap(key, "claim", "claim").Swapped || !p.swap(key, "claim", "result").Swapped {
					t.Errorf("%s: a small call failed: %v", direction, err)
				}
			}
			if direction == "replay" {
				if got := p.swap("0", "claim", "claim"); got.Err != nil || got.Swapped {
					t.Errorf("a renewal that met a large record gave %+v", got)
				}
			}
		}()
		await(t, small)
		if n := stuck.Load(); n > batchesUnderWay {
			t.Errorf("%s: %d payloads were under way at once", direction, n)
		}
		close(open)
		payloads.Wait()
	}
}

func TestAScriptReadsAndAnswersWithinABudget(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		p := newPeer(t, server.Client())
		for size, wantRun := range map[int]int{smallRecord: maxBatchBytes / smallRecord, mib: 4} {
			record, sc := strings.Repeat("#", size), &script{counter: p.names.counter()}
			claims := make([]core.SwapRequest, 12)
			for i := range claims {
				claims[i] = core.SwapRequest{Key: fmt.Sprint(size, "/", i), New: []byte("claim"), Live: true, Keep: time.Hour}
				p.mustSwap(claims[i].Key, "claim", record)
				sc.ops = append(sc.ops, new(p.newOp(onceKind, claims[i].Key, verbSwapLive, "", "claim", "1000", smallRecordText)))
			}
			check(t, server.Admin.Process(t.Context(), sc.command(t.Context(), newProgram(p.names, longLease), withSource)))
			sc.readReply()
			answered := 0
			for i, o := range sc.ops {
				if answered += len(o.text); (o.status == statusUnread) != (i >= wantRun) || answered > maxBatchBytes {
					t.Errorf("record %d of %d bytes is %q, after %d bytes", i, size, o.status, answered)
				}
			}
			for i, got := range p.Swap(t.Context(), claims) {
				if string(got.Data) != record || got.Live || got.Keep < time.Minute {
					t.Errorf("record %d came as %d of %d bytes, to last %v: %v", i, len(got.Data), size, got.Keep, got.Err)
				}
			}
		}
	})
}

// whileLocking runs the calls side by side, and meanwhile holds one key and takes others.
func whileLocking(t *testing.T, l *core.Locker, calls int, call func(key string) error) {
	t.Helper()
	held, err := l.Lock(t.Context(), "held")
	check(t, err)
	var (
		callers sync.WaitGroup
		left    atomic.Int64
		slowest time.Duration
	)
	left.Store(int64(calls))
	began := time.Now()
	for i := range calls {
		callers.Go(func() {
			defer left.Add(-1)
			if err := call(strconv.Itoa(i)); err != nil {
				t.Errorf("call %d: %v", i, err)
			}
		})
	}
	for ; left.Load() > 0; time.Sleep(10 * time.Millisecond) {
		asked := time.Now()
		if err := l.Do(t.Context(), "other", noWork); err != nil {
			t.Errorf("an unrelated lock: %v", err)
		}
		slowest = max(slowest, time.Since(asked))
	}
	callers.Wait()
	check(t, held.Unlock())
	t.Logf("%d calls took %v, and the slowest lock and unlock %v", calls, time.Since(began), slowest)
}

func TestLargeResultsOnASlowLink(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	var (
		mu      sync.Mutex
		freeAt  time.Time
		carried atomic.Int64
	)
	slow := meteredClient(t, server, func(data []byte) { // 25 MiB/s for all connections
		carried.Add(int64(len(data)))
		mu.Lock()
		if now := time.Now(); freeAt.Before(now) {
			freeAt = now
		}
		freeAt = freeAt.Add(time.Duration(len(data)) * time.Second / (25 * mib))
		wait := time.Until(freeAt)
		mu.Unlock()
		time.Sleep(wait)
	})
	calls, result := sized(12, 100), bytes.Repeat([]byte("#"), mib)
	for _, wantReplay := range []bool{false, true} {
		l, log := openLocker(t, New(slow))
		carried.Store(0)
		whileLocking(t, l, calls, onceGives(t, l, result, wantReplay))
		if log.count("level=") > 0 || carried.Load() > int64(calls+1)*mib {
			t.Errorf("%d MiB were carried for %d results, and the log has %q", carried.Load()/mib, calls, log.text.String())
		}
	}
}

func TestManyLargeReplaysAtOnce(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	result := bytes.Repeat([]byte("#"), mib)
	for _, wantReplay := range []bool{false, true} {
		l, _ := openLocker(t, New(server.Client()))
		whileLocking(t, l, sized(24, 500), onceGives(t, l, result, wantReplay))
	}
}

func onceGives(t *testing.T, l *core.Locker, result []byte, wantReplay bool) func(key string) error {
	return func(key string) error {
		got, replayed, err := l.Once(t.Context(), key, nil, returning(result))
		if err == nil && (replayed != wantReplay || !bytes.Equal(got, result)) {
			err = fmt.Errorf("got %d bytes, and replayed is %v", len(got), replayed)
		}
		return err
	}
}

func TestTheApplicationFillsThePool(t *testing.T) {
	t.Parallel()
	const size = 4
	server, cluster := testredis.Start(t, testredis.Config{}), testredis.StartCluster(t, testredis.Config{})
	single := func(options redis.Options) *redis.Client {
		options.Addr, options.PoolSize, options.PoolTimeout = server.Addr, size, time.Hour
		return newClient(t, options)
	}
	sharded := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), PoolSize: size, PoolTimeout: time.Hour})
	t.Cleanup(func() { _ = sharded.Close() })

	for name, client := range map[string]redis.UniversalClient{
		"plain": single(redis.Options{}), "MaxActiveConns": single(redis.Options{MaxActiveConns: size}),
		"wrapped": wrapper{single(redis.Options{})}, "cluster": sharded,
	} {
		p := newPeer(t, client)
		held, watched := p.hold(name), server
		if name == "cluster" {
			watched = cluster.Masters[cluster.Owner(cluster.Slot(p.lockKey(name)))]
		}
		var blocked sync.WaitGroup
		list := p.lockKey(name) + ":list"
		for range size {
			blocked.Go(func() { client.BLPop(t.Context(), 0, list) })
		}
		testserver.Await(t, "the pool to fill", func(context.Context) error {
			if n := watched.Stat("blocked_clients"); n != size {
				return fmt.Errorf("%d are blocked", n)
			}
			return nil
		})

		ctx, cancel := context.WithTimeout(t.Context(), testserver.Patience)
		check(t, p.Renew(ctx, []core.RenewRequest{held})[0])
		check(t, p.Release(ctx, core.ReleaseRequest{Ticket: held.Ticket}))
		cancel()
		p.hold(name)
		p.mustSwap(name, "", "claim")

		watched.Do("RPUSH", list, "1", "2", "3", "4")
		blocked.Wait()
	}
}
