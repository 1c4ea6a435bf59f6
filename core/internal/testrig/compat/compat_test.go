package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
)

// A check has process a act first, and process b find what it left. The id is
// new each time, for the check to put in its keys.
type check struct {
	name string
	run  func(a, b *process, id string) error
}

// errIncompatible marks a wrong answer, as opposed to a call that failed.
var errIncompatible = errors.New("incompatible")

func incompatible[Got, Want any](what string, got Got, want Want) error {
	return fmt.Errorf("%w: %s: got %+v, want %+v", errIncompatible, what, got, want)
}

// namespace has characters that stores escape.
const namespace = "shop: {é}/%"

func TestTheReleaseAndThisCommitRunSideBySide(t *testing.T) {
	releaseProgram, currentProgram := buildRelease(t), buildCurrent(t)
	checks := slices.Concat(exclusionChecks(), tokenChecks(), onceChecks(), replayChecks(), lockKeyChecks())
	eachStore(t, func(t *testing.T, s store) {
		release, current := start(t, releaseProgram, s, namespace), start(t, currentProgram, s, namespace)
		for _, c := range checks {
			t.Run(c.name, func(t *testing.T) {
				if err := c.run(release, current, rand.Text()); err != nil {
					t.Errorf("with the release first: %v", err)
				}
				if err := c.run(current, release, rand.Text()); err != nil {
					t.Errorf("with this commit first: %v", err)
				}
			})
		}
		t.Run("operations", func(t *testing.T) { testOperations(t, s, release) })
		if s.driver != "redis" {
			t.Run("transactions", func(t *testing.T) { testTransactions(t, s, release) })
		}
	})
}

// A process in another namespace behaves as a version that stores its data under
// other names. The token checks share a judge, which TestHistory tests.
func TestChecksFailBetweenProcessesThatShareNothing(t *testing.T) {
	s, program := startRedis(t), buildCurrent(t)
	a, b := start(t, program, s, namespace), start(t, program, s, "other")
	for _, c := range slices.Concat(exclusionChecks(), onceChecks(), replayChecks(), lockKeyChecks()) {
		if err := c.run(a, b, rand.Text()); !errors.Is(err, errIncompatible) {
			t.Errorf("%s: got %v, want it to find an incompatibility", c.name, err)
		}
	}
}

func eachStore(t *testing.T, test func(*testing.T, store)) {
	t.Run("Redis", func(t *testing.T) { test(t, startRedis(t)) })
	for name, startServer := range testsql.Servers() {
		t.Run(name, func(t *testing.T) {
			server := startServer(t)
			test(t, store{server.Driver, server.DSN()})
		})
	}
}

func startRedis(t *testing.T) store {
	return store{"redis", testredis.Start(t, testredis.Config{}).Addr}
}
