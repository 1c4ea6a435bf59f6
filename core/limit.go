package core

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/patience"
)

// A timeLimit is shared by calls that start at about the same time, because
// making one for each costs as much as the rest of a batched call.
type timeLimit struct {
	*patience.Limit
	made, length time.Duration
}

// limit returns a context that ends at shutdown, or after very nearly d.
func (s *store) limit(d time.Duration) *patience.Limit {
	now := s.locker.now()
	t := s.latestLimit.Load()
	if t == nil || t.length != d || now-t.made > d/256 {
		t = &timeLimit{patience.NewLimit(s.locker.ctx, d), now, d}
		s.latestLimit.Store(t)
	}
	return t.Limit
}
