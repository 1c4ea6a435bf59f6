package faultsuite

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A moment is a reading of the monitor's clock. No two are equal, and zero
// means never.
type moment = time.Duration

// A history is all that the monitor saw in one round.
type history struct {
	lease    time.Duration
	highest  map[string]int64 // each key's tokens before the round
	holds    []*hold          // in order of entry
	attempts []attempt        // in order of running
	answers  []answer
	losses   []period // when the store may have forgotten something
	troubles []*troubleRecord
	stalls   []period // when some process could not run
}

type period struct{ from, to moment }

// A hold is one grant of one key. LockAll makes several at once.
type hold struct {
	key     string
	process int
	mode    Mode
	token   int64

	asked   moment // at or before the call
	entered moment // after the grant
	left    moment // before the unlock
	// trusted is the latest moment at which tierlock still claimed the key:
	// afterwards it had still signalled no loss, or the unlock reported none.
	trusted moment
}

func (h *hold) exclusive() bool { return h.mode == Exclusive || h.mode == LockAll }

// conflicts reports whether two holds may not overlap or, if they are permits, share a limit.
func (h *hold) conflicts(other *hold) bool {
	return h.key == other.key && (h.exclusive() || other.exclusive() || h.mode == Permit)
}

func (h *hold) String() string {
	return fmt.Sprintf("{process %d, %s, token %d, asked %v, entered %v, trusted to %v, left %v}",
		h.process, h.mode, h.token, h.asked, h.entered, h.trusted, h.left)
}

// An attempt is one run of a Once function. Its result is the moment it ran.
type attempt struct {
	key        string
	process    int
	asked, ran moment
	retryable  bool // it did nothing, and said so
}

// An answer is the result that a Once call returned.
type answer struct {
	key    string
	result string
}

// A violation is a broken promise.
type violation struct {
	rule   rule
	detail string
}

type rule string

const (
	overlap        rule = "overlap"
	localOverlap   rule = "overlap within a process"
	overLimit      rule = "over the limit"
	localOverLimit rule = "over the limit within a process"
	tokenOrder     rule = "token did not rise"
	staleWrite     rule = "stale write accepted"
	secondRun      rule = "second execution"
	inventedResult rule = "result of no execution"
	wronglyRefused rule = "untouched key refused"
	leaseLost      rule = "untouched key's lease lost"
	untested       rule = "trouble not put to the test"
)

func lines(violations []violation) string {
	var b strings.Builder
	for _, v := range violations {
		fmt.Fprintf(&b, "%s: %s\n", v.rule, v.detail)
	}
	return b.String()
}

// counts holds a count for each name.
type counts map[string]int

func (t counts) sum() (n int) {
	for _, count := range t {
		n += count
	}
	return n
}

func (t counts) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%s: %d", name, t[name]))
	}
	return strings.Join(parts, ", ")
}
