package redislease

import (
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

func TestServerWithoutSubscribeIsAskedOnce(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{Args: []string{"--rename-command", "SUBSCRIBE", ""}})
	holder, p := newPeer(t, server.Client()), newPeer(t, server.Client())
	held, waiter := holder.hold("k"), p.ticket("k")
	p.ask(waiter)
	p.awaitLog("waiters poll")
	for end := time.Now().Add(3 * reconnectEvery); time.Now().Before(end); time.Sleep(reconnectEvery / 10) {
		if p.ask(waiter).Notifies {
			t.Fatal("the waiter was promised a notice")
		}
	}
	p.listener.mu.Lock()
	failures := p.listener.failures
	p.listener.mu.Unlock()
	if lines := p.log.count("level="); lines != 1 || failures != 1 || p.log.count("unknown command") != 1 {
		t.Errorf("%d connections failed, and %d lines were logged", failures, lines)
	}
	check(t, holder.release(held.Ticket))
	if !p.ask(waiter).Granted {
		t.Error("the waiter did not get the key")
	}
}

func TestAWaiterThatSeldomAsksSeldomPings(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	holder, p := newPeer(t, server.Client()), newPeer(t, server.Client())
	holder.hold("k")
	admin := server.Client()
	check(t, admin.ConfigResetStat(t.Context()).Err())
	pinged := func() bool {
		stats, err := admin.Info(t.Context(), "commandstats").Result()
		check(t, err)
		return strings.Contains(stats, "cmdstat_ping")
	}

	waiter := p.ticket("k")
	for range 2 {
		p.ask(waiter)
		time.Sleep(seldomAfter + pingEvery/10)
	}
	if pinged() {
		t.Error("the subscription was pinged for a ticket that is seldom sent")
	}
	for end := time.Now().Add(seldomPingEvery / 2); !pinged(); time.Sleep(pingEvery / 10) {
		if p.ask(waiter); time.Now().After(end) {
			t.Fatal("the subscription is not pinged for a ticket that is often sent")
		}
	}
}
