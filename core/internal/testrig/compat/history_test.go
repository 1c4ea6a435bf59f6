package main

import (
	"errors"
	"fmt"
	"sync"
	"testing"
)

// A history judges the sections of one key. Each is entered after its grant and
// left before its unlock, so an overlap here is an overlap of the grants.
type history struct {
	mu               sync.Mutex
	readers, writers int
	lastToken        int64
	lastWriter       *process
	turns            int // how often a writer followed one of another process
	violated         bool
}

func (h *history) enter(p *process, shared bool, token int64) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.writers > 0 || !shared && h.readers > 0:
		err = incompatible("holders at a grant", fmt.Sprintf("%d writers and %d readers", h.writers, h.readers), "none that conflicts")
	case !shared && token <= h.lastToken:
		err = incompatible("a writer's token", token, fmt.Sprint("more than ", h.lastToken))
	}
	h.violated = h.violated || err != nil
	if shared {
		h.readers++
		return err
	}
	if h.lastWriter != nil && h.lastWriter != p {
		h.turns++
	}
	h.writers++
	h.lastToken, h.lastWriter = token, p
	return err
}

func (h *history) leave(shared bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if shared {
		h.readers--
	} else {
		h.writers--
	}
}

func (h *history) progress() (turns int, violated bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.turns, h.violated
}

func TestHistory(t *testing.T) {
	const firstToken = 5
	for name, c := range map[string]struct {
		first, second, overlap bool
		secondToken            int64
		want                   error
	}{
		"a rising token":           {exclusive, exclusive, false, 6, nil},
		"two readers at once":      {shared, shared, true, 0, nil},
		"an equal token":           {exclusive, exclusive, false, 5, errIncompatible},
		"a falling token":          {exclusive, exclusive, false, 4, errIncompatible},
		"two writers at once":      {exclusive, exclusive, true, 6, errIncompatible},
		"a reader beside a writer": {exclusive, shared, true, 0, errIncompatible},
		"a writer beside a reader": {shared, exclusive, true, 6, errIncompatible},
	} {
		var h history
		if err := h.enter(new(process), c.first, firstToken); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if !c.overlap {
			h.leave(c.first)
		}
		if err := h.enter(new(process), c.second, c.secondToken); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
