package stacktest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/middleware"
)

// An answer is everything that a client learns from one request.
type answer struct {
	interim         string // It has a line for each response such as 103.
	status          int    // It is 0 if no response came.
	header, trailer http.Header
	body            string
	failure         string
}

func (a answer) String() string {
	return strings.TrimSpace(fmt.Sprintf("%d %.90q %s", a.status, a.body, a.failure))
}

func (a answer) replayed() bool { return a.header.Get("Idempotent-Replayed") == "true" }

// refusal returns tierlock's refusal, or a zero one if a is any other answer.
func (a answer) refusal() middleware.Refusal {
	var r middleware.Refusal
	// An outer middleware may have added to the body, so only its start counts.
	if a.header.Get("Content-Type") != "application/problem+json" ||
		json.NewDecoder(strings.NewReader(a.body)).Decode(&r) != nil || r.Status != a.status {
		return middleware.Refusal{}
	}
	return r
}

// without returns a copy of a that lacks the named headers.
func (a answer) without(names ...string) answer {
	a.header = maps.Clone(a.header)
	for _, name := range names {
		delete(a.header, name)
	}
	return a
}

// diff describes how a differs from want. It returns "" if they are equal.
func (a answer) diff(want answer) string {
	if a.status != want.status || a.body != want.body || a.failure != want.failure {
		return fmt.Sprintf("got %v, want %v", a, want)
	}
	found := slices.Concat(diffFields("header", a.header, want.header), diffFields("trailer", a.trailer, want.trailer))
	if a.interim != want.interim {
		found = append(found, fmt.Sprintf("interim responses are %q, want %q", a.interim, want.interim))
	}
	return strings.Join(found, "; ")
}

func diffFields(kind string, got, want http.Header) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(got)), maps.Keys(want))
	slices.Sort(names)
	var found []string
	for _, name := range slices.Compact(names) {
		if !slices.Equal(got[name], want[name]) {
			found = append(found, fmt.Sprintf("%s %s is %q, want %q", kind, name, got[name], want[name]))
		}
	}
	return found
}
