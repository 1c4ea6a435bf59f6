package redislease

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// wrapper hides every method of its client that is not in the interface.
type wrapper struct{ redis.UniversalClient }

func autoPipeline(t *testing.T, get func() (*redis.AutoPipeliner, error)) *redis.AutoPipeliner {
	t.Helper()
	pipeliner, err := get()
	check(t, err)
	return pipeliner
}

func TestClientsThatMoveKeysAreRefusedInAnyWrapper(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	multi, err := redis.NewMultiDBClient(t.Context(), &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: server.Addr}}},
	})
	check(t, err)
	defer multi.Close()

	for want, clients := range map[string][]redis.UniversalClient{
		"Ring": {ring, struct{ *redis.Ring }{ring}, wrapper{ring}, &wrapper{wrapper{ring}}, struct {
			wrapper
			other *redis.Client
		}{wrapper{ring}, server.Client()}},
		"MultiDBClient": {multi, wrapper{multi}, autoPipeline(t, multi.AutoPipeline), autoPipeline(t, multi.AsyncAutoPipeline),
			struct{ *redis.AutoPipeliner }{autoPipeline(t, multi.AutoPipeline)}},
	} {
		for i, client := range clients {
			if _, err := New(client).Open(core.Settings{}); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s %d, a %T: got %v", want, i, client, err)
			}
		}
	}
}

func TestOtherWrappersWork(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t, testredis.Config{}).Client()
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for _, c := range []redis.UniversalClient{
		wrapper{client},
		autoPipeline(t, client.AutoPipeline),
		autoPipeline(t, client.AsyncAutoPipeline),
		struct {
			*redis.Client
			cache *redis.Ring
		}{client, ring},
	} {
		newPair(t, func() redis.UniversalClient { return c }).through(nothing)
		check(t, client.FlushAll(t.Context()).Err())
	}

	loop := &wrapper{}
	loop.UniversalClient = loop
	for _, c := range []redis.UniversalClient{loop, wrapper{}} {
		check(t, New(c).check())
	}
}

func TestHooksSeeEveryScript(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t, testredis.Config{}).Client()
	p := newPeer(t, client)
	check(t, p.release(p.hold("before the hook").Ticket))
	trips := &tripCounter{}
	client.AddHook(trips)
	check(t, p.release(p.hold("k").Ticket))
	if n := trips.n.Load(); n != 2 {
		t.Errorf("the hook saw %d of 2 scripts", n)
	}
}

func TestACallerLeavesWhileThePoolIsFull(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	// With a pool for pipelines, the call would not wait at all.
	client, trips := newClient(t, redis.Options{Addr: server.Addr, PoolSize: 1, PipelinePoolSize: -1, PoolTimeout: longLease}), &tripCounter{}
	client.AddHook(trips)
	only := client.Conn()
	defer only.Close()
	check(t, only.Ping(t.Context()).Err())

	p, returned := newPeer(t, client), make(chan error, 1)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, err := p.Acquire(ctx, core.AcquireRequest{Ticket: p.ticket("k")})
		returned <- err
	}()
	trips.awaitMoreThan(t, 0)
	cancel()
	if err := await(t, returned); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
