package middleware

import (
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/core"
)

// This file has what Lock does when it cannot see the route that will serve a
// request: behind a mounted handler, a proxy or a handler for unknown paths.

// maxGuessDepth bounds the keys that one request for a long path can take.
const maxGuessDepth = 16

var errRewritten = errors.New("later middleware rewrites the path, so Lock cannot tell the route; put Lock after that middleware")

// unserved reports whether status says that a request without a route found no
// handler either: it is the router's own answer, or a redirect to a tidier path.
func unserved(status int) bool {
	return status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusMovedPermanently
}

// possibleKeys returns every default key that a hidden route could have. Its last
// parameter ends at one of the segments that the router left unmatched.
func (r Route) possibleKeys(requestPath string) []string {
	rest, whole := r.Rest, r.resourceKey()
	if r.NotFound {
		rest = requestPath
	}
	if whole == "" {
		whole = foldPath("/" + r.Prefix + requestPath)
	}
	if rest = path.Clean("/" + rest); rest == "/" {
		return nil
	}
	matched := strings.Count(whole, "/") - strings.Count(rest, "/")
	var keys []string
	for end, depth := 1, 0; end < min(len(whole), core.MaxKeyLen+1) && len(keys) < maxGuessDepth; end++ {
		if whole[end] == '/' {
			if depth++; depth > matched {
				keys = append(keys, whole[:end])
			}
		}
	}
	if len(whole) <= core.MaxKeyLen {
		keys = append(keys, whole)
	}
	return keys
}

// serveHidden takes every key that the request could need. That is safe, but makes
// unrelated requests take turns, so it is logged.
func (m *lock) serveHidden(x *exchange) error {
	if x.route.NotFound && (x.route.MayRewrite || m.rewritten.Load()) {
		return misconfigured(errRewritten)
	}
	keys := x.route.possibleKeys(x.URL.Path)
	if len(keys) == 0 {
		x.pass()
		return nil
	}
	x.scope.guessed = true
	status, err := m.serveLocked(x, keys)
	if err != nil || x.scope.replaced.Load() {
		return err
	}
	if x.route.NotFound && m.missed(x.adapter.Route(), keys) {
		m.rewritten.Store(true)
		x.logError("tierlock: a request ran without its lock, so from now on requests without a route are refused", errRewritten)
	} else if status != 0 && !unserved(status) {
		x.warnOnce("tierlock: Lock cannot see the route that serves this request, so it locks every part of the path, and unrelated requests take turns; " +
			"put Lock on the inner router or its handlers, name the key with middleware.WithKey, or leave these requests out with middleware.WithSkip")
	}
	return nil
}

// missed reports whether the route that a request came to in the end needs a key
// that it did not hold.
func (m *lock) missed(final Route, held []string) bool {
	key := final.resourceKey()
	return key != "" && (m.sources != nil || !slices.Contains(held, key))
}

// replaceGuesses frees the keys that an outer Lock took for want of the route.
// The caller is a Lock that knows better.
func (x *exchange) replaceGuesses() {
	for s := range scopeFrom(x.original.Context()).all {
		if s.guessed && s.requestURI == x.RequestURI && !s.replaced.Swap(true) {
			_ = s.hold.release() // a loss ends the context, which fails the caller's own acquire
		}
	}
}
