package middleware

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"
)

// unreplayed are the headers that belong to one session or one connection.
var unreplayed = []string{
	"Set-Cookie", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
	"Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
}

// capture runs the handler, and returns what a retry is to be told. It keeps the
// response only if that is what the client gets.
func (x *exchange) capture(ctx context.Context) storedResponse {
	unwritten := x.run(ctx, true)
	w, client := &x.response, x.original.Context()
	timedOut := deadlinePassed(client)

	status, header := w.status, w.written
	if status == 0 {
		// Time-out middleware answers for a handler that has not.
		if w.direct || timedOut || unwritten < http.StatusOK || unwritten > 999 {
			return storedResponse{}
		}
		status, header = unwritten, snapshot(nil).take(w.Header())
	}
	reporter, reports := x.adapter.(PartialReporter)
	switch {
	case !w.keeps, status < http.StatusOK, // too large, broken off or upgraded
		reports && reporter.Partial(),
		timedOut && !reachesConnection(w),
		(w.direct || w.watched) && errors.Is(client.Err(), context.Canceled): // a stream may end early with its client
		return storedResponse{status: status}
	}
	changes := slices.Concat(headerChanges(w.before, header), w.trailerChanges(header), w.sniffedType())
	slices.SortFunc(changes, func(a, b headerChange) int { return cmp.Compare(a.name, b.name) })
	return storedResponse{status: status, kept: true, headers: changes, body: w.buffer.data}
}

// deadlinePassed returns true only once ctx says so too. The handler's context has
// a timer of its own, which may fire first, and time-out middleware asks ctx.
func deadlinePassed(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); !ok || time.Now().Before(deadline) {
		return false
	}
	select {
	case <-ctx.Done():
	case <-time.After(time.Second): // this context has a deadline that never ends it
	}
	return true
}

// sniffedType returns the Content-Type that the server chose at a flush, if it
// would choose another for the whole body.
func (w *recorder) sniffedType() []headerChange {
	const name = "Content-Type"
	if !w.direct || slices.ContainsFunc(w.written, func(f field) bool { return f.name == name || f.name == "Content-Encoding" }) {
		return nil
	}
	if w.flushedAt == 0 {
		return []headerChange{{field: field{name: name}}}
	}
	if first := http.DetectContentType(w.buffer.data[:w.flushedAt]); first != http.DetectContentType(w.buffer.data) {
		return []headerChange{{field: field{name, []string{first}}}}
	}
	return nil
}

// headerChanges leaves out what outer middleware set, such as a request ID or
// gzip's Content-Encoding: it sets them again for each retry.
func headerChanges(before, after snapshot) []headerChange {
	outer := make(http.Header, len(before))
	before.restore(outer)
	var changes []headerChange
	var hopByHop []string
	for _, f := range after {
		old, had := outer[f.name]
		delete(outer, f.name)
		if strings.EqualFold(f.name, "Connection") {
			hopByHop = append(hopByHop, listedNames(f.values)...)
		}
		switch n := len(old); {
		case had && n == len(f.values) && (n == 0 || &old[0] == &f.values[0]):
			// Untouched. Equal values in another slice were set by the handler.
		case n > 0 && n < len(f.values) && slices.Equal(old, f.values[:n]):
			changes = append(changes, headerChange{field{f.name, f.values[n:]}, true})
		default:
			changes = append(changes, headerChange{field: f})
		}
	}
	for removed := range outer {
		changes = append(changes, headerChange{field: field{name: removed}})
	}
	return slices.DeleteFunc(changes, func(c headerChange) bool {
		name := http.CanonicalHeaderKey(c.name)
		return slices.Contains(unreplayed, name) || slices.Contains(hopByHop, name) || strings.HasPrefix(c.name, http.TrailerPrefix)
	})
}
