package main

import (
	"crypto/rand"
	"net/http"
	"strconv"
	"strings"

	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// maxResponse is the largest response that Idempotent stores.
const maxResponse = 4096

// routes serves /orders behind Idempotent, and the other paths behind a Lock
// that does not wait.
func (s *Service) routes() *http.ServeMux {
	handler := http.HandlerFunc(s.respond)
	idempotent := httplock.Idempotent(s.locker, middleware.Header("User"), middleware.WithMaxResponse(maxResponse))
	defaultKey := httplock.Lock(s.locker, middleware.WithWait(0))
	namedKey := httplock.Lock(s.locker, middleware.WithWait(0), middleware.WithKey("stock", middleware.Query("sku")))

	mux := http.NewServeMux()
	mux.Handle("/orders/", idempotent(handler))
	mux.Handle("/products/{id}", defaultKey(handler))
	mux.Handle("/products/{id}/buy", defaultKey(handler))
	mux.Handle("/products/{id}/reviews/{review}", defaultKey(handler))
	mux.Handle("/stock", namedKey(handler))
	return mux
}

// respond gives a different response each time it runs, so an equal one is a
// replay. Request headers steer it, since they are no part of the fingerprint.
func (s *Service) respond(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Pause") != "" {
		s.pause()
	}
	status, err := strconv.Atoi(r.Header.Get("Status"))
	if err != nil {
		status = http.StatusCreated
	}
	run := rand.Text()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Location", "/orders/"+run)
	w.Header()["Link"] = []string{"</first>", "</second>"}
	w.WriteHeader(status)
	body := "\x00\xff" + run
	if r.Header.Get("Oversize") != "" {
		body += strings.Repeat(".", maxResponse)
	}
	_, _ = w.Write([]byte(body)) // the test notices a short body
}
