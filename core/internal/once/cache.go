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

func (c *resultCache) get(key string, now time.Duration) *lookup {
	if c.results != nil {
		if found, ok := c.results.Get(key); ok && found.replayable(now) {
			return found
		}
	}
	return nil
}

// put waits for Ristretto, so that a retry which follows at once finds the result.
func (c *resultCache) put(key string, found *lookup, now time.Duration) {
	if c.results != nil && found.replayable(now) {
		c.results.Put(key, found, int64(len(key)+len(found.Result)+resultOverhead), found.expires-now)
		c.results.Wait()
	}
}

// replayable reports whether the lookup is a result that the store still has.
func (l *lookup) replayable(now time.Duration) bool { return l.State == record.Done && now < l.expires }
