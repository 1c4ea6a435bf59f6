package sqllease

import (
	"context"
	"time"
)

// A stamp writes nothing. Every exclusive ticket raises its row's epoch, so if
// the key has an epoch, that is the stamp, doubled.
//
// A key without an epoch may gain a row and lose it again before Validate, but
// that takes at least rowRetention. So its stamp is odd, holds the time on this
// process's monotonic clock, and is valid only for less than rowRetention.

func (s *session) Stamp(ctx context.Context, key string) (int64, error) {
	began := time.Since(s.opened)
	q, err := s.read(ctx, key)
	if err == nil {
		q, err = s.removeExpired(ctx, key, q)
	}
	switch {
	case err != nil:
		return 0, err
	case q.grantsAhead(len(q.entries), true) > 0:
		// An exclusive ticket that still waits has drawn its epoch already,
		// so its grant would not show.
		return 0, nil
	case q.epoch != 0:
		return q.epoch << 1, nil
	default:
		return began.Microseconds()<<1 | 1, nil
	}
}

func (s *session) Validate(ctx context.Context, key string, stamp int64) (bool, error) {
	q, err := s.read(ctx, key)
	switch {
	case err != nil || stamp == 0:
		return false, err
	case stamp&1 == 0:
		return q.epoch == stamp>>1, nil
	default:
		return q.epoch == 0 && time.Since(s.opened)-micros(stamp>>1) < rowRetention-rowRetention/10, nil
	}
}
