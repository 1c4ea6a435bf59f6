package redislease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
)

var (
	_ core.InstanceSession    = (*session)(nil)
	_ core.PermitQueueSession = (*session)(nil)
	_ core.InspectSession     = (*session)(nil)
)

// instanceKind keeps a session's name, in the form of a record, under the session's ID.
const instanceKind = "instance:"

// A listSyntax reads the record of a lock or a semaphore: a header, and then tickets.
type listSyntax struct{ header, ticket *regexp.Regexp }

// lua/queue.lua and lua/permits.lua describe these.
var listSyntaxes = map[string]listSyntax{
	lockKind: {
		regexp.MustCompile(`^1\|[[:xdigit:]]*\|[\d,]*\|`),
		regexp.MustCompile(`^(?<session>[[:xdigit:]]+):[[:xdigit:]]+,(?<mode>[xs]),\d+,(?<expiry>\d{1,18}),(?<trace>[[:xdigit:]]*);$`),
	},
	permitsKind: {
		regexp.MustCompile(`^1\|[[:xdigit:]]*\|\d+(,\d+){4}\|`),
		regexp.MustCompile(`^(?<session>[[:xdigit:]]+):[[:xdigit:]]+,\d+,\d+,(?<held>\d{1,5}),(?<wanted>\d{1,5}),\d+,(?<expiry>\d{1,18});$`),
	},
}

func (s *session) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return s.list(ctx, lockKind, key)
}

func (s *session) PermitQueue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return s.list(ctx, permitsKind, key)
}

func (s *session) list(ctx context.Context, kind, key string) ([]core.QueuedTicket, error) {
	o := s.newOp(kind, key, verbList)
	if s.batcher.do(ctx, &o); o.err != nil || o.status == statusGone {
		return nil, o.err
	}
	queue, ok := listSyntaxes[kind].parse(o.text, o.number, s.id)
	if !ok {
		return nil, o.foreign()
	}
	return queue, nil
}

// parse returns the tickets of a record that outlast now, in milliseconds, as the session self sees them.
func (syntax listSyntax) parse(record string, now int64, self string) (queue []core.QueuedTicket, ok bool) {
	header := syntax.header.FindString(record)
	if header == "" {
		return nil, false
	}
	for text := range strings.SplitAfterSeq(record[len(header):], ";") {
		parts := syntax.ticket.FindStringSubmatch(text)
		if parts == nil {
			return queue, text == ""
		}
		field := func(name string) string {
			if i := syntax.ticket.SubexpIndex(name); i >= 0 {
				return parts[i]
			}
			return ""
		}
		t := core.QueuedTicket{Session: field("session"), Own: field("session") == self, Shared: field("mode") == "s", Trace: field("trace")}
		t.Held, _ = strconv.Atoi(field("held")) // each is all digits, or not there
		t.Wanted, _ = strconv.Atoi(field("wanted"))
		if expiry, _ := strconv.ParseInt(field("expiry"), 10, 64); expiry > now {
			queue = append(queue, t)
		}
	}
	return queue, true
}

func (o *op) foreign() error {
	return fmt.Errorf("redislease: Redis key %q holds a later release's record, or another program's data: %w", o.key, errors.ErrUnsupported)
}

func (s *session) Peek(ctx context.Context, key string) (core.PeekResult, error) {
	o := s.newOp(onceKind, key, verbPeek, "", "", "0", smallRecordText)
	if s.batcher.do(ctx, &o); o.err != nil || o.status == statusGone {
		return core.PeekResult{}, o.err
	}
	return core.PeekResult{
		Found: true, Data: []byte(o.text), Live: o.number == 1,
		Keep: time.Duration(max(o.millis-1, 0)) * time.Millisecond,
	}, nil
}

func (s *session) SwapIdle(ctx context.Context, req core.SwapRequest) (bool, error) {
	o := s.newOp(onceKind, req.Key, verbSwapIdle, string(req.Old), string(req.New), strconv.FormatInt(millis(req.Keep), 10), smallRecordText)
	s.batcher.do(ctx, &o)
	return o.err == nil && o.status == statusDone, o.err
}

// nameOp makes an op on a session's name, in the given bucket.
func (s *session) nameOp(bucket uint8, session string, v verb, args ...string) op {
	o := op{key: s.names.key(bucket, instanceKind, session), bucket: bucket}
	o.set(v, args...)
	return o
}

// nameBuckets returns, for each bucket, the one that has the names for its locks: the first
// on the same master. So a name is as available as the tickets that it goes with.
func (s *session) nameBuckets(ctx context.Context) (homes [buckets]uint8, err error) {
	if s.shards == nil {
		return homes, nil
	}
	if s.shards.masters[0].Load() == nil { // the map is not loaded yet, and a call loads it
		o := s.nameOp(0, s.id, verbPeek, "", "", "0", smallRecordText)
		s.batcher.do(ctx, &o)
	}
	first := make(map[*redis.Client]uint8)
	for bucket := range buckets {
		master := s.shards.masters[bucket].Load()
		if _, seen := first[master]; !seen {
			first[master] = uint8(bucket)
		}
		homes[bucket] = first[master]
	}
	return homes, ctx.Err()
}

// SetInstance removes a name by keeping it for a millisecond, the least that Redis times.
func (s *session) SetInstance(ctx context.Context, name string, keep time.Duration) error {
	homes, err := s.nameBuckets(ctx)
	if err != nil {
		return err
	}
	var ops []op
	for bucket, home := range homes {
		if int(home) == bucket { // as a live record, a new name is refused when memory is full
			ops = append(ops, s.nameOp(home, s.id, verbSwapLive, "", name, strconv.FormatInt(millis(keep), 10), smallRecordText))
		}
	}
	s.batcher.doAll(ctx, ops)
	for i := range ops {
		err = cmp.Or(err, ops[i].err)
	}
	return err
}

func (s *session) Instances(ctx context.Context, key string, sessions []string) ([]string, error) {
	homes, err := s.nameBuckets(ctx)
	if err != nil {
		return nil, err
	}
	ops, home := make([]op, len(sessions)), homes[bucketOf(key)]
	for i, id := range sessions {
		ops[i] = s.nameOp(home, id, verbPeek, "", "", "0", smallRecordText)
	}
	s.batcher.doAll(ctx, ops)
	names := make([]string, len(ops))
	for i := range ops {
		names[i], err = ops[i].text, cmp.Or(err, ops[i].err)
	}
	return names, err
}
