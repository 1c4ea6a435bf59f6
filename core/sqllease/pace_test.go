package sqllease

import (
	"testing"
	"time"
)

func TestPauseFollowsTheQueuesPace(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		from, to    int
		after, want time.Duration
	}{
		"first seen":      {0, 104, time.Hour, 0},
		"not moving":      {104, 104, time.Second, 0},
		"5 ms a turn":     {124, 104, 100 * ms, 250 * ms},
		"one long turn":   {15, 14, time.Second, 100 * ms},
		"near to its own": {24, 4, 100 * ms, 0},
	} {
		if got := (sighting{c.to, c.after.Microseconds()}).pauseAfter(sighting{c.from, 0}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
