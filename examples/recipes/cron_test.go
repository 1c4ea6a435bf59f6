package recipes

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A schedule is a job for each minute, which notes the ticks that it starts.
type schedule struct {
	world
	journal
	during  func(ctx context.Context, l *core.Locker, minute string) error
	running atomic.Int32
}

// join starts a process whose clock is ahead by skew, in a time zone of its own.
func (s *schedule) join(ctx context.Context, l *core.Locker, skew time.Duration) (wait func()) {
	zone := time.FixedZone("", int(skew.Seconds())*60)
	c := cron{locker: l, name: "report", period: time.Minute, now: func() time.Time { return time.Now().Add(skew).In(zone) }}
	c.job = func(ctx context.Context, tick time.Time) error {
		if s.running.Add(1) > 1 {
			s.Error("two runs overlap")
		}
		defer s.running.Add(-1)
		minute := tick.UTC().Format("15:04")
		s.add(minute)
		if s.during == nil {
			return nil
		}
		return s.during(ctx, l, minute)
	}
	return s.start(func() { c.run(ctx) })
}

func (s *schedule) joinAll() {
	for _, l := range s.lockers {
		s.join(s.Context(), l, 0)
	}
}

func (s *schedule) wantAfter(d time.Duration, ticks string) {
	s.Helper()
	pass(d)
	want(s.world, "ticks", s.take(), ticks)
}

func TestCron(t *testing.T) {
	inWorld(t, "clocks that differ by more than a period", func(w world) {
		s := &schedule{world: w}
		for i, skew := range []time.Duration{-20 * time.Second, 0, 90 * time.Second} {
			s.join(w.Context(), w.lockers[i], skew)
		}
		s.wantAfter(3*time.Minute, "23:59, 00:00, 00:01, 00:02, 00:03, 00:04")
		w.Kill(w.lockers[2])
		s.wantAfter(3*time.Minute+10*time.Second, "00:05, 00:06")
	})
	inWorld(t, "a restart across a tick", func(w world) {
		s := &schedule{world: w}
		s.join(w.Context(), w.lockers[0], 0)
		s.wantAfter(55*time.Second, "00:00")
		w.Kill(w.lockers[0])
		pass(10 * time.Second)
		s.join(w.Context(), w.lockers[1], 0)
		s.join(w.Context(), w.lockers[2], 0)
		s.wantAfter(10*time.Second, "00:01")
	})
	inWorld(t, "a daily job that starts in the evening waits for midnight", func(w world) {
		s := &schedule{world: w}
		c := cron{locker: w.lockers[0], name: "report", period: 24 * time.Hour, now: func() time.Time { return time.Now().Add(24*time.Hour - time.Minute) }}
		c.job = func(_ context.Context, tick time.Time) error { s.add(tick.UTC().Format(time.DateTime)); return nil }
		w.start(func() { c.run(w.Context()) })
		s.wantAfter(2*time.Minute, "2000-01-02 00:00:00")
	})
	inWorld(t, "an outage is caught up with", func(w world) {
		s := &schedule{world: w}
		s.joinAll()
		s.wantAfter(30*time.Second, "00:00")
		w.Down()
		s.wantAfter(3*time.Minute, "")
		w.Up()
		s.wantAfter(10*time.Second, "00:01, 00:02, 00:03")
	})
	inWorld(t, "a process that is back after the records expired", func(w world) {
		runs := 0
		c := cron{locker: w.lockers[0], name: "report", now: time.Now, job: func(context.Context, time.Time) error { runs++; return nil }}
		tick := time.Now()
		w.wantErr("on time", c.runTick(w.Context(), tick), nil)
		w.restartAfter(25 * time.Hour)
		c.locker = w.lockers[0]
		want(w, "it is refused", c.runTick(w.Context(), tick) != nil, true)
		want(w, "runs", runs, 1)
	})
	for name, fault := range map[string]func(world, *core.Locker){
		"a failure":    func(world, *core.Locker) {},
		"a crash":      func(w world, l *core.Locker) { w.Kill(l) },
		"a lost lease": func(w world, _ *core.Locker) { w.LoseLease(core.Key("cron", "report")) },
	} {
		inWorld(t, name+" repeats no tick and costs no other", func(w world) {
			s := &schedule{world: w, during: func(_ context.Context, l *core.Locker, minute string) error {
				if minute != "00:01" {
					return nil
				}
				time.Sleep(time.Second / 2)
				fault(w, l)
				return errFailed
			}}
			s.joinAll()
			s.wantAfter(3*time.Minute+10*time.Second, "00:00, 00:01, 00:02, 00:03")
		})
	}
	inWorld(t, "a slow run delays the next, even in a new process", func(w world) {
		s := &schedule{world: w, during: func(_ context.Context, _ *core.Locker, minute string) error {
			if minute == "00:00" {
				time.Sleep(100 * time.Second)
			}
			return nil
		}}
		s.join(w.Context(), w.lockers[0], 0)
		pass(70 * time.Second)
		s.join(w.Context(), w.lockers[1], 0)
		s.wantAfter(20*time.Second, "00:00")
		s.wantAfter(20*time.Second, "00:01")
	})
	inWorld(t, "a shutdown lets a run finish", func(w world) {
		s := &schedule{world: w}
		s.during = func(ctx context.Context, _ *core.Locker, _ string) error {
			if sleep(ctx, 5*time.Second) {
				s.add("finished")
			}
			return ctx.Err()
		}
		ctx, stop := context.WithCancel(w.Context())
		wait := s.join(ctx, w.lockers[0], 0)
		stop()
		w.wantErr("Close", w.lockers[0].Close(w.Context()), nil)
		wait()
		s.wantAfter(time.Hour, "00:00, finished")
	})
}
