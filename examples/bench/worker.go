package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

const workerRole = "worker"

// An order tells a worker process its part in a trial.
type order struct {
	Index     int
	Contender contender
	Load      workload
	Store     stores.Store
	Stock     string       // the address of the second Redis
	Namespace string       // new for each trial
	Board     string       // a path
	Profile   string       // where to write a CPU profile, if anywhere
	Database  stores.Store // of purchases
}

type worker struct {
	order
	board *board.Board
	stock *redis.Client
	keys  []string
}

// work is a worker's main function. It prints its tally.
func work(ctx context.Context, arg string) (err error) {
	w := new(worker)
	if err := json.Unmarshal([]byte(arg), &w.order); err != nil {
		return err
	}
	if w.board, err = board.Map(w.Board); err != nil {
		return err
	}
	w.stock = redis.NewClient(&redis.Options{Addr: w.Stock, PoolSize: w.callers()})
	for i := range w.Load.Keys {
		w.keys = append(w.keys, w.Namespace+":"+strconv.Itoa(i))
	}
	if w.Load.HTTP {
		return w.serve(ctx)
	}
	newTurn, err := w.open(ctx)
	if err != nil {
		return err
	}
	return w.during(ctx, func() error {
		// A waiter that a lock has forgotten becomes an error, not a hang.
		patient, giveUp := context.WithCancel(ctx)
		defer giveUp()
		go func() {
			for w.board.Phase() < board.Draining {
				time.Sleep(time.Second)
			}
			time.AfterFunc(patience, giveUp)
		}()
		return json.NewEncoder(os.Stdout).Encode(drive(patient, w.board, w.callers(), newTurn))
	})
}

// open connects the contender, and returns what makes each goroutine's turn.
func (w *worker) open(ctx context.Context) (newTurn func(ctx context.Context, goroutine int) turn, err error) {
	var l lock
	switch {
	case w.Load.Buy:
		buy, _, err := w.openPurchase(ctx)
		return func(ctx context.Context, goroutine int) turn { return w.buyerTurn(ctx, buy, goroutine) }, err
	case w.Load.Permits > 0:
		return w.openSemaphore(ctx)
	case w.Contender.Library == libTurns:
		l.write = w.takingTurns()
	default:
		l, err = w.Contender.open(ctx, w.Store, w.Namespace, w.Load.Goroutines)
	}
	return func(ctx context.Context, goroutine int) turn { return w.newTurn(ctx, l, goroutine) }, err
}

// during waits until all workers are ready, and calls fn under the profiler.
func (w *worker) during(ctx context.Context, fn func() error) error {
	if w.Profile != "" {
		file, err := os.Create(w.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	w.board.Arrive()
	if err := until(ctx, func() bool { return w.board.Phase() > board.Starting }); err != nil {
		return err
	}
	return fn()
}

func (w *worker) newTurn(ctx context.Context, l lock, goroutine int) turn {
	var began moment
	if w.Load.Keys == 0 {
		prefix := fmt.Appendf(nil, "%s:%d:%d:", w.Namespace, w.Index, goroutine)
		var n int64
		enter := func(int64) error {
			began = moment{now(), w.board.Phase()}
			return nil
		}
		return func() (moment, error) {
			n++
			err := l.write(ctx, string(strconv.AppendInt(prefix, n, 10)), enter)
			return began, err
		}
	}

	var key int
	var undisturbed bool
	write := func(token int64) error {
		began = moment{now(), w.board.Phase()}
		return w.write(ctx, key, token)
	}
	read := func(int64) (err error) {
		began = moment{now(), w.board.Phase()}
		undisturbed, err = w.read(ctx, key)
		return err
	}
	return func() (moment, error) {
		if len(w.keys) > 1 {
			key = rand.N(len(w.keys))
		}
		if w.Load.Reads == 0 || rand.N(100) >= w.Load.Reads {
			err := l.write(ctx, w.keys[key], write)
			return began, err
		}
		// An optimistic read may run twice. What counts is the run it kept.
		err := l.read(ctx, w.keys[key], read)
		if err == nil && !undisturbed {
			w.board.Witnesses[key].Object()
		}
		return began, err
	}
}

func (w *worker) write(ctx context.Context, key int, token int64) error {
	witness := &w.board.Witnesses[key]
	witness.Enter(token)
	defer witness.Leave()
	if w.Load.Sleep > 0 {
		time.Sleep(w.Load.Sleep)
	}
	if !w.Load.Stock {
		return nil
	}
	sold, err := w.sold(ctx, key)
	if err != nil {
		return err
	}
	return w.stock.Set(ctx, w.keys[key], sold+1, 0).Err()
}

func (w *worker) read(ctx context.Context, key int) (undisturbed bool, err error) {
	witness := &w.board.Witnesses[key]
	mark := witness.Mark()
	_, err = w.sold(ctx, key)
	return witness.Undisturbed(mark), err
}

func (w *worker) sold(ctx context.Context, key int) (int64, error) {
	n, err := w.stock.Get(ctx, w.keys[key]).Int64()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	}
	return n, err
}
