package middleware

import (
	"net/http"
	"slices"
)

// A snapshot shares its values with the header. That is safe because
// http.Header's methods replace or append, and never overwrite.
type snapshot []field

type field struct {
	name   string
	values []string
}

func (s snapshot) take(h http.Header) snapshot {
	s = slices.Grow(s, len(h))
	for name, values := range h {
		s = append(s, field{name, values})
	}
	return s
}

func (s snapshot) get(name string) []string {
	for _, f := range s {
		if f.name == name {
			return f.values
		}
	}
	return nil
}

func (s snapshot) matches(h http.Header) bool {
	return len(s) == len(h) && !slices.ContainsFunc(s, func(f field) bool {
		values, ok := h[f.name]
		return !ok || !slices.Equal(values, f.values)
	})
}

func (s snapshot) restore(h http.Header) {
	clear(h)
	for _, f := range s {
		h[f.name] = f.values
	}
}
