package middleware_test

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"testing"

	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// Gin's and Echo's own writers take 103 for the final status.
func TestEarlyHintsAndTrailersGetThrough(t *testing.T) {
	l := rig.NewLocker(t)
	for _, protocol := range rig.Protocols {
		srv := rig.Serve(t, muxRoutes(layers{lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "X-Sum")
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, "made")
			w.Header().Set("X-Sum", "7")
			w.Header().Set("X-Late", "too late")
		}}), protocol)
		hint := 0
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
			hint = status
			return nil
		}})
		res := srv.Send(srv.Request(ctx, buy, nil)).Want(201, "made")
		rig.Want(t, "hint", hint, 103)
		rig.Want(t, "trailer", res.Trailer.Get("X-Sum"), "7")
		rig.Want(t, "late header", res.Header.Get("X-Late"), "")
	}
}
