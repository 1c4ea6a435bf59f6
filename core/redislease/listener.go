package redislease

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// go-redis's own health check keeps a silent connection for most of a minute.
	pingEvery = time.Second
	// Waiters ask at least once a second, so after this long there are none.
	listenIdle = 10 * time.Second

	reconnectEvery = 500 * time.Millisecond
	retryDenied    = 30 * time.Second
)

// A listener keeps a subscription to the session's channel while tickets wait.
//
// It connects only when Redis has just said that a ticket waits, so it makes
// no attempts of its own in an outage.
type listener struct {
	client  redis.UniversalClient
	channel string
	tasks   *tasks
	// received is given each message.
	received func(string)
	// interrupted is called when messages may have been missed.
	interrupted func()
	// denied is called when the user may not subscribe.
	denied func(error)

	subscribed atomic.Bool

	mu        sync.Mutex
	running   bool
	wanted    time.Time
	notBefore time.Time
}

// want notes that a ticket waits, and reports whether messages are arriving.
func (l *listener) want() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wanted = time.Now()
	if !l.running && !l.wanted.Before(l.notBefore) {
		l.notBefore = l.wanted.Add(reconnectEvery)
		l.running = l.tasks.start(l.run)
	}
	return l.subscribed.Load()
}

func (l *listener) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.wanted) > listenIdle
}

// run lasts for one connection.
func (l *listener) run() {
	ctx, cancel := context.WithCancel(l.tasks.ctx)
	sub := l.client.Subscribe(ctx)
	var heard atomic.Bool
	var watcher sync.WaitGroup
	watcher.Go(func() {
		l.watch(ctx, sub, &heard)
		cancel()
		_ = sub.Close() // ends receive
	})
	err := l.receive(ctx, sub, &heard)
	wasSubscribed := l.subscribed.Swap(false)
	cancel()
	watcher.Wait()

	denied := redis.HasErrorPrefix(err, "NOPERM")
	l.mu.Lock()
	l.running = false
	if denied {
		l.notBefore = time.Now().Add(retryDenied)
	}
	l.mu.Unlock()

	if denied {
		l.denied(err)
	}
	if wasSubscribed {
		l.interrupted()
	}
}

func (l *listener) receive(ctx context.Context, sub *redis.PubSub, heard *atomic.Bool) error {
	if err := sub.Subscribe(ctx, l.channel); err != nil {
		return err
	}
	for {
		event, err := sub.Receive(ctx)
		if err != nil {
			return err
		}
		heard.Store(true)
		switch event := event.(type) {
		case *redis.Subscription:
			l.subscribed.Store(true)
			l.interrupted()
		case *redis.Message:
			l.received(event.Payload)
		}
	}
}

// watch returns when the connection is silent, or no longer needed.
func (l *listener) watch(ctx context.Context, sub *redis.PubSub, heard *atomic.Bool) {
	tick := time.NewTicker(pingEvery)
	defer tick.Stop()
	for silent := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if silent++; heard.Swap(false) {
			silent = 0
		}
		if silent == 2 || l.idle() || sub.Ping(ctx) != nil {
			return
		}
	}
}
