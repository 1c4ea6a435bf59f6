package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func tokenChecks() []check {
	return []check{
		{"tokens rise when the two alternate", alternate},
		{"under contention both are served, alone and with rising tokens", contend},
	}
}

// wantedTurns is how often a writer must follow one of the other process.
const wantedTurns = 20

func alternate(a, b *process, id string) error {
	var h history
	for range wantedTurns {
		for _, p := range []*process{a, b} {
			if err := section(&h, p, lockKey(id), exclusive); err != nil {
				return err
			}
		}
	}
	return nil
}

// contend runs two writers and a reader in each process. Two writers make for
// hand-offs, whose tokens come from no store.
func contend(a, b *process, id string) error {
	var h history
	deadline := time.Now().Add(testserver.Patience)
	work := func(p *process, shared bool) error {
		for {
			if err := section(&h, p, lockKey(id), shared); err != nil {
				return err
			}
			turns, violated := h.progress()
			switch {
			case turns >= wantedTurns || violated:
				return nil
			case time.Now().After(deadline):
				return fmt.Errorf("the key changed process only %d times in %v", turns, testserver.Patience)
			}
		}
	}
	modes := []bool{exclusive, exclusive, shared}
	done := make(chan error)
	for _, mode := range modes {
		go func() { done <- work(a, mode) }()
		go func() { done <- work(b, mode) }()
	}
	var err error
	for range 2 * len(modes) {
		err = errors.Join(err, <-done)
	}
	return err
}

// section has p hold the key for one round trip, and records that in h.
func section(h *history, p *process, key string, shared bool) error {
	grant, err := p.lock(LockRequest{Key: key, Shared: shared})
	if err != nil {
		return err
	}
	violation := h.enter(p, shared, grant.Token)
	_, err = call[bool](p, "Queued", key)
	h.leave(shared)
	return errors.Join(violation, err, p.unlock(grant))
}
