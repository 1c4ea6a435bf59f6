package middleware

import (
	"log/slog"
	"sync"
	"time"
)

// repeatAfter is the least time between two lines about one error on one route.
const repeatAfter = time.Minute

// A routeLog keeps a fault in the set-up from being logged for every request.
type routeLog struct {
	mu    sync.Mutex
	lines map[logLine]*logTally
}

// A message is made at set-up, so the number of lines is bounded.
type logLine struct{ route, message string }

type logTally struct {
	last    time.Time
	skipped int
}

// warnOnce logs message the first time that it applies to the request's route.
func (x *exchange) warnOnce(message string) { x.log(slog.LevelWarn, message) }

// logError logs message the first time that it applies to the request's route,
// and from then on at a limited rate.
func (x *exchange) logError(message string, cause error) {
	x.log(slog.LevelError, message, slog.Any("error", cause))
}

func (x *exchange) log(level slog.Level, message string, attrs ...slog.Attr) {
	skipped, ok := x.policy.log.admit(logLine{x.route.Pattern, message}, level == slog.LevelError)
	if !ok {
		return
	}
	attrs = append([]slog.Attr{slog.String("route", x.route.Pattern)}, attrs...)
	if x.route.Pattern == "" {
		attrs = append(attrs, slog.String("path", x.original.URL.EscapedPath()))
	}
	if skipped > 0 {
		attrs = append(attrs, slog.Int("skipped", skipped))
	}
	x.policy.locker.Logger().LogAttrs(x.original.Context(), level, message, attrs...)
}

// admit reports whether to log a line now, and how often it was skipped before.
func (l *routeLog) admit(line logLine, repeats bool) (skipped int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	tally := l.lines[line]
	switch {
	case tally == nil:
		if l.lines == nil {
			l.lines = make(map[logLine]*logTally)
		}
		l.lines[line] = &logTally{last: time.Now()}
		return 0, true
	case !repeats || time.Since(tally.last) < repeatAfter:
		tally.skipped++
		return 0, false
	}
	skipped = tally.skipped
	*tally = logTally{last: time.Now()}
	return skipped, true
}
