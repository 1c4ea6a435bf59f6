// Package rwqueue is the bookkeeping of a first-come, first-served read/write lock:
// who holds it, and who waits. It blocks nobody and allocates nothing.
package rwqueue

import "iter"

// A Mode is a way of holding a key.
type Mode uint8

// The modes, and how many there are.
const (
	Exclusive Mode = iota
	Shared
	Modes
)

// Compatible reports whether holders in these modes may have a key together.
func Compatible(a, b Mode) bool { return a == Shared && b == Shared }

// A Node is one place in a [Queue]. It is embedded in the value that it stands for.
type Node[T any] struct {
	value      *T
	prev, next *Node[T]
	mode       Mode
}

// A Queue has waiters, in order of arrival, and holders. The zero value is empty.
type Queue[T any] struct {
	waiters, holders list[T]
	waiting          [Modes]int
}

// Enqueue makes value the last waiter.
func (q *Queue[T]) Enqueue(n *Node[T], value *T, mode Mode) {
	n.value, n.mode = value, mode
	q.waiters.push(n)
	q.waiting[mode]++
}

// Dequeue removes a waiter.
func (q *Queue[T]) Dequeue(n *Node[T]) {
	q.waiters.remove(n)
	q.waiting[n.mode]--
}

// Grant makes a holder of a node that has just been dequeued.
func (q *Queue[T]) Grant(n *Node[T]) { q.holders.push(n) }

// Release removes a holder.
func (q *Queue[T]) Release(n *Node[T]) { q.holders.remove(n) }

// Admits reports whether the present holders leave room for one in this mode.
func (q *Queue[T]) Admits(mode Mode) bool {
	return q.holders.front == nil || Compatible(q.holders.front.mode, mode)
}

// Blocks reports whether a newcomer in this mode would have to wait for a release.
func (q *Queue[T]) Blocks(mode Mode) bool {
	return !q.Admits(mode) || q.holders.len > 0 && q.waiting[Exclusive] > 0
}

// Front returns the first waiter, or nil.
func (q *Queue[T]) Front() *T { return q.waiters.front.get() }

// OldestHolder returns the first holder, or nil.
func (q *Queue[T]) OldestHolder() *T { return q.holders.front.get() }

// NumWaiters counts the waiters.
func (q *Queue[T]) NumWaiters() int { return q.waiters.len }

// NumWaitersIn counts the waiters in one mode.
func (q *Queue[T]) NumWaitersIn(mode Mode) int { return q.waiting[mode] }

// NumHolders counts the holders.
func (q *Queue[T]) NumHolders() int { return q.holders.len }

// Waiters yields the waiters in order. The loop may remove the one that it is at.
func (q *Queue[T]) Waiters() iter.Seq[*T] { return q.waiters.all }

// WaitersBackward yields the waiters from the last to the first.
func (q *Queue[T]) WaitersBackward() iter.Seq[*T] { return q.waiters.backward }

// Holders yields the holders, oldest first.
func (q *Queue[T]) Holders() iter.Seq[*T] { return q.holders.all }

func (n *Node[T]) get() *T {
	if n == nil {
		return nil
	}
	return n.value
}

type list[T any] struct {
	front, back *Node[T]
	len         int
}

func (l *list[T]) push(n *Node[T]) {
	if n.prev = l.back; n.prev == nil {
		l.front = n
	} else {
		n.prev.next = n
	}
	l.back = n
	l.len++
}

func (l *list[T]) remove(n *Node[T]) {
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next = nil, nil
	l.len--
}

func (l *list[T]) all(yield func(*T) bool) {
	for n := l.front; n != nil; {
		next := n.next
		if !yield(n.value) {
			return
		}
		n = next
	}
}

func (l *list[T]) backward(yield func(*T) bool) {
	for n := l.back; n != nil && yield(n.value); {
		n = n.prev
	}
}
