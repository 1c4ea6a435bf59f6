package middleware

import (
	"net/http"
	"time"
)

// A pause keeps a wait from using up the server's WriteTimeout, and the
// ReadTimeout of an upload that is still arriving. Otherwise a handler could do
// its work and then be unable to say so.
type pause struct {
	x           *exchange
	read, write time.Duration
	start       time.Time
}

// briefWait is too short to be worth replacing a deadline that outer
// middleware may have set.
const briefWait = 5 * time.Millisecond

func (x *exchange) pauseTimeouts() pause {
	server, ok := x.original.Context().Value(http.ServerContextKey).(*http.Server)
	if !ok {
		return pause{}
	}
	p := pause{x: x, write: server.WriteTimeout}
	if x.body.err == nil {
		p.read = server.ReadTimeout
	}
	if p.read <= 0 && p.write <= 0 {
		return pause{}
	}
	// An HTTP/1 deadline can be moved after it has passed. An HTTP/2 one resets
	// the stream, so it is lifted first.
	if x.ProtoMajor < 2 {
		p.start = time.Now()
	} else {
		p.setDeadlines(func(time.Duration) time.Time { return time.Time{} })
	}
	return p
}

// resume starts the timeouts afresh.
func (p pause) resume() {
	if p.x != nil && time.Since(p.start) > briefWait {
		p.setDeadlines(time.Now().Add)
	}
}

// setDeadlines ignores errors: a writer that hides its deadlines keeps them.
func (p pause) setDeadlines(after func(time.Duration) time.Time) {
	if p.read > 0 {
		_ = p.x.response.SetReadDeadline(after(p.read))
	}
	if p.write > 0 {
		_ = p.x.response.SetWriteDeadline(after(p.write))
	}
}
