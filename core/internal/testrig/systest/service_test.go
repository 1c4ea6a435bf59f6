package systest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/rpc"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/httplock"
)

// A Service is what runs in each process. Tests call its methods by net/rpc.
type Service struct {
	config
	locker   *core.Locker
	redis    *redis.Client
	diary    *os.File
	spans    *tracetest.SpanRecorder
	attempts atomic.Int64 // to dial Redis, or to write to it

	mu     sync.Mutex
	guards []*core.Guard
}

// A Job is the argument of every method. Each reads what it needs.
type Job struct {
	N, Goroutines int
	Shared        bool
	For           time.Duration
}

// A Report is the result of every method. Each fills in what it can.
type Report struct {
	N, Goroutines, Waiters int
	Heap                   int64
	At                     time.Time
	Took                   time.Duration
	Span                   string
	Links                  []string
}

// hot is the key that processes contend for.
const hot = "stock:42"

var (
	ctx     = context.Background()
	patient = core.Wait(time.Hour)
)

// check ends a service that meets something unexpected, which fails its test.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func serve(c config) (err error) {
	s := &Service{config: c, spans: tracetest.NewSpanRecorder()}
	s.redis = redis.NewClient(&redis.Options{Addr: c.Redis, Dialer: s.dial})
	opts := []core.Option{core.WithLease(cmp.Or(c.Lease, 10*time.Second)), core.WithMaxWaiters(cmp.Or(c.MaxWaiters, 10_000), 100_000)}
	if c.Lease >= time.Minute { // the test is not about faults, and a busy machine is none
		opts = append(opts, core.WithStoreTimeout(time.Minute))
	}
	if c.Handoffs > 0 {
		opts = append(opts, core.WithHandoff(c.Handoffs, time.Hour))
	}
	if c.Tracing {
		opts = append(opts, core.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(s.spans))))
	}
	if s.locker, err = core.New("shop", redislease.New(s.redis), opts...); err != nil {
		return err
	}
	if s.diary, err = os.OpenFile(c.Diary, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return err
	}
	check(rpc.Register(s))
	rpc.HandleHTTP()
	http.Handle("/", s.shop())
	http.Handle("/debug/tierlock", httplock.Debug(s.locker))
	return http.ListenAndServe(c.Listen, nil)
}

func (s *Service) note(format string, args ...any) {
	_, err := fmt.Fprintf(s.diary, format+"\n", args...)
	check(err)
}

type countedConn struct {
	net.Conn
	attempts *atomic.Int64
}

func (c countedConn) Write(p []byte) (int, error) {
	c.attempts.Add(1)
	return c.Conn.Write(p)
}

func (s *Service) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	s.attempts.Add(1)
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return countedConn{conn, &s.attempts}, nil
}

func crowd(goroutines int, work func()) {
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(work)
	}
	wg.Wait()
}

func (j Job) mode() (mode core.LockOption) {
	if j.Shared {
		return core.Shared()
	}
	return mode
}

func (s *Service) keep(g *core.Guard, err error) *core.Guard {
	check(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.guards = append(s.guards, g)
	return g
}

// Hold takes the hot key until Unlock, and reports when, and whom it waited for.
func (s *Service) Hold(j Job, r *Report) error {
	g := s.keep(s.locker.Lock(ctx, hot, patient, j.mode()))
	r.At, r.Span = time.Now(), trace.SpanContextFromContext(g.Context()).SpanID().String()
	for _, span := range s.spans.Ended() {
		for _, link := range span.Links() {
			r.Links = append(r.Links, span.Name()+">"+link.SpanContext.SpanID().String())
		}
	}
	return nil
}

// Unlock ends every guard that is kept.
func (s *Service) Unlock(Job, *Report) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.guards {
		if err := g.Unlock(); err != nil {
			return err
		}
	}
	s.guards = nil
	return nil
}

// Stats reports on the process.
func (s *Service) Stats(_ Job, r *Report) error {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	r.Heap, r.Goroutines, r.Waiters = int64(stats.HeapAlloc), runtime.NumGoroutine(), s.locker.Snapshot().Waiters
	return nil
}
