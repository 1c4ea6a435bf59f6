// Package queue is the first-come, first-served queue of tickets for one key.
package queue

import (
	"slices"
	"time"
)

// A Ticket is one place in a [Queue].
type Ticket[ID comparable] struct {
	ID      ID
	Shared  bool
	Expires time.Duration // on the clock of the queue's owner
	Epoch   int64         // zero until the ticket is granted
}

// A Queue lists tickets in order of arrival. The zero value is empty.
type Queue[ID comparable] []Ticket[ID]

// Find returns the ticket, or nil. The pointer is good until the queue changes.
func (q Queue[ID]) Find(id ID) *Ticket[ID] {
	for i := range q {
		if q[i].ID == id {
			return &q[i]
		}
	}
	return nil
}

// Remove takes a ticket out, and reports whether it was there.
func (q *Queue[ID]) Remove(id ID) bool {
	before := len(*q)
	*q = slices.DeleteFunc(*q, func(t Ticket[ID]) bool { return t.ID == id })
	return len(*q) < before
}

// Expire takes out the tickets whose time is up.
func (q *Queue[ID]) Expire(now time.Duration) {
	*q = slices.DeleteFunc(*q, func(t Ticket[ID]) bool { return t.Expires <= now })
}

// Front returns the tickets that may hold the key: the first, if it is
// exclusive, or else every shared one ahead of the first exclusive one.
func (q Queue[ID]) Front() Queue[ID] {
	for i := range q {
		if !q[i].Shared {
			return q[:max(i, 1)]
		}
	}
	return q
}
