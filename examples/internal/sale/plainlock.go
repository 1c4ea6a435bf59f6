package sale

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
)

// A plainLock is the textbook lock on one Redis: SET NX with an expiry and a random
// owner, retries with exponential back-off and jitter, and a release that checks the owner.
type plainLock struct{ rdb *redis.Client }

const (
	plainLease = 10 * time.Second // as tierlock's
	plainWait  = 5 * time.Second  // as the Lock middleware's

	// A lower cap sends more commands and sells no faster. A higher one lengthens the worst waits.
	firstBackOff = time.Millisecond
	maxBackOff   = 64 * time.Millisecond
)

var releaseIfOwner = redis.NewScript(`if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`)

// lock waits for the key. It gives up with [core.ErrTimeout], so that its buyer is
// told to come back as tierlock's would be.
func (l plainLock) lock(ctx context.Context, key string) (unlock func(), err error) {
	owner, timeout := rand.Text(), time.After(plainWait)
	lasting := context.WithoutCancel(ctx) // a call that is cut short could leave the key locked
	for backOff := firstBackOff; ; backOff = min(2*backOff, maxBackOff) {
		granted, err := l.rdb.SetNX(lasting, key, owner, plainLease).Result()
		if err != nil {
			return nil, err
		}
		if granted {
			// If the release fails, the lease runs out.
			return func() { releaseIfOwner.Run(lasting, l.rdb, []string{key}, owner) }, nil
		}
		select {
		case <-time.After(mathrand.N(backOff)):
		case <-timeout:
			return nil, core.ErrTimeout
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
