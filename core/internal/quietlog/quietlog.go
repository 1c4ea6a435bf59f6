// Package quietlog logs without flooding.
package quietlog

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Each message is logged at most burst times in a window.
const (
	burst  = 3
	window = 10 * time.Second
)

type tally struct {
	since           time.Time
	logged, skipped int
}

// A Limiter decides which lines are logged. The zero value is ready for use.
type Limiter struct {
	mu      sync.Mutex
	tallies map[string]tally
}

// Log writes a line unless its message, a constant, has been logged too often
// of late. The next line with that message says how many were skipped.
func (l *Limiter) Log(to *slog.Logger, level slog.Level, message string, attrs ...slog.Attr) {
	skipped, ok := l.admit(message)
	if !ok {
		return
	}
	if skipped > 0 {
		attrs = append(attrs, slog.Int("skipped", skipped))
	}
	to.LogAttrs(context.Background(), level, message, attrs...)
}

func (l *Limiter) admit(message string) (skipped int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tallies == nil {
		l.tallies = make(map[string]tally)
	}
	t := l.tallies[message]
	if time.Since(t.since) >= window {
		t.since, t.logged = time.Now(), 0
	}
	if ok = t.logged < burst; ok {
		t.logged++
		skipped, t.skipped = t.skipped, 0
	} else {
		t.skipped++
	}
	l.tallies[message] = t
	return skipped, ok
}
