package stacktest

import (
	"cmp"
	"errors"
	"fmt"
	"testing"

	"github.com/tierlock/tierlock/middleware"
)

// An outcome is what a retry gets. Joined with |, they are what it may get.
type outcome uint

const (
	replay  outcome = 1 << iota // It gets the first answer.
	gone                        // It gets 410 response_not_stored.
	unknown                     // It gets 500 outcome_unknown.
	rerun                       // The key was freed, so the handler runs again.
)

func TestRetry(t *testing.T) { eachCase(t, checkRetries) }

func checkRetries(s *site, c testCase, protections []protection) error {
	var errs []error
	for _, p := range protections {
		if !p.replays() {
			continue
		}
		s.install(c, p)
		if err := checkRetry(s, c); err != nil {
			errs = append(errs, fmt.Errorf("%v: %w", p, err))
		}
	}
	return errors.Join(errs...)
}

// checkRetry sends the installed request twice.
func checkRetry(s *site, c testCase) error {
	first := s.send()
	firstRuns := s.runs.Load()
	retry := s.send()
	reruns := s.runs.Load() - firstRuns

	may := cmp.Or(c.retry, replay)
	if traits := c.stack.traits; traits.has(hidesAnswers) || traits.has(hidesErrors) && (c.fails || c.overLimit()) {
		may |= gone
	}
	diff := diffRetry(retry, first)
	switch refusal := retry.refusal(); {
	case firstRuns > 1 || firstRuns == 0 && !c.overLimit():
		return fmt.Errorf("the first request ran the handler %d times, and got %v", firstRuns, first)
	case reruns > 0 && may&rerun == 0:
		return fmt.Errorf("the handler ran again, and the retry got %v", retry)
	case reruns > 0, firstRuns == 0 && diff == "":
		// The key was freed, or the request was turned away both times.
	case refusal.Code == middleware.CodeResponseNotStored && may&gone != 0:
		return checkOriginalStatus(c, refusal.OriginalStatus, first)
	case refusal.Code == middleware.CodeOutcomeUnknown && may&unknown != 0:
		return nil
	case !retry.replayed():
		return fmt.Errorf("the retry got %v after %v", retry, first)
	case may&replay == 0:
		return fmt.Errorf("the key was not freed: the retry got a replay of %v", retry)
	}
	if diff != "" {
		return fmt.Errorf("the retry is not the first answer: %s", diff)
	}
	return nil
}

// checkOriginalStatus checks the status that a 410 gives for the first answer, if it gives one.
func checkOriginalStatus(c testCase, status int, first answer) error {
	if status == 0 || status == first.status || first.status == 0 || isLateAnswer(c, status) {
		return nil
	}
	return fmt.Errorf("the 410 says that the status was %d, and it was %d", status, first.status)
}
