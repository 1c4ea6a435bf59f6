package stacktest

import (
	"net/http"

	"github.com/tierlock/tierlock/middleware"
)

// This file lists every way in which two answers may differ.

// incidental are the headers that may differ between any two answers.
var incidental = []string{
	"Date",           // The clock moves.
	"Content-Length", // A body may be framed either way. A wrong length shows in the body.
}

// diffFirst compares an answer with the answer without tierlock.
func diffFirst(c testCase, got, bare answer) string {
	if got.header[lateHeader] == nil {
		// net/http ignores a header that is set too late, and so does tierlock.
		// Some middleware that holds the response back lets it through.
		bare = bare.without(lateHeader)
	}
	ignored := incidental
	if c.fails {
		// Idempotent has Echo render an error at once, and so inside an outer gzip.
		ignored = append(ignored, "Content-Encoding")
	}
	return got.without(ignored...).diff(bare.without(ignored...))
}

// diffRetry compares the answer to a retry with the first answer.
func diffRetry(retry, first answer) string {
	ignored := append(incidental,
		"Idempotent-Replayed", // It marks the replay.
		"Set-Cookie",          // The manual leaves it out, since it belongs to one session.
		"Connection",          // The manual leaves out hop-by-hop headers.
		"Content-Encoding",    // An outer gzip decides afresh. A wrong label shows in the decoded body.
	)
	if retry.replayed() {
		first.interim = "" // A replay has no wait to fill with a 103.
	}
	return retry.without(ignored...).diff(first.without(ignored...))
}

// mayReplaceFirst reports whether got may stand in for the answer without tierlock.
func mayReplaceFirst(c testCase, got, bare answer) bool {
	switch {
	case got.refusal().Code == middleware.CodeBodyTooLarge:
		// Idempotent reads the body first, so it meets an outer limit before the handler can.
		return bare.status == http.StatusRequestEntityTooLarge
	case c.panicsMidway:
		// Half a response is still in the buffer. It is dropped, so that recovery can answer.
		return got.status == http.StatusInternalServerError
	}
	return false
}

// isLateAnswer reports whether status is the handler's own, in a stack whose
// time-out answered first. A 410 gives it as the original status.
func isLateAnswer(c testCase, status int) bool {
	return c.stack.traits.has(cutsOff) && c.lateStatus != 0 && status == c.lateStatus
}
