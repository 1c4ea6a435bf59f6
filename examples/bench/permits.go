package main

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

const libSortedSet library = "sorted set"

// The sorted set polls at the rate that -sweep found fastest in each row.
var permitRows = []row{
	permitRow("permits", "limit 20, a GET", 0, workload{Stock: true}, sortedSetOn(goRedisPiped, 150*ms)),
	permitRow("permits-short", "limit 20, 1 ms section", 0, workload{Sleep: ms}, sortedSetOn(goRedisPiped, 150*ms)),
	permitRow("permits-1ms", "permits-short, with Redis 1 ms away", ms, workload{Sleep: ms}, sortedSetOn(goRedisPiped, 150*ms)),
	permitRow("permits-slow", "limit 20, 20 ms section", 0, workload{Sleep: 20 * ms}, sortedSetOn(goRedisPiped, 150*ms)),
}

func permitRow(name, about string, lag time.Duration, load workload, peer contender) row {
	load.Processes, load.Goroutines, load.Keys, load.Permits = 4, 250, 1, 20
	return row{name: name, about: about, store: stores.Redis, lag: lag, load: load, contenders: []contender{tierlock, peer}}
}

func sortedSetOn(c client, retry time.Duration) contender {
	return contender{Library: libSortedSet, Role: report.Peer, Client: c, Retry: retry}
}

func sortedSetCandidates() (all []contender) {
	for _, retry := range []time.Duration{10 * ms, 50 * ms, 150 * ms, 500 * ms} {
		all = append(all, sortedSetOn(goRedis, retry), sortedSetOn(goRedisPiped, retry))
	}
	return all
}

// callers is how many goroutines the worker runs. Those of a semaphore are spread unevenly.
func (w *worker) callers() int {
	if w.Load.Permits == 0 {
		return w.Load.Goroutines
	}
	percent := [...]int{240, 100, 40, 20}
	return max(1, w.Load.Goroutines*percent[w.Index%len(percent)]/100)
}

// openSemaphore connects the contender, and returns what makes each goroutine's turn.
func (w *worker) openSemaphore(ctx context.Context) (func(ctx context.Context, goroutine int) turn, error) {
	open := w.openAcquire
	if w.Contender.Library == libSortedSet {
		open = w.openSortedSet
	}
	withPermit, err := open(ctx)
	return func(ctx context.Context, _ int) turn {
		var began moment
		run := func(int64) (err error) {
			began = moment{now(), w.board.Phase()}
			if w.board.Room.Enter() > w.Load.Permits {
				w.board.Witnesses[0].Object()
			}
			if time.Sleep(w.Load.Sleep); w.Load.Stock {
				_, err = w.sold(ctx, 0)
			}
			if w.board.Room.Leave(); began.phase == board.Measuring {
				w.board.Room.Used.Add(int64(now() - began.at))
			}
			return err
		}
		return func() (moment, error) {
			err := withPermit(ctx, w.keys[0], run)
			return began, err
		}
	}, err
}

func (w *worker) openAcquire(ctx context.Context) (lockFunc, error) {
	locker, err := newLocker(ctx, w.Store, w.Namespace)
	return func(ctx context.Context, key string, run section) error {
		permit, err := locker.Acquire(ctx, key, w.Load.Permits)
		if err != nil {
			return err
		}
		return errors.Join(run(0), permit.Unlock())
	}, err
}

// enterSortedSet is the usual Redis semaphore at its cheapest: it trusts the client's
// clock, keeps no order, and is never renewed.
const enterSortedSet = `
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[1] - ARGV[2])
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[3]) then
  return 0
end
return redis.call('ZADD', KEYS[1], ARGV[1], ARGV[4])`

func (w *worker) openSortedSet(ctx context.Context) (lockFunc, error) {
	rdb, err := w.Contender.goRedis(w.Store.Addr, w.callers())
	if err != nil {
		return nil, err
	}
	script := redis.NewScript(enterSortedSet)
	return func(ctx context.Context, key string, run section) error {
		for id := rand.Text(); ; {
			entered, err := script.Run(ctx, rdb, []string{key}, time.Now().UnixMilli(), lease.Milliseconds(), w.Load.Permits, id).Bool()
			if err != nil {
				return err
			}
			if entered {
				return errors.Join(run(0), rdb.ZRem(ctx, key, id).Err())
			}
			if err := sleep(ctx, jitter(w.Contender.Retry).NextBackoff()); err != nil {
				return err
			}
		}
	}, script.Load(ctx, rdb).Err()
}
