package sqllease

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A key has one row, whose queue column lists its tickets, oldest first:
//
//	0123456789abcdef-000000000000002a x 1798248695000000 1798248705250000;
//	session          ticket ID     mode epoch            deadline
//
// The mode is x for exclusive or s for shared. Times are microseconds since 1970
// on the database's clock. Entries have a fixed width, so that a statement can
// append, prolong or cut out one whatever else the queue holds. The database
// orders those statements by its row lock. A client that read the queue and
// swapped in a new one would lose every race to clients nearer the database.
//
// A ticket is granted when no entry that conflicts with it stands ahead, expired
// or not. So an expired entry is cut out before it is passed, by a statement
// that matches it exactly, and a renewal racing with that either saves the entry
// or finds it gone.
//
// Tickets are granted in order, so an epoch is drawn when its ticket joins: the
// clock, or one more than the row's last exclusive epoch if that is greater.
const (
	format = "1" // of the rows of both tables

	entryLen   = 70
	modeAt     = 34
	epochAt    = 36
	deadlineAt = 53
	digits     = 16

	exclusiveMark = " x "
	sharedMark    = " s "
	entryEnd      = ";"
)

// A queue is a key's row at one moment. A key without a row has an empty one.
type queue struct {
	entries []entry
	epoch   int64  // of the latest exclusive ticket, or 0
	trace   string // of the latest holder that gave one
	movedAt int64  // when the first entry was last released, or removed as expired
	now     int64  // when the statement that read the row began
}

type entry struct {
	text            string
	shared          bool
	epoch, deadline int64
}

func ticketName(session string, id uint64) string { return fmt.Sprintf("%s-%016x", session, id) }

func parseEntries(text string) ([]entry, error) {
	var entries []entry
	for rest := text; rest != ""; rest = rest[entryLen:] {
		if len(rest) < entryLen {
			return nil, fmt.Errorf("entry %q is cut short", rest)
		}
		e := entry{text: rest[:entryLen]}
		mark := e.text[modeAt-1 : epochAt]
		var badEpoch, badDeadline error
		e.shared = mark == sharedMark
		e.epoch, badEpoch = strconv.ParseInt(e.text[epochAt:epochAt+digits], 10, 64)
		e.deadline, badDeadline = strconv.ParseInt(e.text[deadlineAt:deadlineAt+digits], 10, 64)
		if errors.Join(badEpoch, badDeadline) != nil || !e.shared && mark != exclusiveMark || !strings.HasSuffix(e.text, entryEnd) {
			return nil, fmt.Errorf("entry %q is malformed", e.text)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// find returns the place of a ticket, or -1.
func (q *queue) find(ticket string) int {
	return slices.IndexFunc(q.entries, func(e entry) bool { return strings.HasPrefix(e.text, ticket) })
}

// expired returns the text of the first run of expired entries.
func (q *queue) expired() string {
	var run string
	for _, e := range q.entries {
		if e.deadline <= q.now {
			run += e.text
		} else if run != "" {
			break
		}
	}
	return run
}

// grantsAhead counts the grants that must end before a ticket at place i has its
// own. Neighbouring shared tickets count as one grant.
func (q *queue) grantsAhead(i int, shared bool) int {
	turns := 0
	for _, e := range slices.Backward(q.entries[:i]) {
		if !e.shared || !shared {
			turns++
		}
		shared = e.shared
	}
	return turns
}

// acquireResult describes the ticket at place i.
func (q *queue) acquireResult(i int, ownTrace string) core.AcquireResult {
	var result core.AcquireResult
	if q.trace != ownTrace {
		result.Trace = q.trace
	}
	turns := q.grantsAhead(i, q.entries[i].shared)
	if turns == 0 {
		result.Granted, result.Epoch = true, q.entries[i].epoch
		return result
	}

	// A released key is idle until the next waiter polls. Polling at an eighth of
	// the current grant's age keeps the idle time a small share of any grant, and
	// the number of reads logarithmic in its length. Waiters further back poll
	// less often, so a long queue adds little load.
	head := q.entries[0]
	age := q.now - max(q.movedAt, head.epoch)
	pause := max(micros(age/8), minPause) * time.Duration(turns)
	result.Ahead = i
	result.AskWithin = max(min(pause, micros(head.deadline-q.now)), minPause)
	return result
}

const minPause = 500 * time.Microsecond

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// ceilMicros rounds up, so that nothing stored lasts less than was asked.
func ceilMicros(d time.Duration) int64 {
	n := d.Microseconds()
	if micros(n) < d {
		n++
	}
	return n
}
