package sqllease

import (
	"testing"
	"time"
)

func TestAskWithin(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		name      string
		modes     string // of the queue, whose last ticket asks
		age, left time.Duration
		want      time.Duration
	}{
		{"a turn that has just begun", "xx", 0, time.Minute, ms / 2},
		{"a short turn", "xx", 8 * ms, time.Minute, ms},
		{"a long turn", "xx", 8 * time.Second, time.Minute, time.Second},
		{"further back", "xxxx", 8 * ms, time.Minute, 3 * ms},
		{"readers ahead share a turn", "sssx", 8 * ms, time.Minute, ms},
		{"a reader shares its own", "xsss", 8 * ms, time.Minute, ms},
		{"a reader behind a waiting writer", "sxs", 8 * ms, time.Minute, 2 * ms},
		{"a holder about to expire", "xx", 8 * time.Second, 20 * ms, 20 * ms},
		{"a clock that stepped back", "xx", -time.Hour, time.Hour, ms / 2},
		{"granted", "sss", 0, time.Minute, 0},
	} {
		q := queue{now: 1e15, movedAt: 1e15 - c.age.Microseconds()}
		for _, mode := range c.modes {
			q.entries = append(q.entries, entry{shared: mode == 's', epoch: 1, deadline: q.now + c.left.Microseconds()})
		}
		if got := q.acquireResult(len(q.entries)-1, ""); got.AskWithin != c.want || got.Granted != (c.want == 0) {
			t.Errorf("%s: got %+v, want to ask within %v", c.name, got, c.want)
		}
	}
}
