package redislease

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tierlock/tierlock/core"
)

// A verb says what an operation does. lua/main.lua lists the arguments of each.
type verb byte

const (
	verbQueue       verb = 'x'
	verbQueueShared verb = 's'
	verbTry         verb = 'X'
	verbTryShared   verb = 'S'
	verbRelease     verb = 'r'
	verbRenew       verb = 'n'
	verbConfirm     verb = 'c'
	verbYield       verb = 'y'
	verbStamp       verb = 't'
	verbValidate    verb = 'v'
	verbSwap        verb = 'w'
	verbSwapLive    verb = 'W'
	verbSwapIdle    verb = 'f'
	verbPeek        verb = 'g'
	verbList        verb = 'q'
	verbPermits     verb = 'p'
)

// onRecord reports whether v has a swap's arguments, and its answer.
func (v verb) onRecord() bool {
	return v == verbSwap || v == verbSwapLive || v == verbSwapIdle || v == verbPeek
}

// An op is one operation of the script, on one key.
type op struct {
	key    string // in Redis
	args   [5]string
	nargs  uint8
	verb   verb
	bucket uint8
	// ticket is the one that the op may put in the store, if any.
	ticket core.Ticket

	// The sender sets the rest.
	answer
	// expected is the size of the record that a swap will be answered with, if it is known to be large.
	expected int
	// mayHaveRun says that an earlier script which carried the op failed,
	// perhaps after running it.
	mayHaveRun bool
}

func (o *op) set(v verb, args ...string) {
	o.verb, o.nargs = v, uint8(copy(o.args[:], args))
}

// size is about how many bytes o and its answer take, as far as is known.
func (o *op) size() int {
	n := len(o.key) + o.expected
	for _, arg := range o.args[:o.nargs] {
		n += len(arg)
	}
	return n
}

// A status is how an operation ended, in the script's own word.
type status string

const (
	statusGone    status = "gone"    // no such ticket or stamp
	statusDone    status = "done"    // number is the stamp, if one was asked for
	statusGranted status = "granted" // number is the epoch; text, the trace of the last holder
	statusWaiting status = "waiting" // number is the latest epoch; millis, when to ask again; text, the holder's trace, a space, and how many tickets are ahead
	statusDue     status = "due"     // the ticket's turn has come, and it needs an epoch; number is its expiry
	statusBlocked status = "blocked" // by a holder, whose trace is text; or by a record: see [op.readReply]
	statusCounted status = "counted" // number is the permits ahead; millis, when to ask again; text, the latest holder's trace
	statusForeign status = "foreign" // the key holds something that this release cannot read
	statusFull    status = "full"    // Redis is out of memory

	// After these the op has not run, and is queued again.
	statusLarge  status = "large"  // a record of number bytes blocks the swap, which is more than it expects
	statusUnread status = "unread" // the script had read or answered enough already
	statusMoved  status = "moved"  // the key is on another node; this is the sender's word
)

func (a *answer) unfinished() bool {
	return a.err == nil && (a.status == statusLarge || a.status == statusUnread || a.status == statusMoved)
}

// stored reports whether an op that ended so left its ticket in Redis.
func (s status) stored() bool {
	return s == statusGranted || s == statusWaiting || s == statusDue || s == statusCounted
}

var errFull = fmt.Errorf("redislease: Redis is out of memory (OOM), and takes no new locks or records: %w", core.ErrDeclined)

// An answer is the outcome of an op.
type answer struct {
	err            error
	status         status
	number, millis int64
	text           string
	// lost says that the ticket which the op was to release had already gone.
	lost bool
}

// parseAnswer reads "status number millis text", which may end after any part.
func parseAnswer(s string) answer {
	var (
		a       answer
		numbers [2]int64
	)
	word, rest, _ := strings.Cut(s, " ")
	for i := 0; i < len(numbers) && rest != "" && a.err == nil; i++ {
		var digits string
		digits, rest, _ = strings.Cut(rest, " ")
		numbers[i], a.err = strconv.ParseInt(digits, 10, 64)
	}
	if a.err != nil {
		return answer{err: fmt.Errorf("redislease: unexpected answer %.80q: %w", s, errors.ErrUnsupported)}
	}
	a.status, a.number, a.millis, a.text = status(word), numbers[0], numbers[1], rest
	return a
}

// replyLen is how many strings of the script's reply belong to o.
func (o *op) replyLen() int {
	if o.verb == verbYield || o.verb == verbList || o.verb.onRecord() {
		return 2
	}
	return 1
}

// readReply sets o's answer from its part of the script's reply.
func (o *op) readReply(reply []string) {
	o.answer = parseAnswer(reply[0])
	// If the op has run before, that run may be what removed the ticket.
	lost := o.status == statusGone && !o.mayHaveRun
	switch o.verb {
	case verbRelease:
		o.lost = lost
	case verbYield: // the release's answer, and then the acquire's
		o.answer = parseAnswer(reply[1])
		o.lost = lost
	case verbList: // number is the time
		o.text = reply[1]
	case verbSwap, verbSwapLive, verbSwapIdle, verbPeek:
		// The record that blocked the swap is live if number is 1, and lasts millis.
		o.text = reply[1]
	}

	switch o.status {
	case statusGone, statusDone, statusWaiting, statusDue, statusBlocked, statusCounted:
	case statusGranted:
		if o.number <= 0 || o.number >= 1<<53 {
			o.err = fmt.Errorf("redislease: epoch %d for Redis key %q is out of range: %w", o.number, o.key, errors.ErrUnsupported)
		}
	case statusUnread:
	case statusLarge:
		if o.renewsClaim() || o.verb == verbSwapIdle { // which need to know only that it failed
			o.answer = answer{status: statusBlocked}
		} else {
			o.expected = int(o.number)
			o.args[3] = strconv.Itoa(o.expected)
		}
	case statusFull:
		o.err = errFull
	case statusForeign:
		o.err = o.foreign()
	default:
		if o.err == nil {
			o.err = fmt.Errorf("redislease: unexpected answer %.80q", o.status)
		}
	}
}
