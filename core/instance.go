package core

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
)

// MaxInstanceLen is the most bytes that the name of [WithInstance] may have.
const MaxInstanceLen = 256

// WithInstance names this process in [Locker.Queue] and [Locker.Snapshot]. The name is
// any bytes, up to [MaxInstanceLen], and need not be unique. The default, which an empty
// name keeps, is the host name and the process ID, as in "web-3:4711".
func WithInstance(name string) Option {
	return func(c *config) { c.instance = name }
}

func defaultInstance() string {
	host, _ := os.Hostname() // the process ID alone is still of use
	pid := ":" + strconv.Itoa(os.Getpid())
	return host[:min(len(host), MaxInstanceLen-len(pid))] + pid
}

const (
	// A process that has tickets stores its name once in a lease, but within these bounds.
	minNamePeriod = 250 * time.Millisecond
	maxNamePeriod = 10 * time.Second
	// nameDelay spares the store the name of a process whose locks are rare and brief.
	nameDelay = 50 * time.Millisecond
	// nameRemovalWait is the longest that Close waits for the store to drop the name.
	nameRemovalWait = 500 * time.Millisecond

	// A reader waits for the name of a session that it has not met, which may arrive after
	// the ticket. Its pauses double between these, and so add up to about 0.6 s.
	firstNamePause = 5 * time.Millisecond
	lastNamePause  = 320 * time.Millisecond
	// maxKnownNames bounds what a reader remembers.
	maxKnownNames = 4096
)

// instances stores this process's name, and finds those of others.
type instances struct {
	session InstanceSession // nil if the store keeps no names
	due     atomic.Int64    // when the name is to be stored again, on the Locker's clock; 0 for at once
	delayed atomic.Bool     // a goroutine is waiting out nameDelay
	warned  atomic.Bool
	sent    atomic.Bool   // the store may have the name
	writing chan struct{} // has an element during a write, and for good once the name is removed

	mu    sync.Mutex
	known map[string]string // by session; "" if it was waited for in vain
}

// announce has the name stored in the background, if that is due. It goes with each call
// that stores a ticket, so an idle process sends nothing. After the first time, the
// name is stored only if a key is still in use a moment later.
func (s *store) announce(now time.Duration) {
	in, l := &s.instances, s.locker
	switch due := in.due.Load(); {
	case in.session == nil || int64(now) < due:
	case due == 0:
		s.storeName(due)
	case in.delayed.CompareAndSwap(false, true):
		l.tasks.Go(func() {
			open := s.Sleep(nameDelay)
			in.delayed.Store(false) // first, so that a ticket is either seen below or announces itself
			if open && !l.table.empty() {
				s.storeName(due)
			}
		})
	}
}

// storeName stores the name in the background, unless another call has since it fell due.
func (s *store) storeName(due int64) {
	in, l := &s.instances, s.locker
	now, period := l.clock(), min(max(l.lease, minNamePeriod), maxNamePeriod)
	next := int64(now + period)
	if !in.due.CompareAndSwap(due, next) {
		return
	}
	l.tasks.Go(func() {
		// A ticket may be stored until the period is over, and lasts at most a lease and a half.
		keep := period + l.lease*3/2
		err := s.Aside(func(ctx context.Context) error {
			select {
			case in.writing <- struct{}{}:
				defer func() { <-in.writing }()
			case <-ctx.Done():
				return ctx.Err()
			}
			in.sent.Store(true)
			return in.session.SetInstance(ctx, l.instance, keep)
		})
		switch {
		case !errs.Answered(err):
			in.due.CompareAndSwap(next, int64(now+period/4))
		case err != nil && !in.warned.Swap(true):
			l.telemetry.Log(slog.LevelInfo, "tierlock: cannot store the instance's name, so queues show its session ID", slog.Any("error", err))
		}
	})
}

// removeName takes the name of a Locker that has no tickets left out of the store. If
// that fails, the name expires.
func (s *store) removeName(ctx context.Context) {
	in := &s.instances
	if in.session == nil || ctx.Err() != nil || !s.Health().Available {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, nameRemovalWait)
	defer cancel()
	select {
	case in.writing <- struct{}{}:
		if in.sent.Load() {
			_ = s.Aside(func(context.Context) error { return in.session.SetInstance(ctx, s.locker.instance, 0) })
		}
	case <-ctx.Done():
	}
}

// namesOf returns what can be found of the names of key's tickets' owners, by session.
// It returns when ctx ends.
func (s *store) namesOf(ctx context.Context, key string, tickets []QueuedTicket) map[string]string {
	in := &s.instances
	names, missing, met := in.recall(tickets)
	for pause := firstNamePause; in.session != nil && len(missing) > 0; pause *= 2 {
		asked := missing
		found, err := untilDone(ctx, s.locker, func() (found []string, err error) {
			err = s.Aside(func(ctx context.Context) (err error) {
				found, err = in.session.Instances(ctx, key, asked)
				return err
			})
			return found, err
		})
		if err != nil || len(found) != len(asked) {
			return names
		}
		missing = nil
		for i, name := range found {
			if names[asked[i]] = name[:min(len(name), MaxInstanceLen)]; name == "" {
				missing = append(missing, asked[i])
			}
		}
		if pause > lastNamePause || !slices.ContainsFunc(missing, func(session string) bool { return !met[session] }) {
			break
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return names
		}
	}
	in.remember(names)
	return names
}

// recall returns the names that are known, the sessions that have none, and which of
// those have been waited for before.
func (in *instances) recall(tickets []QueuedTicket) (names map[string]string, missing []string, met map[string]bool) {
	names, met = make(map[string]string), make(map[string]bool)
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, t := range tickets {
		if _, seen := names[t.Session]; seen {
			continue
		}
		if names[t.Session], met[t.Session] = in.known[t.Session]; names[t.Session] == "" {
			missing = append(missing, t.Session)
		}
	}
	return names, missing, met
}

func (in *instances) remember(names map[string]string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.known == nil || len(in.known) > maxKnownNames {
		in.known = make(map[string]string)
	}
	maps.Copy(in.known, names)
}
