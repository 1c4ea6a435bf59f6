// Package middleware holds tierlock's HTTP policy: which key a request locks,
// what an Idempotency-Key means, what is buffered and how a request is refused.
// Applications take its options and pass them to Lock, Limit and Idempotent in
// package ginlock, echolock, echolock/v5 or httplock, which behave alike.
//
// A request goes through these steps: read the body, claim the idempotency key,
// lock, run the handler into a buffer, unlock, save, write to the client. So a
// slow client holds no lock, unless its upload or the response outgrows the
// buffer, or the handler flushes or hijacks.
//
// What is promised is what [core.Locker] promises. A lock ends when the handler
// returns, so work that the handler leaves to another goroutine is not covered.
// A handler whose lease is lost is told through its context, but cannot be
// stopped: only a fencing token protects a resource from it.
//
// [Policy], [Adapter] and [Route] matter only to those who adapt another
// framework. Package adaptertest tests such an adapter.
package middleware
