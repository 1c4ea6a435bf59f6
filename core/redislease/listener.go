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
	client   redis.UniversalClient
	channel  string
	tasks    *tasks
	warnings *warnings
	// onMessage is given each message.
	onMessage func(string)
	// onGap is called when messages may have been missed.
	onGap func()

	subscribed atomic.Bool

	mu         sync.Mutex
	running    bool
	lastWaiter time.Time // when a ticket was last known to wait
	notBefore  time.Time // the earliest time for the next connection
}

// keepListening notes that a ticket waits, and reports whether messages are arriving.
func (l *listener) keepListening() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastWaiter = time.Now()
	if !l.running && !l.lastWaiter.Before(l.notBefore) {
		l.notBefore = l.lastWaiter.Add(reconnectEvery)
		l.running = l.tasks.start(l.run)
	}
	return l.subscribed.Load()
}

func (l *listener) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.lastWaiter) > listenIdle
}

// run lasts for one connection.
func (l *listener) run() {
	ctx, cancel := context.WithCancel(l.tasks.ctx)
	sub := l.client.Subscribe(ctx)
	var heard atomic.Bool
	var pinger sync.WaitGroup
	pinger.Go(func() {
		l.ping(ctx, sub, &heard)
		cancel()
		_ = sub.Close() // ends receive
	})
	err := l.receive(ctx, sub, &heard)
	wasSubscribed := l.subscribed.Swap(false)
	cancel()
	pinger.Wait()

	denied := redis.HasErrorPrefix(err, "NOPERM")
	l.mu.Lock()
	l.running = false
	if denied {
		l.notBefore = time.Now().Add(retryDenied)
	}
	l.mu.Unlock()

	if denied {
		l.warnings.polling(err.Error())
	}
	if wasSubscribed {
		l.onGap()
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
			l.onGap()
		case *redis.Message:
			l.onMessage(event.Payload)
		}
	}
}

// ping checks the connection, and returns when it is silent or no longer needed.
func (l *listener) ping(ctx context.Context, sub *redis.PubSub, heard *atomic.Bool) {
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
