package main

import (
	"errors"
	"net/http"
	"strings"
)

func lockKeyChecks() []check {
	return []check{
		{"the default key of one request", sameKey("/products/ID", "/products/ID")},
		{"the default key ends at the last parameter", sameKey("/products/ID", "/products/ID/buy")},
		{"the default key folds integers", sameKey("/products/ID/reviews/007", "/products/ID/reviews/7")},
		{"the default key folds case and escapes", sameKey("/products/CAF%C3%89%2F%25ID", "/products/caf%c3%a9%2f%25ID")},
		{"a named key", sameKey("/stock?sku=A:%25ID", "/stock?sku=A:%25ID")},
	}
}

// sameKey checks that, while a handles a request for held, b refuses one for
// rival and serves one for another resource. "ID" in a target stands for the id.
func sameKey(held, rival string) func(a, b *process, id string) error {
	put := func(target, id string) request {
		return request{method: http.MethodPut, target: strings.ReplaceAll(target, "ID", id)}
	}
	return func(a, b *process, id string) error {
		return a.whilePaused(
			func() error { return a.wantStatus(put(held, id).with("Pause", "yes"), http.StatusCreated) },
			func() error {
				return errors.Join(
					b.wantStatus(put(rival, id), http.StatusConflict),
					b.wantStatus(put(rival, id+"-other"), http.StatusCreated))
			})
	}
}
