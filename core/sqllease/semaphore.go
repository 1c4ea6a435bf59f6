package sqllease

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A semaphore has a row in the table of locks, and is swept like a lock. The row's
// namespace is empty, which no lock's is. Its queue column lists the tickets in the
// order of their turns:
//
//	0123456789abcdef-000000000000002a 00000000000000000007 00000000000000000002 00003 00010 1798248705250000;
//	session          ticket ID        version              turn                 held  wanted deadline
//
// As in a lock's queue, entries have a fixed width, so that a statement can change one
// whatever else is there, and an expired one counts until it has been cut out.
const permitEntryLen = 105

var permitEntrySyntax = regexp.MustCompile(`^[0-9a-f]{16}-[0-9a-f]{16} \d{20} (\d{20}) (\d{5}) (\d{5}) (\d{16});$`)

// semaphoreName is the name of a semaphore's row. It is a digest, because a namespace
// and a key together may not fit the column.
func semaphoreName(namespace, key string) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(namespace), namespace, key))
	return hex.AppendEncode([]byte("permits:"), sum[:])
}

// permitHead is an entry up to its deadline, which the database supplies.
func permitHead(ticket string, req core.PermitRequest) string {
	return fmt.Sprintf("%s %020d %020d %05d %05d ", ticket, req.Version, req.Turn, req.Held, req.Wanted)
}

// A semaphore is a row at one moment. One without a row has no entries.
type semaphore struct {
	entries []permitEntry
	trace   string // of the latest holder that gave one
	movedAt int64  // when a ticket last changed or left
	now     int64  // when the statement that read the row began
}

type permitEntry struct {
	permitState
	text     string
	deadline int64
}

// A permitState is what a request stores, but for its version.
type permitState struct {
	turn         uint64
	held, wanted int
}

func parsePermitEntries(text string) ([]permitEntry, error) {
	var entries []permitEntry
	for rest := text; rest != ""; rest = rest[permitEntryLen:] {
		e := permitEntry{text: rest[:min(len(rest), permitEntryLen)]}
		fields := permitEntrySyntax.FindStringSubmatch(e.text)
		if fields == nil {
			return nil, fmt.Errorf("entry %q is malformed", e.text)
		}
		e.turn, _ = strconv.ParseUint(fields[1], 10, 64) // each is all digits
		e.held, _ = strconv.Atoi(fields[2])
		e.wanted, _ = strconv.Atoi(fields[3])
		e.deadline, _ = strconv.ParseInt(fields[4], 10, 64)
		entries = append(entries, e)
	}
	return entries, nil
}

// find returns the place of a ticket, or -1.
func (sem *semaphore) find(ticket string) int {
	return slices.IndexFunc(sem.entries, func(e permitEntry) bool { return strings.HasPrefix(e.text, ticket) })
}

// expired returns the text of the first run of expired entries.
func (sem *semaphore) expired() string {
	var run string
	for _, e := range sem.entries {
		if e.deadline <= sem.now {
			run += e.text
		} else if run != "" {
			break
		}
	}
	return run
}

// turnsToWait is about how many rounds of holders come before a ticket's, and at least one.
func turnsToWait(ahead, limit int) int { return max(ahead/max(limit, 1), 1) }

// count describes the ticket at place i, which req has stored.
func (sem *semaphore) count(i int, req core.PermitRequest) core.PermitResult {
	var result core.PermitResult
	soonest := sem.entries[i].deadline
	for j, e := range sem.entries {
		if j < i {
			result.Ahead += e.wanted
		}
		if j != i {
			result.Ahead, soonest = result.Ahead+e.held, min(soonest, e.deadline)
		}
	}
	if sem.trace != req.Trace {
		result.Trace = sem.trace
	}
	// Waiters poll at the pace of a lock's: see [queue.acquireResult].
	turns := turnsToWait(result.Ahead, req.Limit)
	pause := max(micros((sem.now-sem.movedAt)/8), minPause) * time.Duration(turns)
	result.AskWithin = max(min(pause, micros(soonest-sem.now)), minPause)
	return result
}
