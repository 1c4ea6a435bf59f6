package middleware

import (
	"errors"
	"net/http"
	"path"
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

// possibleKeys returns every default key that a hidden route could have, shortest
// first. Its last parameter is the mount's, or ends at one of the segments that
// the router left unmatched.
func (r Route) possibleKeys(requestPath string) []string {
	rest, whole, mount := r.Rest, foldPath("/"+r.Prefix+requestPath), r
	if r.NotFound {
		rest = requestPath
	} else if key := r.resourceKey(); key != "" && !strings.HasSuffix(r.Pattern, "/") {
		whole, mount.Params = key, r.Params[:len(r.Params)-1] // the last one is the rest
	}
	var keys []string
	if key := mount.resourceKey(); key != "" {
		keys = append(keys, key)
	}
	if rest = path.Clean("/" + rest); rest == "/" {
		return keys
	}
	matched := strings.Count(whole, "/") - strings.Count(rest, "/")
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
	sent := x.URL.Path // a rewrite may change the URL in place
	keys := x.route.possibleKeys(sent)
	if len(keys) == 0 {
		x.pass()
		return nil
	}
	x.scope.guessed = true
	status, err := m.serveLocked(x, keys)
	if err != nil || x.scope.replaced.Load() {
		return err
	}
	if x.route.NotFound && m.missed(x.adapter.Route(), x.route.Prefix+sent) {
		m.rewritten.Store(true)
		x.logError("tierlock: a request ran without its lock, so from now on requests without a route are refused", errRewritten)
	} else if status != 0 && !unserved(status) {
		x.warnOnce("tierlock: Lock cannot see the route that serves this request, so it locks every part of the path, and unrelated requests take turns; " +
			"put Lock on the inner router or its handlers, name the key with middleware.WithKey, or leave these requests out with middleware.WithSkip")
	}
	return nil
}

// missed reports whether a request for the path sent was rewritten to a route
// whose key it did not hold. A path that is merely odd must not count, or one
// client could have everybody's requests refused.
func (m *lock) missed(final Route, sent string) bool {
	key := final.resourceKey()
	if key == "" || strings.Contains(sent+"/", "/../") {
		return false
	}
	return m.sources != nil || !strings.HasPrefix(foldPath("/"+sent)+"/", strings.TrimSuffix(key, "/")+"/")
}

// replaceGuesses frees the keys that an outer Lock took for want of the route,
// apart from the one that it would have taken had it seen this route.
func (x *exchange) replaceGuesses() {
	if x.route.NotFound {
		return // this Lock knows no better
	}
	for s := range scopeFrom(x.original.Context()).all {
		if s.guessed && s.requestURI == x.RequestURI && !s.replaced.Swap(true) {
			s.releaseExcept(x.route.resourceKey())
		}
	}
}
