// Package stacktest tests tierlock among the routers, proxies and stock
// middleware that people use. It has only tests, and is a module of its own so
// that their dependencies don't reach users.
//
// A stack is a router with some middleware and a place for tierlock. Every
// stack is run with every kind of handler, and must have three properties:
//
//   - TestFirstAnswer: the answer with tierlock equals the answer without it.
//   - TestRetry: a retry gets the first answer, or another outcome that the
//     manual names, and the handler does not run twice.
//   - TestHeldKey: a held key keeps the handler out, or the request gets a
//     logged 500.
//
// The differences that are allowed are all in allowed_test.go. To add a
// middleware or a layout, add an entry to the framework's file. To add a
// handler for every framework, add an entry to handlers_test.go.
//
// Subtests are named framework/stack/handler, so this runs one case:
//
//	go test -run 'TestRetry/gin/gzip_outside/trailer$'
package stacktest
