// Package core gives a service that runs as many processes one holder at a time
// for each key ([Locker.Lock]), or at most N ([Locker.Acquire]), and one execution
// for each key ([Locker.Once]).
//
// Callers queue for a key inside their process, and only the process queues in
// the store, for a lease. While callers wait, each holder hands the lease to the
// next with no round trip, until it is another process's turn.
//
// # What is promised
//
// Inside a process, exclusion depends on no clock and no cache: a waiter gets the
// key only after [Guard.Unlock], even if the lease was lost long before.
//
// Across processes, exclusion lasts as long as the lease. If the lease cannot be
// renewed, [Guard.Context] ends with the cause [ErrLost] before the store can
// grant the key to anyone else.
//
// Callers are served in order of arrival, and so are processes. A call returns
// when its context ends, and one that fails holds nothing.
//
// # What is not
//
// A process that is frozen for longer than its lease, or a store that forgets
// what it acknowledged, can leave two holders at work. No lock with a lease can
// prevent that. A resource that must be safe even then has to check
// [Guard.Token], and refuse a write whose token is below one that it has seen.
package core
