package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/redislease"
)

// A briefing is what a shop's process is told.
type briefing struct {
	Listen, Redis, Postgres string
	Careless                bool // it takes a failed commit for a rollback
}

// playShop returns at once, unless this process was started as a shop.
func playShop(t *testing.T) {
	b, ok := testserver.Child[briefing](t)
	if !ok {
		return
	}
	slog.SetLogLoggerLevel(slog.LevelError)
	db, err := connect(t.Context(), urlOf(b.Postgres))
	must(t, err)
	locker, err := core.New("shop", redislease.New(redis.NewClient(&redis.Options{Addr: b.Redis})), core.WithLease(1500*time.Millisecond))
	must(t, err)
	s := newShop(locker, db)
	if b.Careless {
		s.sales = batch.New(locker, func(ctx context.Context, key string, in []purchase) ([]answer, error) {
			out, err := s.runBatch(ctx, key, in)
			if errors.Is(err, core.ErrOutcomeUnknown) {
				err = errors.New("the commit failed")
			}
			return out, err
		})
	}
	t.Fatal(http.ListenAndServe(b.Listen, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if patience, _ := time.ParseDuration(r.Header.Get(patienceHeader)); patience > 0 {
			ctx, cancel := context.WithTimeout(r.Context(), patience)
			defer cancel()
			r = r.WithContext(ctx)
		}
		s.ServeHTTP(w, r)
	})))
}

// The plentiful product lasts through every fault. The scarce one sells out.
const plentiful, scarce = 1, 2

var offers = map[int64]offer{plentiful: {units: 10_000_000, perBuyer: 3}, scarce: {units: 101, perBuyer: 3}}

// A fleet is shops in processes of their own, and a record of every call to them.
type fleet struct {
	*database
	redis    *testredis.Server
	careless bool

	serial  atomic.Int64
	closing atomic.Bool
	callers sync.WaitGroup

	mu    sync.Mutex
	calls []call
}

// A node is one shop's process, and its connections to the stores.
type node struct {
	*testserver.Process
	addr                string
	client              *http.Client
	toRedis, toPostgres *faultproxy.Proxy
	killed              atomic.Bool
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{database: startDatabase(t), redis: testredis.Start(t, testredis.Config{})}
	for product, o := range offers {
		f.offer(product, o)
	}
	f.exec(gates)
	return f
}

func (f *fleet) startNode() *node {
	n := &node{
		addr:    testserver.Addr(f.t),
		client:  &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}, Timeout: testserver.Patience},
		toRedis: faultproxy.Start(f.t, f.redis.Addr), toPostgres: faultproxy.Start(f.t, f.addr),
	}
	command := testserver.Self(f.t, briefing{n.addr, n.toRedis.Addr(), n.toPostgres.Addr(), f.careless})
	command.Ready = testserver.Listening(n.addr)
	n.Process = testserver.Start(f.t, command)
	f.t.Cleanup(f.callers.Wait) // the test's context has ended by then
	return n
}

func (n *node) kill() {
	n.killed.Store(true)
	n.Kill()
}

// call makes a purchase, records it, and returns the code of its answer.
func (f *fleet) call(n *node, p purchase, patience time.Duration) string {
	r, err := post(f.t.Context(), n.client, n.addr, p, patience)
	if err != nil {
		if r.Code = died; !n.killed.Load() && f.t.Context().Err() == nil {
			f.t.Errorf("a live shop gave %+v no answer: %v", p, err)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, call{p, r.Code})
	return r.Code
}

// newcomer returns a purchase that neither the stock nor the limit forbids.
func (f *fleet) newcomer() purchase {
	name := fmt.Sprint("newcomer-", f.serial.Add(1))
	return purchase{plentiful, name, name, 1}
}

// crowd keeps buyers coming to n until it is killed or the fleet is settled. Each
// buyer makes about four purchases at once, in any shops. One call in three gives
// up at a random time, and one in a hundred has a name that splits its batch.
func (f *fleet) crowd(n *node) {
	for range 16 {
		f.callers.Go(func() {
			for !f.closing.Load() && !n.killed.Load() && f.t.Context().Err() == nil {
				serial := f.serial.Add(1)
				p := purchase{plentiful, fmt.Sprint("buyer-", serial/4+rand.Int64N(4)), fmt.Sprint(serial), 1 + rand.N(2)}
				if rand.N(4) == 0 {
					p.product = scarce
				}
				if rand.N(100) == 0 {
					p.buyer += strings.Repeat("x", 64)
				}
				var patience time.Duration
				if rand.N(3) == 0 {
					patience = 1 + rand.N(60*time.Millisecond)
				}
				f.call(n, p, patience)
				time.Sleep(rand.N(10 * time.Millisecond)) // or instant refusals would fill the record
			}
		})
	}
}

// tally counts the calls so far, by their codes.
func (f *fleet) tally() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	codes := map[string]int{}
	for _, c := range f.calls {
		codes[c.code]++
	}
	return codes
}

// settle waits for every call to end, and reads the books.
func (f *fleet) settle() books {
	f.closing.Store(true)
	f.callers.Wait()
	return f.books()
}
