// Package systest has only tests: those of claims about separate processes on a
// real Redis. Each process is the test binary, started again as a service.
//
// Its benchmarks time what happens on a bad day, for docs/guarantees.md:
//
//	go test ./core/internal/testrig/systest -run '^$' -bench . -benchtime 1x
package systest
