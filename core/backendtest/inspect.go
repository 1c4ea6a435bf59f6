package backendtest

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core"
)

var inspectCases = []testCase{
	{name: "Queue", run: listedQueue},
	{name: "QueueKeys", run: queueKeys},
	{name: "QueueExpiry", run: queueExpiry, awaitsExpiry: true},
	{name: "PermitQueue", run: permitQueue},
	{name: "PermitQueueExpiry", run: permitQueueExpiry, awaitsExpiry: true},
	{name: "Instances", run: instances},
	{name: "InstanceLifetime", run: instanceLifetime, awaitsExpiry: true},
	{name: "Peek", run: peekRecords},
	{name: "PeekProlongsNothing", run: peekProlongsNothing, awaitsExpiry: true},
	{name: "SwapIdle", run: swapIdle},
}

func (p *process) list(key string) []core.QueuedTicket {
	p.Helper()
	tickets, err := need[core.QueueSession](p).Queue(p.ctx(), key)
	p.must("Queue", err)
	return tickets
}

// mustList checks a queue against its tickets. A store may have its own IDs for sessions,
// so they need only tell the same ones apart.
func (p *process) mustList(key string, want ...*ticket) {
	p.Helper()
	got := p.list(key)
	if len(got) != len(want) {
		p.Fatalf("the queue of %.40q is %+v, want %d tickets", key, got, len(want))
	}
	for i, t := range got {
		if t.Session == "" || t.Own != (want[i].process == p) || t.Shared != want[i].shared || t.Trace != "" && t.Trace != want[i].request(true).Trace {
			p.Fatalf("ticket %d of %.40q is listed as %+v, want a session, own %t, shared %t, and its own trace or none",
				i, key, t, want[i].process == p, want[i].shared)
		}
		for j := range i {
			if (got[j].Session == t.Session) != (want[j].process == want[i].process) {
				p.Fatalf("tickets %d and %d of %.40q have the wrong sessions: %+v", j, i, key, got)
			}
		}
	}
}

func listedQueue(e *env) {
	a, b, c, observer := e.open(e.long), e.open(e.long), e.open(e.long), e.open(e.long)
	observer.mustList(key)
	queue := []*ticket{a.writer(key).mustHold(), b.writer(key).mustWait(), a.writer(key).mustWait(), c.writer(key).mustWait()}
	if _, ok := c.session.(core.SharedSession); ok {
		queue = append(queue, c.reader(key).mustWait(), b.reader(key).mustWait())
	}
	observer.writer(key).mustBeRefused()
	for len(queue) > 0 {
		observer.mustList(key, queue...)
		a.mustList(key, queue...)
		queue[0].mustHold().release()
		queue = queue[1:]
	}
	observer.mustList(key)
	a.writer(key).mustHold()
}

func queueKeys(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	for _, k := range oddKeys() {
		b.mustList(k)
		b.mustList(k, a.writer(k).mustHold())
	}
	e.withNamespace(e.namespace + "-n").open(e.long).mustList("a")
}

// Nobody but the observer calls the store, which must neither list nor prolong a dead ticket.
func queueExpiry(e *env) {
	dead, waiter, observer := e.open(e.short), e.open(e.long), e.open(e.long)
	need[core.QueueSession](observer)
	second := waiter.writer(key)
	k := e.startLease(func() { dead.writer(key).mustHold() })
	second.acquire()
	k.expect(len(observer.list(key)) == 2, "a ticket is not listed during its lease")
	e.must("Close", dead.close())
	e.eventually("an expired ticket to be left out", func() bool { return len(observer.list(key)) < 2 })
	e.mustHaveLasted("a listed ticket", k.last)
	observer.mustList(key, second)
}

func (p *process) listPermits(key string) []core.QueuedTicket {
	p.Helper()
	tickets, err := need[core.PermitQueueSession](p).PermitQueue(p.ctx(), key)
	p.must("PermitQueue", err)
	return tickets
}

func (p *process) mustListPermits(want ...*permitTicket) {
	p.Helper()
	got := p.listPermits(key)
	if !slices.EqualFunc(got, want, func(got core.QueuedTicket, want *permitTicket) bool {
		return got.Session != "" && got.Own == (want.process == p) && got.Held == want.req.Held && got.Wanted == want.req.Wanted
	}) {
		p.Fatalf("the semaphore's queue is %+v, which is not the %d tickets that were stored, in turn", got, len(want))
	}
}

func permitQueue(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	b.writer(key).mustHold() // a lock is no permit
	a.mustListPermits()
	first, second := a.permits(key).take(2), b.permits(key).set(0, core.MaxPermits)
	a.mustListPermits(first, second)
	first.set(1, 0)
	b.mustListPermits(first, second)
	first.move(1, 3)
	a.mustListPermits(second, first)
	second.set(0, 0)
	b.mustListPermits(first)
}

func permitQueueExpiry(e *env) {
	dead, observer := e.open(e.short), e.open(e.long)
	need[core.PermitQueueSession](observer)
	k := e.startLease(func() { dead.permits(key).set(0, 1) })
	live := observer.permits(key).set(0, 2)
	k.expect(len(observer.listPermits(key)) == 2, "a semaphore's ticket is not listed during its lease")
	e.must("Close", dead.close())
	e.eventually("an expired ticket to be left out", func() bool { return len(observer.listPermits(key)) < 2 })
	e.mustHaveLasted("a listed ticket", k.last)
	observer.mustListPermits(live)
}

func (p *process) setInstance(name string, keep time.Duration) {
	p.Helper()
	p.must("SetInstance", need[core.InstanceSession](p).SetInstance(p.ctx(), name, keep))
}

// names returns the names of the sessions in a queue, and then those of any others.
func (p *process) names(key string, others ...string) []string {
	p.Helper()
	var sessions []string
	for _, t := range p.list(key) {
		sessions = append(sessions, t.Session)
	}
	names, err := need[core.InstanceSession](p).Instances(p.ctx(), key, append(sessions, others...))
	p.must("Instances", err)
	return names
}

func oddNames() []string {
	var everyByte [core.MaxInstanceLen]byte
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	return []string{"web-3:4711", "web-3:4711", " ", "0", "\x00", "a\nb", "1|0|;,", `'; -- \`, "🔒", string(everyByte[:])}
}

func instances(e *env) {
	observer := e.open(e.long)
	want := append(oddNames(), "") // the last is as an older release, which stores none
	processes := make([]*process, len(want))
	for i, name := range want {
		p := e.open(e.long)
		processes[i] = p
		p.writer(key).acquire()
		if name != "" {
			p.setInstance(name, retention)
			p.setInstance(name, retention)
		}
	}
	strangers := make([]string, 1100)
	for i := range strangers {
		strangers[i] = randomID()
	}
	want = append(want, make([]string, len(strangers))...)
	if got := observer.names(key, strangers...); !slices.Equal(got, want) {
		e.Fatalf("got %d names, want %d: %.400s", len(got), len(want), fmt.Sprintf("%q", got))
	}
	processes[0].setInstance(want[0], 0)
	e.eventually("a name to be removed, and no other", func() bool { return slices.Equal(observer.names(key)[:2], []string{"", want[1]}) })
}

func instanceLifetime(e *env) {
	p, observer := e.open(e.short), e.open(e.long)
	need[core.InstanceSession](p)
	t := p.writer(key)
	k := e.startLease(func() {
		t.mustHold()
		p.setInstance("brief", e.short)
	})
	var session string
	k.renewPastLease(func() bool {
		queue, names := observer.list(key), observer.names(key)
		p.setInstance("brief", e.short)
		if len(queue) == 1 {
			session = queue[0].Session
		}
		return t.renew() && slices.Equal(names, []string{"brief"})
	}, "a name was lost although it was stored again in time")
	e.must("Close", p.close())
	e.eventually("the name of a closed session to go", func() bool { return strings.Join(observer.names(key, session), "") == "" })
}

// look reads a record as an operator does.
func (p *process) look(key string) core.PeekResult {
	p.Helper()
	res, err := need[core.InspectSession](p).Peek(p.ctx(), key)
	p.must("Peek", err)
	return res
}

// mustSee checks a record that was written to last for the retention. Empty data stands for none.
func (p *process) mustSee(key, data string, live bool) {
	p.Helper()
	res := p.look(key)
	if res.Found != (data != "") || string(res.Data) != data || res.Live != live {
		p.Fatalf("record %.40q: Peek gave found %t, data %.40q, live %t; want data %.40q, live %t", key, res.Found, res.Data, res.Live, data, live)
	}
	if res.Found && (res.Keep < retention/2 || res.Keep > retention+time.Second) {
		p.Fatalf("record %.40q is said to last %v more, but was to be kept for %v", key, res.Keep, retention)
	}
}

func largeData() string {
	large := make([]byte, 1<<20)
	rand.Read(large)
	return string(large)
}

func peekRecords(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	a.writer(key).mustHold() // a lock is no record
	old := ""
	for i, data := range []string{"", "claim", largeData()} {
		req := write(key, old, data)
		if req.Live = i == 1; i > 0 {
			a.mustSwap(req)
		}
		for range 2 {
			b.mustSee(key, data, req.Live)
		}
		old = data
	}
	b.mustFind(key, old, false)
	for i, k := range oddKeys() {
		b.mustSee(k, "", false)
		a.mustSwap(write(k, "", strconv.Itoa(i)))
		b.mustSee(k, strconv.Itoa(i), false)
	}
	e.withNamespace(e.namespace+"-n").open(e.long).mustSee(key, "", false)
}

func peekProlongsNothing(e *env) {
	a, b := e.open(e.short), e.open(e.long)
	need[core.InspectSession](b)
	result := write("done", "", "result")
	result.Keep = e.short
	start := time.Now()
	a.mustSwap(claim(key, "claim"))
	a.mustSwap(result)
	e.eventually("a record that is looked at to stop being live, and another to expire", func() bool {
		live, found := b.look(key).Live, b.look("done").Found
		if !live || !found {
			e.mustHaveLasted("a record that was looked at", start)
		}
		return !live && !found
	})
	b.mustSee(key, "claim", false)
	b.mustSwapIdle(write(key, "claim", "free"), true)
	b.mustSwapIdle(write("done", "", "free"), true)
}

func (p *process) mustSwapIdle(req core.SwapRequest, want bool) {
	p.Helper()
	swapped, err := need[core.InspectSession](p).SwapIdle(p.ctx(), req)
	if p.must("SwapIdle", err); swapped != want {
		p.Fatalf("record %.40q: SwapIdle from %.40q reported %t", req.Key, req.Old, swapped)
	}
}

func swapIdle(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	b.mustSwapIdle(write("absent", "", "free"), true)
	a.mustSee("absent", "free", false)

	a.mustSwap(claim(key, "claim"))
	for _, req := range []core.SwapRequest{write(key, "claim", "free"), write(key, "", "free"), write(key, "", "claim")} {
		b.mustSwapIdle(req, false)
		a.mustSee(key, "claim", true)
	}

	large := largeData()
	a.mustSwap(write(key, "claim", large))
	for _, old := range []string{"", "claim", large[1:] + "x"} {
		b.mustSwapIdle(write(key, old, "free"), false)
	}
	a.mustSee(key, large, false)
	for range 2 {
		b.mustSwapIdle(write(key, large, "free"), true)
		a.mustSee(key, "free", false)
	}
	if a.swapAll(write(key, "claim", large))[0].Swapped {
		e.Fatal("a late save replaced what SwapIdle wrote")
	}
}
