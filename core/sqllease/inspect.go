package sqllease

import (
	"context"
	"database/sql"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core"
)

var (
	_ core.InstanceSession    = (*session)(nil)
	_ core.PermitQueueSession = (*session)(nil)
	_ core.InspectSession     = (*session)(nil)
)

// A session's name has a row in the table of locks, so it needs no table or grant of its
// own, and any release sweeps it. The row's namespace is empty, which no lock's is. Its
// name is instancePrefix and the session's ID, and its queue column has the name in hex.
const (
	instancePrefix = "instance:"

	insertInstance = `INSERT INTO $locks (namespace, name, format, queue, epoch, trace, moved_at, expires_at)
		VALUES ($none, $name, ` + format + `, $instance, 0, '', 0, $now + $keep)`
	deleteInstance = `DELETE FROM $locks WHERE namespace = $none AND name = $name`
	readInstances  = `SELECT v.name, l.queue FROM $batch v JOIN $locks l ON l.namespace = $none AND l.name = v.name
		WHERE l.format = ` + format + ` AND l.expires_at > $now`

	replaceIdleRecord = replaceRecord + ` AND (live_until <= $now OR expires_at <= $now)`
)

func (s *session) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	q, err := s.read(ctx, key)
	if err != nil {
		return nil, err
	}
	var tickets []core.QueuedTicket
	for i, e := range q.entries {
		if e.deadline <= q.now {
			continue
		}
		t := s.queuedTicket(e.text)
		t.Shared = e.shared
		// A row has one trace. It is the first ticket's unless one has left ahead of that.
		if i == 0 && e.epoch >= q.movedAt {
			t.Trace = q.trace
		}
		tickets = append(tickets, t)
	}
	return tickets, nil
}

func (s *session) PermitQueue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	sem, err := s.querySemaphore(ctx, semaphoreName(s.settings.Namespace, key))
	if err != nil {
		return nil, err
	}
	var tickets []core.QueuedTicket
	for _, e := range sem.entries {
		if e.deadline > sem.now {
			t := s.queuedTicket(e.text)
			t.Held, t.Wanted = e.held, e.wanted
			tickets = append(tickets, t)
		}
	}
	return tickets, nil
}

// queuedTicket names the owner of an entry, of a lock or a semaphore.
func (s *session) queuedTicket(entry string) core.QueuedTicket {
	owner, _, _ := strings.Cut(entry, "-")
	return core.QueuedTicket{Session: owner, Own: owner == s.settings.ID}
}

func (s *session) SetInstance(ctx context.Context, name string, keep time.Duration) error {
	template := s.dialect.setInstance
	if keep == 0 {
		template = deleteInstance
	}
	_, err := s.exec(ctx, statement{template: template, args: args{
		"none": []byte{}, "name": []byte(instancePrefix + s.settings.ID),
		"instance": hex.EncodeToString([]byte(name)), "keep": ceilMicros(keep),
	}})
	return err
}

func (s *session) Instances(ctx context.Context, _ string, sessions []string) ([]string, error) {
	type row struct{ key, digits string }
	names := make([]string, 0, len(sessions))
	for part := range slices.Chunk(sessions, batchSize) {
		keys := make([]args, len(part))
		for i, id := range part {
			keys[i] = args{"name": []byte(instancePrefix + id)}
		}
		st := statement{template: readInstances, args: args{"none": []byte{}, "batch": batch{`$name AS name`, keys}}}
		rows, err := query(ctx, s, st, func(rows *sql.Rows, r *row) error { return rows.Scan(&r.key, &r.digits) })
		if err != nil {
			return nil, err
		}
		found := make(map[string]string, len(rows))
		for _, r := range rows {
			if name, err := hex.DecodeString(r.digits); err == nil {
				found[r.key] = string(name)
			}
		}
		for _, id := range part {
			names = append(names, found[instancePrefix+id])
		}
	}
	return names, nil
}

func (s *session) Peek(ctx context.Context, key string) (core.PeekResult, error) {
	found, err := s.readRecord(ctx, key)
	if found == nil {
		return core.PeekResult{}, err
	}
	return *found, nil
}

// SwapIdle takes a record that a transaction has locked for live, as Claim does.
func (s *session) SwapIdle(ctx context.Context, req core.SwapRequest) (bool, error) {
	if locked, err := s.locked(ctx, req.Key); locked || err != nil {
		return false, err
	}
	values := s.recordArgs(req)
	written, err := s.exec(ctx, statement{template: replaceIdleRecord, args: values})
	if written == 0 && err == nil {
		written, err = s.exec(ctx, statement{template: s.dialect.insertRecord, args: values})
	}
	return written > 0, err
}
