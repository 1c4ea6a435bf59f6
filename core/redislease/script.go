package redislease

import (
	"context"
	_ "embed" // for the Lua
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/head.lua
	headLua string
	//go:embed lua/plain.lua
	plainLua string
	//go:embed lua/store.lua
	storeLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/record.lua
	recordLua string
	//go:embed lua/main.lua
	mainLua string

	// Comment lines and indentation are not worth sending.
	source     = regexp.MustCompile(`(?m)^ *(--.*)?`).ReplaceAllString(headLua+plainLua+storeLua+queueLua+recordLua+mainLua, "")
	sourceHash = redis.NewScript(source).Hash()
)

// A verb names an operation of the script. lua/main.lua lists their arguments.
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
)

// A status is how an operation ended. lua/store.lua has the same list.
type status uint8

const (
	statusGone    status = iota // no such ticket or stamp
	statusDone                  // number is the stamp, if one was asked for
	statusGranted               // number is the epoch
	statusWaiting               // number is the latest epoch; millis, when to ask again
	statusDue                   // the ticket needs an epoch; number is its expiry
	statusBlocked               // by a holder, or by a record: text, which is live if number is 1, and lasts millis
	statusForeign               // the key holds something that this release cannot read
	statusFull                  // Redis is out of memory
)

// stored reports whether an acquire that ended so left its ticket in Redis.
func (s status) stored() bool { return s == statusGranted || s == statusWaiting || s == statusDue }

var errFull = errors.New("redislease: Redis is out of memory (OOM), and takes no new locks or records")

// An op is one operation on one key.
type op struct {
	key    string // in Redis
	args   [5]string
	nargs  uint8
	verb   verb
	bucket uint8
	resent bool // an earlier script may have run it

	answer
}

type answer struct {
	err            error
	number, millis int64
	text           string
	status         status
	// lost says that the ticket which the op was to release had already gone.
	lost bool
}

func (o *op) set(v verb, args ...string) {
	o.verb, o.nargs = v, uint8(copy(o.args[:], args))
}

func (o *op) size() int {
	n := len(o.key)
	for _, arg := range o.args[:o.nargs] {
		n += len(arg)
	}
	return n
}

// mayPromise reports whether o's caller may rely on a write that o makes.
func (o *op) mayPromise() bool {
	return o.verb != verbRelease && o.verb != verbStamp && o.verb != verbValidate
}

// promised reports whether o's answer says that such a write was made.
func (o *op) promised() bool {
	return o.err == nil && o.mayPromise() && (o.status == statusGranted || o.status == statusDone)
}

// A script is one run of the Lua, on ops that Redis lets it have together.
type script struct {
	counter string // empty while the ops' slot is moving
	ops     []*op
	down    *atomic.Bool // of its lane, or nil

	verbs  verbList
	cmd    retried
	epoch  int64   // the first that it drew
	report *answer // on the server: text is maxmemory-policy; number is 1 if PUBLISH is allowed
	err    error
}

// A verbList is the script's first argument. go-redis sends a command again
// after a lost reply and does not say so, but it encodes this each time.
type verbList struct {
	verbs []byte
	sent  atomic.Int32
}

func (v *verbList) MarshalBinary() ([]byte, error) {
	v.sent.Add(1)
	return v.verbs, nil
}

// String is for hooks that log commands.
func (v *verbList) String() string { return string(v.verbs) }

// A manner is how a script is sent.
type manner uint8

const (
	withSource manner = 1 << iota // instead of its hash
	withReport                    // on the server's settings
	withAsking                    // to a node that its slot is moving to
)

// A retried command says when go-redis may try it again. One that was never sent
// may not be: the client has just dialled five times for it. Nor may one whose
// server is known to be down.
type retried struct {
	*redis.Cmd
	script *script
}

func (c *retried) NoRetry() bool {
	s := c.script
	return s.verbs.sent.Load() == 0 || (s.down != nil && s.down.Load())
}

// command makes the script's next command.
func (s *script) command(ctx context.Context, lease *string, how manner) redis.Cmder {
	releases := 0
	for i, o := range s.ops { // lua/plain.lua needs them first
		if o.verb == verbRelease {
			s.ops[i], s.ops[releases] = s.ops[releases], o
			releases++
		}
	}
	keys, size := len(s.ops), 6
	s.verbs.verbs = make([]byte, len(s.ops))
	for i, o := range s.ops {
		s.verbs.verbs[i] = byte(o.verb)
		size += 1 + int(o.nargs)
	}
	if s.counter != "" {
		keys++
	}

	// Strings go in by pointer, which go-redis accepts, and which spares an
	// allocation for each.
	args := append(make([]any, 0, size), "evalsha", &sourceHash, keys)
	if how&withSource != 0 {
		args[0], args[1] = "eval", &source
	}
	if how&withReport != 0 {
		s.verbs.verbs = append(s.verbs.verbs, '?')
	}
	if s.counter != "" {
		args = append(args, &s.counter)
	}
	for _, o := range s.ops {
		args = append(args, &o.key)
	}
	args[3] = *args[3].(*string) // a cluster client routes by this one
	args = append(args, &s.verbs, lease)
	for _, o := range s.ops {
		for i := range o.nargs {
			args = append(args, &o.args[i])
		}
	}
	s.cmd = retried{redis.NewCmd(ctx, args...), s}
	s.cmd.SetFirstKeyPos(3)
	return &s.cmd
}

// refusedWith reports whether the script did not run, for one of these reasons.
func (s *script) refusedWith(prefixes ...string) bool {
	if s.err == nil {
		return false
	}
	for _, prefix := range prefixes {
		if redis.HasErrorPrefix(s.err, prefix) {
			return true
		}
	}
	return false
}

func (s *script) fail(err error) {
	s.err = err
	for _, o := range s.ops {
		o.answer = answer{err: err}
	}
}

// read hands out the reply to the script's command.
func (s *script) read(err error) {
	reply, long := s.cmd.Val().([]any)
	if !long && err == nil {
		s.readShort()
		return
	}
	if err == nil && len(reply) <= len(s.ops) {
		err = fmt.Errorf("redislease: %d answers to %d operations", max(len(reply)-1, 0), len(s.ops))
	}
	if s.err = nil; err != nil {
		s.fail(err)
		if s.refusedWith("NOSCRIPT", "MOVED ", "ASK ", "TRYAGAIN ") {
			s.verbs.sent.Add(-1) // that one did not run
		}
		return
	}

	s.epoch, _ = reply[0].(int64)
	resent := s.verbs.sent.Load() > 1
	for i, o := range s.ops {
		o.answer = readAnswer(reply[i+1], s.epoch)
		// The first run may be what removed the ticket.
		o.lost = o.lost && !resent && !o.resent
		o.checkAnswer()
	}
	if len(reply) > len(s.ops)+1 {
		s.report = new(readAnswer(reply[len(s.ops)+1], 0))
	}
}

// readShort reads the reply that lua/head.lua describes: every op succeeded.
func (s *script) readShort() {
	epoch, err := s.cmd.Int64()
	if err != nil {
		s.fail(err)
		return
	}
	s.epoch, s.err = epoch, nil
	for _, o := range s.ops {
		if o.answer = (answer{status: statusDone}); o.verb != verbRelease {
			o.status, o.number = statusGranted, epoch
			o.checkAnswer()
		}
	}
}

// checkAnswer gives an error to an answer that is of no use.
func (o *op) checkAnswer() {
	switch {
	case o.err != nil:
	case o.status == statusFull:
		o.err = errFull
	case o.status == statusForeign:
		o.err = fmt.Errorf("redislease: Redis key %q holds a later release's record, or another program's data: %w", o.key, errors.ErrUnsupported)
	case o.status == statusGranted && (o.number <= 0 || o.number >= 1<<53):
		o.err = fmt.Errorf("redislease: epoch %d for Redis key %q is out of range: %w", o.number, o.key, errors.ErrUnsupported)
	}
}

func readAnswer(reply any, epoch int64) answer {
	switch reply := reply.(type) {
	case int64:
		return answer{status: status(reply), number: epoch, lost: status(reply) == statusGone}
	case []any:
		if len(reply) < 4 {
			break
		}
		code, _ := reply[0].(int64)
		a := answer{status: status(code), lost: len(reply) > 4 && reply[4] == int64(statusGone)}
		a.number, _ = reply[1].(int64)
		a.millis, _ = reply[2].(int64)
		a.text, _ = reply[3].(string)
		return a
	}
	return answer{err: fmt.Errorf("redislease: unexpected answer %.80v", reply)}
}
