package sqllease

import (
	"context"
	"time"
)

// A stamp writes nothing. Every exclusive ticket raises its row's epoch, so if
// the key has an epoch, that is the stamp, doubled.
//
// A key without one may have gained a row and lost it again by the time of
// Validate, but not in less than linger. Its stamp is odd, and holds the time on
// this process's monotonic clock.

func (s *session) Stamp(ctx context.Context, key string) (int64, error) {
	began := time.Since(s.opened)
	q, err := s.read(ctx, key)
	if err == nil {
		q, err = s.prune(ctx, key, q)
	}
	switch {
	case err != nil:
		return 0, err
	case q.turnsBefore(len(q.entries), true) > 0:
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
		return q.epoch == 0 && time.Since(s.opened)-micros(stamp>>1) < linger-linger/10, nil
	}
}
