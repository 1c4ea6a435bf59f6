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
	// A ticket that is far back in its queue is sent again after more than seldomAfter.
	seldomAfter, seldomPingEvery = 2 * time.Second, 20 * time.Second
	// After this long with no word of a waiter, there is most likely none. If there
	// is, the end of the subscription makes it ask again, which starts another.
	listenIdle = 30 * time.Second

	reconnectEvery = 500 * time.Millisecond
	retryDenied    = 30 * time.Second
	// A proxy that has no SUBSCRIBE may just close the connection. After this many
	// in a row have ended without a subscription, that counts as a refusal.
	maxFailures = 4
)

// A listener keeps a subscription to the session's channel while tickets wait.
//
// It connects only when Redis has just said that a ticket waits, so it makes
// no attempts of its own in an outage.
type listener struct {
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
	seldom     bool      // the time before that was long ago
	notBefore  time.Time // the earliest time for the next connection
	failures   int       // connections in a row that ended without a subscription
}

// keepListening notes that a ticket waits, and reports whether messages are arriving.
// If it connects, that is through client, whose server has just answered.
func (l *listener) keepListening(client redis.UniversalClient) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastWaiter, l.seldom = time.Now(), time.Since(l.lastWaiter) > seldomAfter
	if !l.running && !l.lastWaiter.Before(l.notBefore) {
		l.notBefore = l.lastWaiter.Add(reconnectEvery)
		l.running = l.tasks.start(func() { l.run(client) })
	}
	return l.subscribed.Load()
}

func (l *listener) lastWaiterAt() (at time.Time, seldom bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastWaiter, l.seldom
}

// run lasts for one connection.
func (l *listener) run(client redis.UniversalClient) {
	ctx, cancel := context.WithCancel(l.tasks.ctx)
	sub := client.Subscribe(ctx)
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

	l.mu.Lock()
	if l.running, l.failures = false, l.failures+1; wasSubscribed {
		l.failures = 0
	}
	denied := l.failures >= maxFailures || refusalOf(err) == refusedCommand || redis.HasErrorPrefix(err, "NOPERM")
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
//
// It pings only after a ticket has been sent again, and rarely if that is seldom. Or
// the pings of a thousand waiting processes would cost Redis a third as much as their polls.
func (l *listener) ping(ctx context.Context, sub *redis.PubSub, heard *atomic.Bool) {
	tick := time.NewTicker(pingEvery)
	defer tick.Stop()
	pingedAt, unanswered := time.Now(), true // the subscription stands for the first ping
	for silent := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if heard.Swap(false) {
			silent, unanswered = 0, false
		} else if unanswered {
			silent++
		}
		lastWaiter, seldom := l.lastWaiterAt()
		if silent == 2 || time.Since(lastWaiter) > listenIdle {
			return
		}
		if !unanswered && lastWaiter.After(pingedAt) && (!seldom || time.Since(pingedAt) > seldomPingEvery) {
			if pingedAt, unanswered = time.Now(), true; sub.Ping(ctx) != nil {
				return
			}
		}
	}
}
