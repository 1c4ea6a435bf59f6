package middleware

import (
	"net/http"
	"slices"
	"strings"
)

// copyTrailers copies the fields of from that count even after the header has
// been written.
func copyTrailers(to, from http.Header) {
	declared := listedNames(to["Trailer"])
	for name, values := range from {
		if strings.HasPrefix(name, http.TrailerPrefix) || slices.Contains(declared, name) {
			to[name] = values
		}
	}
}

// listedNames returns the header names that a Trailer or Connection lists.
func listedNames(values []string) []string {
	var names []string
	for _, value := range values {
		for name := range strings.SplitSeq(value, ",") {
			names = append(names, http.CanonicalHeaderKey(strings.TrimSpace(name)))
		}
	}
	return names
}

// trailerChanges returns the trailers that the handler set, each under a name
// with [http.TrailerPrefix]. written is the header as it was sent.
func (w *recorder) trailerChanges(written snapshot) []headerChange {
	declared := listedNames(written.get("Trailer"))
	var changes []headerChange
	for name, values := range w.Header() {
		switch {
		case slices.Equal(values, w.before.get(name)):
			// Outer middleware sets it again for each retry.
		case strings.HasPrefix(name, http.TrailerPrefix):
			// HTTP/1 drops a trailer that comes as a surprise after a short body,
			// but not after a flush. A replay has no flush, so it sets that one early.
			late := written.get(name) == nil && !w.direct
			changes = append(changes, headerChange{field{name, values}, late})
		case slices.Contains(declared, name):
			changes = append(changes, headerChange{field{http.TrailerPrefix + name, values}, true})
		}
	}
	return changes
}

// late reports whether c is a trailer that is set after the body.
func (c headerChange) late() bool { return c.adds && strings.HasPrefix(c.name, http.TrailerPrefix) }

// setLateTrailers follows the body of a replay.
func setLateTrailers(h http.Header, changes []headerChange) {
	for _, c := range changes {
		if !c.late() {
			continue
		}
		if name := strings.TrimPrefix(c.name, http.TrailerPrefix); slices.Contains(listedNames(h["Trailer"]), name) {
			h[name] = c.values
		} else {
			h[c.name] = c.values
		}
	}
}
