package core

import (
	"cmp"
	"slices"
	"strings"
)

// This file chooses the keys of a snapshot.

// A keyFilter finds keys by what an operator typed. The zero value passes every key.
type keyFilter struct {
	texts, lower []string
	show         func(key string) string
}

func (l *Locker) newKeyFilter(texts []string) keyFilter {
	f := keyFilter{texts: texts, show: l.telemetry.ShowKey}
	for _, text := range texts {
		f.lower = append(f.lower, strings.ToLower(text))
	}
	return f
}

// match looks for parts only in the key as it is shown, or a hidden key could be
// guessed letter by letter.
func (f keyFilter) match(key string) (passes, exact bool) {
	if len(f.texts) == 0 {
		return true, false
	}
	shown := f.show(key)
	if slices.Contains(f.texts, key) || slices.Contains(f.texts, shown) {
		return true, true
	}
	shown = strings.ToLower(shown)
	return slices.ContainsFunc(f.lower, func(part string) bool { return strings.Contains(shown, part) }), false
}

// A ranking finds the hottest keys among any number, in bounded space.
type ranking struct {
	size int
	keys []KeyState
	cut  bool // keys[size-1] is the coolest that can still get in
}

func hotter(a, b KeyState) int {
	return cmp.Or(trueFirst(a.Exact, b.Exact), cmp.Compare(b.Waiters, a.Waiters), trueFirst(a.Held > 0, b.Held > 0),
		cmp.Compare(b.Contended, a.Contended), cmp.Compare(a.Key, b.Key), trueFirst(!a.Semaphore, !b.Semaphore))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func (r *ranking) offer(k KeyState) {
	if r.cut && hotter(k, r.keys[r.size-1]) > 0 {
		return
	}
	if r.keys = append(r.keys, k); len(r.keys) == 2*r.size {
		r.top()
	}
}

func (r *ranking) top() []KeyState {
	slices.SortFunc(r.keys, hotter)
	if len(r.keys) >= r.size {
		r.keys, r.cut = r.keys[:r.size], true
	}
	return r.keys
}
