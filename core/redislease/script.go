package redislease

import (
	"context"
	_ "embed" // for the Lua
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/store.lua
	storeLua string
	//go:embed lua/watch.lua
	watchLua string
	//go:embed lua/queue.lua
	queueLua string
	//go:embed lua/record.lua
	recordLua string
	//go:embed lua/permits.lua
	permitsLua string
	//go:embed lua/main.lua
	mainLua string

	// Comment lines and indentation are not worth sending.
	template = regexp.MustCompile(`(?m)^ *(--.*)?`).ReplaceAllString(storeLua+watchLua+queueLua+recordLua+permitsLua+mainLua, "")
)

// A program is the Lua as one session sends it.
type program struct {
	source, hash string
	lease        string // in milliseconds
}

// newProgram writes the channels' prefix into the source, where it costs a call nothing.
func newProgram(n names, lease time.Duration) *program {
	var escaped strings.Builder
	for _, c := range []byte(n.channel("")) {
		fmt.Fprintf(&escaped, `\%03d`, c)
	}
	source := strings.Replace(template, "WAKE_PREFIX", escaped.String(), 1)
	// The script rounds the time down, so it gets a millisecond more.
	return &program{source, redis.NewScript(source).Hash(), strconv.FormatInt(millis(lease)+1, 10)}
}

// A script is one run of the Lua, on ops whose keys Redis lets it have together.
// A script with no ops draws an epoch.
type script struct {
	counter string // the key of the epoch counter; empty while the ops' slot is moving
	ops     []*op

	verbs string
	cmd   noRetryCmd

	// readReply sets these, and the answer of each op.
	err    error
	epoch  int64   // the one that was drawn, if there are no ops
	report *answer // on the server: text is maxmemory-policy; number is 1 if PUBLISH is allowed
}

// A noRetryCmd is a command that go-redis does not send again after a failure.
// It would not say that it had, and a release that runs twice finds its ticket
// gone, which looks like a lost lease. [sender.run] sends it again instead.
type noRetryCmd struct{ *redis.Cmd }

func (noRetryCmd) NoRetry() bool { return true }

// sendFlags say how a script is sent.
type sendFlags uint8

const (
	withSource sendFlags = 1 << iota // in place of its hash
	withReport                       // on the server's settings
	withAsking                       // to a node that its slot is moving to
)

// command makes the script's next command. lua/main.lua has the layout.
func (s *script) command(ctx context.Context, p *program, flags sendFlags) redis.Cmder {
	verbs := make([]byte, 0, 32)
	keys, size := len(s.ops), 6
	for _, o := range s.ops {
		verbs = append(verbs, byte(o.verb))
		size += 1 + int(o.nargs)
	}
	if flags&withReport != 0 {
		verbs = append(verbs, '?')
	}
	s.verbs = string(verbs)
	if s.counter != "" {
		keys++
	}

	// go-redis accepts a pointer to a string, which spares an allocation for each.
	args := append(make([]any, 0, size), "evalsha", &p.hash, keys)
	if flags&withSource != 0 {
		args[0], args[1] = "eval", &p.source
	}
	if s.counter != "" {
		args = append(args, &s.counter)
	}
	for _, o := range s.ops {
		args = append(args, &o.key)
	}
	args[3] = *args[3].(*string) // a cluster client routes by the first key, which must be a string
	args = append(args, &s.verbs, &p.lease)
	for _, o := range s.ops {
		for i := range o.nargs {
			args = append(args, &o.args[i])
		}
	}
	s.cmd = noRetryCmd{redis.NewCmd(ctx, args...)}
	s.cmd.SetFirstKeyPos(3)
	return s.cmd
}

// readReply gives each op its answer from the reply to the script's command.
func (s *script) readReply() {
	reply, err := s.replyStrings()
	if err != nil {
		s.fail(err)
		return
	}
	s.err = nil
	if len(s.ops) == 0 {
		s.epoch, reply = parseAnswer(reply[0]).number, reply[1:]
	}
	for _, o := range s.ops {
		n := o.replyLen()
		o.readReply(reply[:n])
		reply = reply[n:]
	}
	if len(reply) > 0 {
		s.report = new(parseAnswer(reply[0]))
	}
}

// replyStrings returns the reply, if it is long enough for every op.
func (s *script) replyStrings() ([]string, error) {
	value, err := s.cmd.Result()
	if err != nil {
		return nil, err
	}
	var reply []string
	if only, ok := value.(string); ok {
		reply = []string{only}
	} else if reply, err = s.cmd.StringSlice(); err != nil {
		return nil, err
	}
	want := 0
	for _, o := range s.ops {
		want += o.replyLen()
	}
	if len(reply) < max(want, 1) {
		return nil, fmt.Errorf("redislease: %d answers to %d operations", len(reply), len(s.ops))
	}
	return reply, nil
}

// fail gives err to the script and to each of its ops.
func (s *script) fail(err error) {
	s.err = err
	why := refusalOf(err)
	mayHaveRun := why != refusedSlots && !s.refusedWith("NOSCRIPT", "NOPERM", "MOVED ", "ASK ", "TRYAGAIN ")
	for _, o := range s.ops {
		o.answer = answer{err: o.explain(err, why)}
		o.mayHaveRun = o.mayHaveRun || mayHaveRun
	}
}

// split returns a script for each of s's ops.
func (s *script) split() []*script {
	scripts := make([]*script, len(s.ops))
	for i := range s.ops {
		scripts[i] = &script{counter: s.counter, ops: s.ops[i : i+1]}
	}
	return scripts
}

// refusedWith reports whether Redis answered with an error that has one of these prefixes.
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
