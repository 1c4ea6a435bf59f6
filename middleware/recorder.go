package middleware

import (
	"bufio"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A recorder holds a response back until send, unless it outgrows the buffer,
// is flushed or is hijacked. It has no Unwrap and no ReadFrom, because either
// would let bytes pass the buffer.
//
// The handler uses the client's own header map, so that it sees what outer
// middleware set. Two snapshots tell the handler's headers from the others.
type recorder struct {
	client http.ResponseWriter
	buffer buffer
	limit  int64
	status int  // 0 until the handler has written the final header
	direct bool // nothing is held back any more

	before  snapshot // when the handler started
	written snapshot // when it wrote the header
	room    [8]field // for both, as a rule
}

// A snapshot shares its values with the header. That is safe because
// http.Header's methods replace or append, and never overwrite.
type snapshot []field

type field struct {
	name   string
	values []string
}

func (s snapshot) take(h http.Header) snapshot {
	s = slices.Grow(s, len(h))
	for name, values := range h {
		s = append(s, field{name, values})
	}
	return s
}

func (s snapshot) matches(h http.Header) bool {
	return len(s) == len(h) && !slices.ContainsFunc(s, func(f field) bool {
		values, ok := h[f.name]
		return !ok || !slices.Equal(values, f.values)
	})
}

func (s snapshot) restore(h http.Header) {
	clear(h)
	for _, f := range s {
		h[f.name] = f.values
	}
}

func (w *recorder) start() { w.before = snapshot(w.room[:0]).take(w.Header()) }

func (w *recorder) Header() http.Header { return w.client.Header() }

func (w *recorder) WriteHeader(status int) {
	switch {
	case w.status != 0:
		return
	case status < 100 || status > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %v", status)) // as net/http does
	case status < http.StatusOK && status != http.StatusSwitchingProtocols:
		w.client.WriteHeader(status) // such as 103: the final status is still to come
		return
	}
	w.status = status
	if w.direct {
		w.client.WriteHeader(status)
	} else {
		w.written = w.before[len(w.before):].take(w.Header())
	}
}

func (w *recorder) Write(p []byte) (int, error) {
	if held, err := w.hold(len(p)); err != nil {
		return 0, err
	} else if !held {
		return w.client.Write(p)
	}
	w.buffer.data = append(w.buffer.data, p...)
	return len(p), nil
}

func (w *recorder) WriteString(s string) (int, error) {
	if held, err := w.hold(len(s)); err != nil {
		return 0, err
	} else if !held {
		return w.client.Write([]byte(s))
	}
	w.buffer.data = append(w.buffer.data, s...)
	return len(s), nil
}

// hold makes room for n more bytes, or else sends what is held.
func (w *recorder) hold(n int) (bool, error) {
	w.WriteHeader(http.StatusOK)
	if w.direct {
		return false, nil
	}
	if n > 0 && (w.status == http.StatusNoContent || w.status == http.StatusNotModified) {
		return false, http.ErrBodyNotAllowed
	}
	if size := int64(len(w.buffer.data) + n); size <= w.limit && w.buffer.reserve(size, w.limit) {
		return true, nil
	}
	return false, w.send()
}

// send writes what is held to the client, and lets the rest go straight there.
// If the handler wrote nothing, neither does send: outer middleware still can.
func (w *recorder) send() error {
	if w.direct {
		return nil
	}
	w.direct = true
	if w.status == 0 {
		return nil
	}
	// What was set after the header was written counts only as a trailer.
	if h := w.Header(); !w.written.matches(h) {
		late := maps.Clone(h)
		w.written.restore(h)
		defer copyTrailers(h, late)
	}
	err := writeResponse(w.client, w.status, w.buffer.data)
	w.buffer.data = nil
	w.buffer.refund()
	return err
}

// discard drops a response that a panic left unfinished, with its headers, so
// that the framework's recovery can write its own.
func (w *recorder) discard() {
	if !w.direct && w.status != 0 {
		w.before.restore(w.Header())
	}
	w.direct = true
	w.buffer.refund()
}

func writeResponse(w http.ResponseWriter, status int, body []byte) error {
	w.WriteHeader(status)
	if len(body) == 0 {
		return nil // an empty Write would make gzip middleware start a body
	}
	_, err := w.Write(body)
	return err
}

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

func (w *recorder) Flush() { _ = w.FlushError() }

func (w *recorder) FlushError() error {
	w.WriteHeader(http.StatusOK)
	if err := w.send(); err != nil {
		return err
	}
	return http.NewResponseController(w.client).Flush()
}

func (w *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.status != 0 {
		if err := w.send(); err != nil {
			return nil, nil, err
		}
	}
	// If this fails, as on HTTP/2, the handler's next answer is held as usual.
	conn, rw, err := http.NewResponseController(w.client).Hijack()
	w.direct = w.direct || err == nil
	return conn, rw, err
}

func (w *recorder) SetReadDeadline(t time.Time) error {
	return http.NewResponseController(w.client).SetReadDeadline(t)
}

func (w *recorder) SetWriteDeadline(t time.Time) error {
	return http.NewResponseController(w.client).SetWriteDeadline(t)
}

func (w *recorder) EnableFullDuplex() error {
	return http.NewResponseController(w.client).EnableFullDuplex()
}
