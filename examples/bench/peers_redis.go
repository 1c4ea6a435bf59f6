package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	redsyncgoredis "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	redsyncrueidis "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"

	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

func redsyncOn(c client, retry time.Duration) contender {
	return contender{Library: libRedsync, Role: report.Peer, Client: c, Retry: retry}
}

func redislockOn(c client, retry time.Duration) contender {
	return contender{Library: libRedislock, Role: report.Peer, Client: c, Retry: retry}
}

func rueidislockOn(c client) contender {
	return contender{Library: libRueidislock, Role: report.Peer, Client: c}
}

// candidates are the settings that -sweep tries. Longer retries than redsync's
// default of 150 ms gain speed only by leaving one goroutine to run alone.
func candidates(contended, twoTier bool) []contender {
	retries := []time.Duration{10 * ms, 50 * ms, 150 * ms}
	switch {
	case !contended:
		retries = retries[2:]
	case twoTier: // few enough waiters to retry often
		retries = []time.Duration{2 * ms, 20 * ms, 150 * ms}
	}
	var all []contender
	for _, retry := range retries {
		all = append(all,
			redsyncOn(goRedis, retry), redsyncOn(goRedisPiped, retry), redsyncOn(rueidisPlain, retry),
			redislockOn(goRedis, retry), redislockOn(goRedisPiped, retry))
	}
	all = append(all, rueidislockOn(rueidisPlain), rueidislockOn(rueidisDelayed))
	for i := range all {
		all[i].TwoTier = twoTier
	}
	return all
}

// jitter spreads waits around their mean, so that waiters don't retry in step.
type jitter time.Duration

func (j jitter) NextBackoff() time.Duration { return time.Duration(j/2 + rand.N(j)) }

// goRedis has a connection for each goroutine, so that a holder's release never
// queues behind the waiters' tries.
func (c contender) goRedis(addr string, goroutines int) (redis.UniversalClient, error) {
	rdb := redis.NewClient(&redis.Options{Addr: addr, PoolSize: goroutines})
	if c.Client == goRedisPiped {
		return rdb.AutoPipeline()
	}
	return rdb, nil
}

func (c contender) rueidisOptions(addr string) rueidis.ClientOption {
	options := rueidis.ClientOption{InitAddress: []string{addr}, ForceSingleClient: true, PipelineMultiplex: -1}
	if c.Client == rueidisDelayed {
		options.MaxFlushDelay = 20 * time.Microsecond
	}
	return options
}

func (c contender) redsyncPool(addr string, goroutines int) (redsyncredis.Pool, error) {
	if c.Client == goRedis || c.Client == goRedisPiped {
		rdb, err := c.goRedis(addr, goroutines)
		return redsyncgoredis.NewPool(rdb), err
	}
	rdb, err := rueidis.NewClient(c.rueidisOptions(addr))
	if err != nil {
		return nil, err
	}
	return redsyncrueidis.NewPool(rueidiscompat.NewAdapter(rdb)), nil
}

func openRedsync(_ context.Context, c contender, store stores.Store, goroutines int) (lockFunc, error) {
	pool, err := c.redsyncPool(store.Addr, goroutines)
	if err != nil {
		return nil, err
	}
	locks := redsync.New(pool)
	options := []redsync.Option{
		redsync.WithExpiry(lease),
		redsync.WithTries(math.MaxInt),
		redsync.WithRetryDelayFunc(func(int) time.Duration { return jitter(c.Retry).NextBackoff() }),
	}
	return func(ctx context.Context, key string, run section) error {
		mutex := locks.NewMutex(key, options...)
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		ran := run(0)
		_, err := mutex.UnlockContext(ctx)
		return errors.Join(ran, err)
	}, nil
}

func openRedislock(_ context.Context, c contender, store stores.Store, goroutines int) (lockFunc, error) {
	rdb, err := c.goRedis(store.Addr, goroutines)
	if err != nil {
		return nil, err
	}
	locks := redislock.New(rdb)
	options := &redislock.Options{RetryStrategy: jitter(c.Retry)}
	return func(ctx context.Context, key string, run section) error {
		// Without a deadline it would give up after one lease.
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		held, err := locks.Obtain(ctx, key, lease, options)
		if err != nil {
			return err
		}
		return errors.Join(run(0), held.Release(ctx))
	}, nil
}

func openRueidislock(_ context.Context, c contender, store stores.Store, _ int) (lockFunc, error) {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   c.rueidisOptions(store.Addr),
		KeyMajority:    1,
		NoLoopTracking: true,
		KeyValidity:    lease,
		// Under load a try can outlast the default of 20 ms, and then waits
		// for a wake-up that may never come.
		TryNextAfter: lease / 2,
	})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, key string, run section) error {
		_, release, err := locks.WithContext(ctx, key)
		if err != nil {
			return err
		}
		defer release()
		return run(0)
	}, nil
}
