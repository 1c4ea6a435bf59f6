package ginlock

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// A handlerWriter gives tierlock's buffer the habits of Gin's writer: the last
// status wins until the first byte, and a status of -1 is no status.
type handlerWriter struct {
	gin.ResponseWriter                     // the one that was replaced
	buffer             http.ResponseWriter // nil once the handler has returned
	status, size       int
	chosen             bool // the handler has set a status
	forced             bool // it has called WriteHeaderNow
}

// detach makes w a plain view of the writer that it replaced.
func (w *handlerWriter) detach() {
	if !w.Written() && w.chosen {
		w.ResponseWriter.WriteHeader(w.status)
	}
	w.buffer = nil
}

// Unwrap leads an http.ResponseController to the buffer, never past it.
func (w *handlerWriter) Unwrap() http.ResponseWriter {
	if w.buffer == nil {
		return w.ResponseWriter
	}
	return w.buffer
}

func (w *handlerWriter) Status() int {
	if w.buffer == nil {
		return w.ResponseWriter.Status()
	}
	return w.status
}

func (w *handlerWriter) Size() int {
	if w.buffer == nil {
		return w.ResponseWriter.Size()
	}
	return w.size
}

func (w *handlerWriter) Written() bool { return w.Size() >= 0 }

func (w *handlerWriter) WriteHeader(status int) {
	if w.buffer == nil {
		w.ResponseWriter.WriteHeader(status)
	} else if status > 0 && !w.Written() {
		w.status, w.chosen = status, true
	}
}

func (w *handlerWriter) WriteHeaderNow() {
	if w.buffer == nil {
		w.ResponseWriter.WriteHeaderNow()
	} else {
		w.forced = true
		w.begin()
	}
}

// begin gives the status to the buffer. Gin's own writer needs no such call.
func (w *handlerWriter) begin() {
	if w.buffer != nil && !w.Written() {
		w.size = 0
		w.buffer.WriteHeader(w.status)
	}
}

func (w *handlerWriter) Write(p []byte) (int, error) {
	w.begin()
	n, err := w.Unwrap().Write(p)
	w.size += n
	return n, err
}

func (w *handlerWriter) WriteString(s string) (int, error) {
	w.begin()
	n, err := io.WriteString(w.Unwrap(), s)
	w.size += n
	return n, err
}

func (w *handlerWriter) Flush() {
	w.begin()
	_ = http.NewResponseController(w.Unwrap()).Flush()
}

func (w *handlerWriter) CloseNotify() <-chan bool {
	if notifier, ok := w.buffer.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return w.ResponseWriter.CloseNotify()
}

func (w *handlerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.Unwrap()).Hijack()
	if err == nil {
		w.size = max(w.size, 0)
	}
	return conn, rw, err
}

// A clientWriter gives Gin's writer the habits of net/http's, where a status
// counts even if no body follows. It cannot commit the status at once, because
// gzip middleware decides on its headers at the first Write.
type clientWriter struct {
	gin.ResponseWriter
	pending bool // a status has been set, and nothing has sent it
}

func (w *clientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *clientWriter) WriteHeader(status int) {
	w.pending = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *clientWriter) Write(p []byte) (int, error) {
	w.pending = false
	return w.ResponseWriter.Write(p)
}

func (w *clientWriter) Flush() {
	w.pending = false
	w.ResponseWriter.Flush()
}

func (w *clientWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.pending {
		w.pending = false
		w.WriteHeaderNow()
	}
	return w.ResponseWriter.Hijack()
}
