package backendtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core"
)

// These are never skipped: where an ability is missing, they check the refusal.
var lockerInspectCases = []testCase{
	{name: "LockerPing", run: lockerPing},
	{name: "LockerQueue", run: lockerQueue},
	{name: "LockerPermitQueue", run: lockerPermitQueue},
	{name: "LockerInspect", run: lockerInspect},
	{name: "LockerForget", run: lockerForget, awaitsExpiry: true},
}

func lockerPing(e *env) {
	l := e.locker(e.long)
	for range 2 {
		e.must("Ping", l.Ping(e.ctx()))
	}
	if health := l.Snapshot().Backend; !health.Available || health.Calls < 2 {
		e.Fatalf("after two pings, the back end's health is %+v", health)
	}
}

// awaitPlaces waits until list gives these places, but for names that the store cannot keep.
func (e *env) awaitPlaces(list func() ([]core.Place, error), want ...core.Place) {
	e.Helper()
	named := !lacks[core.InstanceSession](e)
	e.eventually(fmt.Sprintf("the queue to be %+v", want), func() bool {
		got, err := list()
		e.must("listing a queue", err)
		return slices.EqualFunc(got, want, func(got, want core.Place) bool {
			if !named {
				want.Instance = got.Instance
			}
			return got == want && got.Instance != ""
		})
	})
}

func lockerQueue(e *env) {
	holder, observer := e.locker(e.long, core.WithInstance("web-1")), e.locker(e.long)
	list := func() ([]core.Place, error) { return observer.Queue(e.ctx(), key) }
	if lacks[core.QueueSession](e) {
		_, err := list()
		e.wantError("Queue", err, errors.ErrUnsupported)
		return
	}
	e.awaitPlaces(list)
	g := e.lock(holder)
	e.awaitPlaces(list, core.Place{Instance: "web-1", Granted: true})

	const odd = "<b>\x00\xff"
	waiter, ctx := e.locker(e.long, core.WithInstance(odd)), e.ctx()
	done := make(chan error, 1)
	go func() { done <- waiter.Do(ctx, key, func(context.Context) error { return nil }, core.Wait(3*maxDelay)) }()
	e.awaitPlaces(list, core.Place{Instance: "web-1", Granted: true}, core.Place{Instance: odd})
	e.must("Unlock", g.Unlock())
	e.must("Do", <-done)
	e.awaitPlaces(list)
}

func lockerPermitQueue(e *env) {
	a, b := e.locker(e.long, core.WithInstance("web-1")), e.locker(e.long, core.WithInstance("web-2"))
	list := func() ([]core.Place, error) { return b.PermitQueue(e.ctx(), key, 3) }
	if lacks[core.PermitQueueSession](e) {
		_, err := list()
		e.wantError("PermitQueue", err, errors.ErrUnsupported)
		return
	}
	for _, l := range []*core.Locker{a, a, b} {
		g, err := l.Acquire(e.ctx(), key, 3, core.Wait(3*maxDelay))
		e.must("Acquire", err)
		e.Cleanup(func() { _ = g.Unlock() })
	}
	e.awaitPlaces(list, core.Place{Instance: "web-1", Granted: true, Held: 2}, core.Place{Instance: "web-2", Self: true, Granted: true, Held: 1})
}

func (e *env) mustInspect(l *core.Locker, state core.RecordState, result string) {
	e.Helper()
	r, err := l.Inspect(e.ctx(), key)
	if e.must("Inspect", err); r.State != state || string(r.Result) != result {
		e.Fatalf("Inspect gave %v with the result %q, want %v with %q", r.State, r.Result, state, result)
	}
}

// mustOnce calls Once with a function that returns fresh.
func (e *env) mustOnce(l *core.Locker, fresh, want string) {
	e.Helper()
	got, _, err := l.Once(e.ctx(), key, nil, func(context.Context) ([]byte, error) { return []byte(fresh), nil })
	if e.must("Once", err); string(got) != want {
		e.Fatalf("Once gave %q, want %q", got, want)
	}
}

func lockerInspect(e *env) {
	l, operator := e.locker(e.long), e.locker(e.long)
	if lacks[core.InspectSession](e) {
		_, err := operator.Inspect(e.ctx(), key)
		e.wantError("Inspect", err, errors.ErrUnsupported)
		return
	}
	e.mustInspect(operator, core.RecordAbsent, "")
	failure := errors.New("the card was declined")
	_, _, err := l.Once(e.ctx(), key, nil, func(context.Context) ([]byte, error) { return nil, failure })
	e.wantError("Once", err, failure)
	e.mustInspect(operator, core.RecordUnknown, "")

	e.must("Forget", operator.Forget(e.ctx(), key))
	e.mustInspect(operator, core.RecordAbsent, "")
	_, _, err = l.Once(e.ctx(), key, nil, func(context.Context) ([]byte, error) {
		for _, asker := range []*core.Locker{operator, l} {
			e.wantError("Forget during the attempt", asker.Forget(e.ctx(), key), core.ErrBusy)
			e.mustInspect(asker, core.RecordRunning, "")
		}
		return []byte("paid"), nil
	})
	e.must("Once", err)
	e.mustInspect(operator, core.RecordDone, "paid")
	e.mustOnce(operator, "paid twice", "paid")
}

func lockerForget(e *env) {
	operator := e.locker(e.long)
	if lacks[core.InspectSession](e) {
		e.wantError("Forget", operator.Forget(e.ctx(), key), errors.ErrUnsupported)
		return
	}
	other := e.locker(e.short)
	e.mustOnce(operator, "first", "first")
	e.mustOnce(other, "other", "first") // and now both have it in their caches
	e.must("Forget", operator.Forget(e.ctx(), key))
	leaseOn := time.After(e.short)
	e.mustOnce(operator, "second", "second")
	<-leaseOn
	e.mustOnce(other, "other", "second")
}
