package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// A meter reads how much work the lock's Redis has done. A nil one reads zero.
type meter struct{ *redis.Client }

type usage struct {
	commands int64 // those that scripts ran included
	cpu      time.Duration
}

func (m *meter) read(ctx context.Context) (usage, error) {
	if m == nil {
		return usage{}, nil
	}
	info := m.InfoMap(ctx, "stats", "cpu")
	if err := info.Err(); err != nil {
		return usage{}, err
	}
	commands, commandsErr := strconv.ParseInt(info.Item("Stats", "total_commands_processed"), 10, 64)
	user, userErr := time.ParseDuration(info.Item("CPU", "used_cpu_user") + "s")
	system, systemErr := time.ParseDuration(info.Item("CPU", "used_cpu_sys") + "s")
	return usage{commands, user + system}, errors.Join(commandsErr, userErr, systemErr)
}

// scripts counts the runs of scripts, of which each is one call by a lock.
func (m *meter) scripts(ctx context.Context) (runs int, err error) {
	info := m.InfoMap(ctx, "commandstats")
	for _, command := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		var calls int
		_, _ = fmt.Sscanf(info.Item("Commandstats", command), "calls=%d", &calls) // one that never ran is not listed
		runs += calls
	}
	return runs, info.Err()
}

// reset spares a trial the keys that the one before it left.
func (m *meter) reset(ctx context.Context) error {
	if m == nil {
		return nil
	}
	return m.FlushAll(ctx).Err()
}
