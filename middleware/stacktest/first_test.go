package stacktest

import (
	"errors"
	"fmt"
	"testing"
)

func TestFirstAnswer(t *testing.T) { eachCase(t, checkFirstAnswer) }

// checkFirstAnswer compares the answer under each protection with the answer under none.
func checkFirstAnswer(s *site, c testCase, protections []protection) error {
	s.install(c, nil)
	bare := s.send()
	bareRuns := s.runs.Load()
	if bare.failure == hung || bareRuns != 1 && !c.overLimit() {
		return fmt.Errorf("the case is broken without tierlock: %d runs, and the answer %v", bareRuns, bare)
	}

	var errs []error
	for _, p := range protections {
		s.install(c, p)
		got := s.send()
		if mayReplaceFirst(c, got, bare) {
			continue
		}
		if diff := diffFirst(c, got, bare); diff != "" {
			errs = append(errs, fmt.Errorf("%v: %s", p, diff))
		} else if runs := s.runs.Load(); runs != bareRuns {
			errs = append(errs, fmt.Errorf("%v: the handler ran %d times, want %d", p, runs, bareRuns))
		}
	}
	return errors.Join(errs...)
}
