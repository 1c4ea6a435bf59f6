package redislease

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// A courier sends direct calls, one at a time.
type courier struct {
	*sender
	server *redis.Client

	// twin is server, made to heed deadlines. It has the hooks that server had then,
	// so it is made again after directFor.
	twin *redis.Client
	made time.Time
}

// newCourier returns nil if out's calls cannot go direct.
func newCourier(out *sender) *courier {
	server, ok := out.client.(*redis.Client)
	if !ok || out.acks != nil || !endsOnTime(heedingDeadlines(server).Options()) {
		return nil
	}
	return &courier{sender: out, server: server}
}

// endsOnTime reports whether a deadline bounds a command. A negative timeout says
// that the connections take no deadlines, and a callback may block.
func endsOnTime(o *redis.Options) bool {
	return o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0 &&
		o.Limiter == nil && o.OnConnect == nil &&
		o.CredentialsProvider == nil && o.CredentialsProviderContext == nil && o.StreamingCredentialsProvider == nil
}

// heedingDeadlines returns a client on c's pool that puts a context's deadline on
// the socket. Only WithTimeout makes one with options of its own. The timeouts stay
// as they are, because a connection goes on using those that it was set up with.
func heedingDeadlines(c *redis.Client) *redis.Client {
	theirs := c.Options()
	if theirs.ContextTimeoutEnabled {
		return c
	}
	twin := c.WithTimeout(theirs.ReadTimeout)
	if ours := twin.Options(); ours != theirs {
		ours.WriteTimeout, ours.ContextTimeoutEnabled = theirs.WriteTimeout, true
	}
	return twin
}

// deliver implements [batcher.direct]. It leaves every failure to a worker.
func (d *courier) deliver(ctx context.Context, f *flight, within window) bool {
	if d.twin == nil || f.started.Sub(d.made) > directFor {
		d.twin, d.made = heedingDeadlines(d.server), f.started
	}
	c := f.calls[0]
	nargs := c.nargs
	if c.verb != verbRelease {
		c.set(c.verb, c.args[0], c.args[1], strconv.FormatInt(within.opens, 10),
			strconv.FormatInt(within.closes, 10), strconv.FormatInt(within.closes/1000+d.leaseMillis, 10))
	}
	sc := &script{counter: d.counter, ops: []*op{&c.op}, once: true}
	defer func() {
		// A hook's panic is the worker's too. The caller might recover, with its key stuck.
		_ = recover()
		c.nargs, c.resent, f.micros = nargs, sc.verbs.sent.Load() > 0, sc.micros
	}()
	sc.read(d.twin.Process(ctx, sc.command(ctx, &d.lease, 0)))
	return sc.err == nil
}
