package sale

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A Load is a count of Redis commands.
type Load struct {
	// Lock, Books and Idempotency are what the shops sent for each. A script is one command.
	Lock, Books, Idempotency int
	// Run is what Redis ran for all its clients, including the commands inside scripts.
	Run int
}

func (l Load) since(before Load) Load {
	return Load{
		Lock: l.Lock - before.Lock, Books: l.Books - before.Books, Idempotency: l.Idempotency - before.Idempotency,
		Run: l.Run - before.Run - 1, // the first count was a command too
	}
}

// load returns the counts so far.
func (s *Sale) load(ctx context.Context) (all Load, err error) {
	for _, shop := range s.Shops {
		l, err := getJSON[Load](ctx, s.client, shop.URL+"/debug/load")
		if err != nil {
			return all, fmt.Errorf("asking the %s shop for its load: %w", shop.Framework, err)
		}
		all.Lock, all.Books, all.Idempotency = all.Lock+l.Lock, all.Books+l.Books, all.Idempotency+l.Idempotency
	}
	info := s.books.rdb.InfoMap(ctx, "stats")
	if err := info.Err(); err != nil {
		return all, fmt.Errorf("asking Redis for its load: %w", err)
	}
	all.Run, err = strconv.Atoi(info.Item("Stats", "total_commands_processed"))
	return all, err
}

// A meter is a client, and the [redis.Hook] that counts its commands.
type meter struct {
	rdb  *redis.Client
	sent atomic.Int64
}

func (m *meter) connect(ctx context.Context, address string) (err error) {
	if m.rdb, err = connect(ctx, address); err == nil {
		m.rdb.AddHook(m)
	}
	return err
}

func (m *meter) count() int { return int(m.sent.Load()) }

func (m *meter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *meter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		m.sent.Add(1)
		return next(ctx, cmd)
	}
}

func (m *meter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		m.sent.Add(int64(len(cmds)))
		return next(ctx, cmds)
	}
}
