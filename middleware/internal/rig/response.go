package rig

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware"
)

// A Response is whole, and its body decompressed.
type Response struct {
	t               *testing.T
	Request, Proto  string
	Status          int
	Header, Trailer http.Header
	Body            string
}

// Want checks the status and the body.
func (r Response) Want(status int, body string) Response {
	r.t.Helper()
	if r.Status != status || r.Body != body {
		r.t.Errorf("%.100s: got %d %.300q, want %d %.300q", r.Request, r.Status, r.Body, status, body)
	}
	return r
}

// WantReplayed checks the mark of a replay.
func (r Response) WantReplayed(replayed bool) Response {
	r.t.Helper()
	Want(r.t, r.Request+" is marked as a replay", r.Header.Get("Idempotent-Replayed") == "true", replayed)
	return r
}

// WantRefusal checks the form of a refusal, and that its detail mentions each text.
func (r Response) WantRefusal(status int, code string, mentions ...string) middleware.Refusal {
	r.t.Helper()
	var problem struct {
		Type, Title string
		middleware.Refusal
	}
	if err := json.Unmarshal([]byte(r.Body), &problem); err != nil || r.Status != status || problem.Code != code {
		r.t.Errorf("%.100s: got %d %.300q, want %d %s", r.Request, r.Status, r.Body, status, code)
		return problem.Refusal
	}
	Want(r.t, "Content-Type", r.Header.Get("Content-Type"), "application/problem+json")
	Want(r.t, "status in the body", problem.Status, status)
	Want(r.t, "title", problem.Title, http.StatusText(status))
	retry := r.Header.Get("Retry-After")
	Want(r.t, "has Retry-After", retry != "" && retry != "0", slices.Contains([]int{409, 429, 503}, status))
	for _, text := range mentions {
		if !strings.Contains(problem.Detail, text) {
			r.t.Errorf("%.100s: %q does not mention %q", r.Request, problem.Detail, text)
		}
	}
	return problem.Refusal
}

// WantLike compares all but the headers that are named, or that belong to one sending.
func (r Response) WantLike(other Response, except ...string) Response {
	r.t.Helper()
	show := func(h http.Header) string {
		h = maps.Clone(h)
		for _, name := range append(except, "Date", "Content-Length", "X-Request-Id", "Idempotent-Replayed") {
			delete(h, name)
		}
		return fmt.Sprintf("%q", h)
	}
	Want(r.t, "headers of "+r.Request, show(r.Header), show(other.Header))
	return r.Want(other.Status, other.Body)
}
