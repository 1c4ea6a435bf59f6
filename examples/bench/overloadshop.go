package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"
	"time"

	"github.com/bsm/redislock"
	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
	"github.com/tierlock/tierlock/examples/internal/child"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/middleware"
)

// This file is one process of an overloaded shop. It is copied into the tree of a
// baseline, so it enters its role by itself, and uses only what the release has.

const outletRole = "outlet"

func init() { child.Play(outletRole, runOutlet) }

const (
	saleSection = 20 * time.Millisecond
	plainRetry  = 50 * time.Millisecond
	plainWait   = 5 * time.Second // as for ginlock.Lock
)

type outletOrder struct {
	Plain     bool // a polling Redis lock in place of tierlock
	Store     stores.Store
	Namespace string
}

// An outletGauge is the answer to GET /gauge. Its times are those of the refusals
// since the last one was read.
type outletGauge struct {
	Heap          uint64
	InLock, InAll []time.Duration
}

// runOutlet prints its address, and sells until it is stopped.
func runOutlet(ctx context.Context, arg string) error {
	var o outletOrder
	if err := json.Unmarshal([]byte(arg), &o); err != nil {
		return err
	}
	var inLock, inAll refusalTimer
	handlers := gin.HandlersChain{plainLock(o)}
	if !o.Plain {
		locker, err := newLocker(ctx, o.Store, o.Namespace, core.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			return err
		}
		handlers = gin.HandlersChain{inAll.time, ginlock.Idempotent(locker, middleware.Anyone()), inLock.time, ginlock.Lock(locker)}
	}
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.POST("/products/:id/buy", append(handlers, func(c *gin.Context) {
		time.Sleep(saleSection)
		c.String(http.StatusOK, "sold")
	})...)
	router.GET("/gauge", func(c *gin.Context) {
		c.JSON(http.StatusOK, outletGauge{InLock: inLock.take(), InAll: inAll.take(), Heap: liveHeap()})
	})

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	fmt.Println(listener.Addr())
	return router.RunListener(listener)
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// A refusalTimer keeps how long the rest of the chain took to answer 429.
type refusalTimer struct {
	mu    sync.Mutex
	times []time.Duration
}

func (r *refusalTimer) time(c *gin.Context) {
	began := time.Now()
	if c.Next(); c.Writer.Status() == http.StatusTooManyRequests {
		took := time.Since(began)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.times = append(r.times, took)
	}
}

func (r *refusalTimer) take() (times []time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	times, r.times = r.times, nil
	return times
}

// plainLock is SET NX with polling. A waiter stops when its client leaves, but no call is
// cut short, since that could leave the key taken for a whole lease.
func plainLock(o outletOrder) gin.HandlerFunc {
	locks := redislock.New(redis.NewClient(&redis.Options{Addr: o.Store.Addr}))
	return func(c *gin.Context) {
		waiting, cancel := context.WithTimeout(c.Request.Context(), plainWait)
		defer cancel()
		for ctx := context.WithoutCancel(waiting); waiting.Err() == nil; time.Sleep(jitter(plainRetry).NextBackoff()) {
			held, err := locks.Obtain(ctx, o.Namespace+":"+c.Param("id"), lease, nil)
			if err == nil {
				c.Next()
				_ = held.Release(ctx) // the lease frees it otherwise, and the goodput shows that
				return
			}
			if !errors.Is(err, redislock.ErrNotObtained) {
				c.AbortWithStatus(http.StatusServiceUnavailable)
				return
			}
		}
		c.AbortWithStatus(http.StatusConflict)
	}
}
