package core

import (
	"context"
	"log/slog"
	"strconv"
	"time"

	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// This file has what a store does when package retry finds one of its shards down.

// probeKeyTries is enough to find a shard that has a thousandth of the keys.
const probeKeyTries = 1 << 14

// probePrefix begins keys that nobody has used.
func (s *store) probePrefix() string {
	return Key("tierlock.probe", s.id, strconv.FormatUint(s.locker.tickets.Add(1), 10)) + "."
}

func (s *store) probeKey(shard string) (string, bool) {
	prefix := s.probePrefix()
	for i := range probeKeyTries {
		if key := prefix + strconv.Itoa(i); s.Shard(key) == shard {
			return key, true
		}
	}
	return "", false
}

// probe takes a key, because a store that answers a ping may still refuse to write.
func (s *store) probe(ctx context.Context, key string) error {
	ticket := Ticket{key, s.locker.tickets.Add(1)}
	_, err := s.session.Acquire(ctx, AcquireRequest{Ticket: ticket})
	if err == nil {
		s.releaseLater(lockSpace, ticket)
	}
	return s.called(ctx, telemetry.Probe, err)
}

func (s *store) wentDown(shard string, outage error) {
	s.locker.table.each((*entry).tickLocked) // which answers those who wait for the store
	s.logHealth(slog.LevelError, "tierlock: back end unavailable; refusing callers until it answers", shard, slog.Any("error", outage))
}

func (s *store) cameBack(shard string, lasted time.Duration) {
	s.instances.due.Store(0)                 // the store may have lost the name
	s.locker.table.each((*entry).tickLocked) // which sends the tickets of those who stayed
	s.logHealth(slog.LevelInfo, "tierlock: back end recovered", shard, slog.Duration("outage", lasted))
}

func (s *store) logHealth(level slog.Level, message, shard string, attrs ...slog.Attr) {
	if shard != "" {
		attrs = append(attrs, slog.String("shard", shard))
	}
	s.locker.telemetry.Log(level, message, attrs...)
}
