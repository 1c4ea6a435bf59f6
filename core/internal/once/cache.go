package once

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/pool"
	"github.com/tierlock/tierlock/core/internal/record"
)

// What a cached result takes beyond its key and bytes, and a guess at the total.
const (
	resultOverhead = 400
	typicalResult  = 2048
)

// The resultCache keeps finished results, for replay with no round trip.
type resultCache struct {
	results *pool.Pool[*lookup] // nil if the cache is off
}

func (c *resultCache) init(bytes int64) (err error) {
	if bytes > 0 {
		c.results, err = pool.New[*lookup](bytes/typicalResult+1, bytes)
	}
	return err
}

func (c *resultCache) close() {
	if c.results != nil {
		c.results.Close()
	}
}

func (t *Table) cached(key string) *lookup {
	if results := t.cache.results; results != nil {
		if found, ok := results.Get(key); ok && t.replayable(found) {
			return found
		}
	}
	return nil
}

// remember waits for Ristretto, so that a retry which follows at once finds the result.
func (t *Table) remember(key string, found *lookup) {
	if results, now := t.cache.results, t.now(); results != nil && t.replayable(found) {
		results.Put(key, found, int64(len(key)+len(found.Result)+resultOverhead), found.expires-now)
		results.Wait()
	}
}

// trust says for how long a lookup stands, given when its call was sent and how long the
// store keeps the record. That is at most a lease, since any process may forget the key.
func (a *Attempt) trust(l *lookup, sent, keep time.Duration) {
	l.sent, l.expires, l.forgets = sent, sent+min(keep, time.Duration(a.table.Lease)), a.forgets
}

// replayable reports whether a lookup is a result that is still trusted.
func (t *Table) replayable(l *lookup) bool {
	return l.State == record.Done && l.forgets == t.forgets.Load() && t.now() < l.expires
}

// overdue reports whether a result took so long to arrive that its key may have been
// forgotten more than a lease ago. Those who waited for it must then ask for themselves.
func (t *Table) overdue(l *lookup) bool {
	return l.State == record.Done && t.now()-l.sent >= time.Duration(t.Lease)
}
