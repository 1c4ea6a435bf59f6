package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
)

// A tracer knows a span as "request/name", such as "ann/hold".
type tracer struct {
	*tracetest.SpanRecorder
	provider trace.TracerProvider
	requests map[trace.TraceID]string
}

func newTracer() *tracer {
	r := tracetest.NewSpanRecorder()
	return &tracer{r, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r)), map[trace.TraceID]string{}}
}

func (tr *tracer) option() core.Option { return core.WithTracerProvider(tr.provider) }

func (tr *tracer) request(name string) context.Context {
	ctx, span := tr.provider.Tracer("test").Start(context.Background(), "request")
	tr.requests[span.SpanContext().TraceID()] = name
	return ctx
}

func (tr *tracer) name(sc trace.SpanContext) string {
	for _, span := range tr.Started() {
		if span.SpanContext().SpanID() == sc.SpanID() {
			return tr.requests[sc.TraceID()] + "/" + strings.TrimPrefix(span.Name(), "tierlock.")
		}
	}
	return "nobody"
}

// story tells a request's spans, with their lengths, links and events.
func (tr *tracer) story(request string) string {
	var parts []string
	for _, span := range tr.Ended() {
		name, ok := strings.CutPrefix(tr.name(span.SpanContext()), request+"/")
		if !ok {
			continue
		}
		part := fmt.Sprint(name, " ", span.EndTime().Sub(span.StartTime()))
		for _, link := range span.Links() {
			part += fmt.Sprintf(" %s=%s", link.Attributes[0].Value.AsString(), tr.name(link.SpanContext))
		}
		for _, event := range span.Events() {
			if text := " !" + strings.TrimPrefix(event.Name, "tierlock."); !strings.HasSuffix(part, text) {
				part += text
			}
		}
		if status := span.Status().Description; status != "" {
			part += " (" + status + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

func (tr *tracer) attr(name string, key attribute.Key) string {
	spans := tr.Ended()
	span := spans[slices.IndexFunc(spans, func(s sdktrace.ReadOnlySpan) bool { return tr.name(s.SpanContext()) == name })]
	set := attribute.NewSet(span.Attributes()...)
	if value, ok := set.Value(key); ok {
		return fmt.Sprint(value.AsInterface())
	}
	return "absent"
}

func TestAWaitLinksToTheHoldThatItWaitedFor(t *testing.T) {
	bubble(t, "in one process", func(t *testing.T) {
		tr := newTracer()
		l := newLocker(t, core.InProcess(), tr.option(), core.WithHandoff(9, time.Hour))
		ann := mustLock(t, tr.request("ann"), l, "k")
		bob, cat := queue(tr.request("bob"), l, "k"), queue(tr.request("cat"), l, "k", core.Named("buy"))
		queue(tr.request("dan"), l, "k", core.Wait(time.Second))
		wantErr(t, queue(tr.request("eve"), l, "k", core.Wait(0)).returned(t), core.ErrBusy)
		pass(2 * time.Second)
		mustUnlock(t, ann)
		pass(time.Second)
		mustUnlock(t, bob.holds(t))
		mustUnlock(t, cat.holds(t))

		want(t, "ann", tr.story("ann"), "local_wait 0s, lease_wait 0s, hold 2s, release 0s")
		want(t, "bob", tr.story("bob"), "local_wait 2s previous_holder=ann/hold, hold 1s, release 0s")
		want(t, "cat", tr.story("cat"), "local_wait 3s previous_holder=bob/hold longest_holder=ann/hold, hold 0s, release 0s")
		want(t, "dan", tr.story("dan"), "local_wait 1s previous_holder=ann/hold (timeout)")
		want(t, "eve", tr.story("eve"), "local_wait 0s previous_holder=ann/hold (busy)")
		want(t, "error.type", tr.attr("dan/local_wait", "error.type"), "timeout")
		for key, value := range map[attribute.Key]string{
			"tierlock.namespace": "test", "tierlock.key": "k", "tierlock.name": "buy", "tierlock.mode": "exclusive",
			"tierlock.queue_depth": "1", "tierlock.token": fmt.Sprint(cat.guard.Token()), "error.type": "absent",
		} {
			want(t, string(key), tr.attr("cat/local_wait", key), value)
		}
	})
	bubble(t, "in another process", func(t *testing.T) {
		tr, store := newTracer(), core.InProcess()
		ann := mustLock(t, tr.request("ann"), newLocker(t, linkTo(store), tr.option()), "k")
		l := newLocker(t, linkTo(store), tr.option())
		bob, cat := queue(tr.request("bob"), l, "k", core.Shared()), queue(tr.request("cat"), l, "k")
		pass(time.Second)
		mustUnlock(t, ann)
		mustUnlock(t, bob.holds(t))
		mustUnlock(t, cat.holds(t))
		want(t, "bob", tr.story("bob"), "local_wait 0s, lease_wait 1s remote_holder=ann/hold, hold 0s, release 0s")
		want(t, "bob's mode", tr.attr("bob/hold", "tierlock.mode"), "shared")
		want(t, "cat's story names ann", strings.Contains(tr.story("cat"), "longest_holder=ann/hold"), true)
	})
	for name, take := range map[string]func(context.Context, *core.Locker) (*core.Guard, error){
		"lock":   func(ctx context.Context, l *core.Locker) (*core.Guard, error) { return l.Lock(ctx, "k") },
		"permit": func(ctx context.Context, l *core.Locker) (*core.Guard, error) { return l.Acquire(ctx, "k", 1) },
	} {
		bubble(t, "when the notice of a "+name+" overtakes the answer to wait", func(t *testing.T) {
			tr, store := newTracer(), core.InProcess()
			request := tr.request("ann")
			ann, err := take(request, newLocker(t, store, tr.option()))
			wantErr(t, err, nil)
			link := linkTo(store)
			link.set(slowReply(10*time.Millisecond), false)
			l := newLocker(t, link, tr.option())
			bob := call(tr.request("bob"), func(ctx context.Context) (*core.Guard, error) { return take(ctx, l) })
			pass(5 * time.Millisecond)
			mustUnlock(t, ann)
			trace.SpanFromContext(request).End()
			pass(5 * time.Millisecond)
			mustUnlock(t, bob.holds(t))
			want(t, tr.story("bob"), strings.Contains(tr.story("bob"), "remote_holder=ann/hold"), true)
		})
	}
}

func TestTheSpanThatAWaitLinksToNamesTheHoldersProcess(t *testing.T) {
	bubble(t, "whether or not the wait ends well", func(t *testing.T) {
		tr, store := newTracer(), core.InProcess()
		here, there := newLocker(t, store, tr.option(), core.WithInstance("here")), newLocker(t, store, tr.option(), core.WithInstance("there\xff"))
		request := tr.request("ann")
		ann := mustLock(t, request, there, "k")
		queue(tr.request("bob"), here, "k", core.Wait(time.Second))
		pass(time.Second)
		cat := queue(tr.request("cat"), here, "k")
		mustUnlock(t, ann)
		mustUnlock(t, cat.holds(t))
		trace.SpanFromContext(request).End()

		for waiter, holder := range map[string]string{"bob": "ann/request", "cat": "ann/hold"} {
			want(t, tr.story(waiter), strings.Contains(tr.story(waiter), "remote_holder="+holder), true)
			want(t, holder, tr.attr(holder, "tierlock.instance"), `there\xff`)
			want(t, waiter, tr.attr(waiter+"/lease_wait", "tierlock.instance"), "here")
		}
	})
}

func TestTheHoldSpanTellsOfTrouble(t *testing.T) {
	bubble(t, "failed renewals, then loss", func(t *testing.T) {
		tr, k := newTracer(), linkTo(core.InProcess())
		l := newLocker(t, k, tr.option())
		g := mustLock(t, tr.request("ann"), l, "k")
		want(t, "the section's span", tr.name(trace.SpanContextFromContext(g.Context())), "ann/hold")
		k.cut(refuse)
		pass(lease)
		wantErr(t, g.Unlock(), core.ErrLost)
		want(t, "ann's story", strings.Contains(tr.story("ann"), "hold 10s !renewal_failed !lost (lost)"), true)

		mustUnlock(t, mustLock(t, tr.request("bob"), l, "k", core.LocalOnOutage()))
		want(t, "degraded", tr.attr("bob/hold", "tierlock.degraded"), "true")
	})
}

func TestAReplayLinksToTheOriginal(t *testing.T) {
	bubble(t, "from any process", func(t *testing.T) {
		tr, store := newTracer(), core.InProcess()
		here, there := newLocker(t, store, tr.option()), newLocker(t, store, tr.option())
		pay := func(request string, l *core.Locker) {
			_, _, err := l.Once(tr.request(request), "secret", nil, func(context.Context) ([]byte, error) {
				time.Sleep(time.Second)
				return nil, nil
			})
			wantErr(t, err, nil)
		}
		pay("ann", here)
		pay("bob", here)
		pay("cat", there)
		want(t, "ann", tr.story("ann"), "once 1s")
		want(t, "bob", tr.story("bob"), "once 0s original=ann/once")
		want(t, "cat", tr.story("cat"), "once 0s original=ann/once")
		want(t, "outcome", tr.attr("cat/once", "tierlock.outcome"), "replayed")
		want(t, "key", tr.attr("cat/once", "tierlock.key"), "2bb80d537b1da3e3")
	})
}

func TestTelemetryShowsKeysAsAsked(t *testing.T) {
	for _, c := range []struct {
		display    core.KeyDisplay
		key, shown string
	}{
		{core.KeysPlain, "café <b>\n", "café <b>\n"},
		{core.KeysPlain, "a\xff", `a\xff`},
		{core.KeysHashed, "secret", "2bb80d537b1da3e3"},
		{core.KeysOmitted, "secret", ""},
	} {
		bubble(t, fmt.Sprintf("%d %q", c.display, c.key), func(t *testing.T) {
			tr, log := newTracer(), new(logbook)
			l := newLocker(t, core.InProcess(), tr.option(), log.option(), core.WithTelemetryKeys(c.display))
			g := mustLock(t, tr.request("ann"), l, c.key, core.HoldFor(time.Second))
			queue(t.Context(), l, c.key, core.Wait(time.Second))
			pass(time.Second)
			snapshot := l.Snapshot()
			wantErr(t, g.Unlock(), core.ErrLost)

			want(t, "in a span", strings.TrimPrefix(tr.attr("ann/hold", "tierlock.key"), "absent"), c.shown)
			want(t, "among the keys", snapshot.Keys[0].Key, c.shown)
			want(t, "among the waits", snapshot.Waits[0].Key, c.shown)
			want(t, "log lines", log.count("\n"), 1)
			want(t, "secrets in the log", log.count("secret"), 0)
		})
	}
}
