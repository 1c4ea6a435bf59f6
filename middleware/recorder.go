package middleware

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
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

	// keeps says that the buffer has the whole body so far, for Idempotent to
	// store. It then fills after a flush too.
	keeps       bool
	flushedAt   int    // the size of the body at the first flush
	watched     bool   // the handler has asked to hear when the client leaves
	untilHijack *scope // has its holds released when the connection is hijacked

	// withhold is set while nothing may reach the client. What would have to is
	// refused instead, which spoils the response, and withhold is told.
	withhold func(error)
	spoiled  bool

	before  snapshot // when the handler started
	written snapshot // when it wrote the header
	room    [8]field // for both, as a rule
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
		if w.withhold == nil {
			w.client.WriteHeader(status) // such as 103: the final status is still to come
		}
		return
	}
	w.status = status
	if w.direct {
		w.client.WriteHeader(status)
	} else {
		w.written = w.before[len(w.before):].take(w.Header())
	}
}

func (w *recorder) Write(p []byte) (int, error) { return record(w, p) }

func (w *recorder) WriteString(s string) (int, error) { return record(w, s) }

// record adds p to the buffer while that is wanted and has room, and sends it if
// nothing is held back any more.
func record[T string | []byte](w *recorder, p T) (int, error) {
	w.WriteHeader(http.StatusOK)
	if !w.direct || w.keeps {
		if len(p) > 0 && (w.status == http.StatusNoContent || w.status == http.StatusNotModified) {
			return 0, http.ErrBodyNotAllowed
		}
		if size := int64(len(w.buffer.data) + len(p)); size <= w.limit && w.buffer.reserve(size, w.limit) {
			w.buffer.data = append(w.buffer.data, p...)
		} else if err := w.stopKeeping(); err != nil {
			return 0, err
		}
	}
	if !w.direct {
		return len(p), nil
	}
	n, err := w.client.Write([]byte(p))
	w.keeps = w.keeps && err == nil // the handler may now cut its answer short
	return n, err
}

// stopKeeping sends what is held, and frees the buffer.
func (w *recorder) stopKeeping() error {
	err := w.send()
	w.keeps, w.buffer.data = false, nil
	w.buffer.refund()
	return err
}

// send writes what is held to the client, and lets the rest go straight there.
// If the handler wrote nothing, neither does send: outer middleware still can.
func (w *recorder) send() error {
	if w.direct {
		return nil
	}
	if w.withhold != nil {
		return w.spoil()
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
	if w.flushedAt, w.keeps = len(w.buffer.data), w.keeps && err == nil; !w.keeps {
		w.buffer.data = nil
		w.buffer.refund()
	}
	return err
}

// SendBuffered is send for an adapter whose framework cannot answer a panic once
// the response has begun.
func (w *recorder) SendBuffered() {
	if w.withhold != nil && w.status != 0 { // the work will be rolled back
		w.withhold = nil
		w.reset()
		w.WriteHeader(http.StatusInternalServerError)
	}
	_ = w.send()
}

// discard drops a response that a panic left unfinished, with its headers, so
// that the framework's recovery can write its own.
func (w *recorder) discard() {
	if !w.direct && w.status != 0 {
		w.before.restore(w.Header())
	}
	w.direct, w.keeps = true, false
	w.buffer.refund()
}

func (w *recorder) spoil() error {
	w.spoiled = true
	w.withhold(errNotKept)
	return errNotKept
}

// reset drops a response that was withheld, so that another can be written.
func (w *recorder) reset() {
	w.before.restore(w.Header())
	w.status, w.keeps, w.buffer.data = 0, false, w.buffer.data[:0]
}

func writeResponse(w http.ResponseWriter, status int, body []byte) error {
	w.WriteHeader(status)
	if len(body) == 0 {
		return nil // an empty Write would make gzip middleware start a body
	}
	_, err := w.Write(body)
	return err
}

func (w *recorder) Flush() { _ = w.FlushError() }

func (w *recorder) FlushError() error {
	w.WriteHeader(http.StatusOK)
	if err := w.send(); err != nil {
		return err
	}
	err := http.NewResponseController(w.client).Flush()
	w.keeps = w.keeps && (err == nil || errors.Is(err, http.ErrNotSupported))
	return err
}

func (w *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.status != 0 || w.withhold != nil {
		if err := w.send(); err != nil {
			return nil, nil, err
		}
	}
	// If this fails, as on HTTP/2, the handler's next answer is held as usual.
	conn, rw, err := http.NewResponseController(w.client).Hijack()
	if err == nil {
		_ = w.stopKeeping() // nothing is left to send
		if w.untilHijack != nil {
			w.untilHijack.releaseExcept("")
		}
	}
	return conn, rw, err
}

// CloseNotify is for Gin, whose Stream panics without it.
func (w *recorder) CloseNotify() <-chan bool {
	w.watched = true
	if notifier, ok := findWriter[interface{ CloseNotify() <-chan bool }](w); ok {
		return notifier.CloseNotify()
	}
	return nil // which never delivers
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
