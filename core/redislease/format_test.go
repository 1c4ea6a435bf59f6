package redislease

import (
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// What this file pins is shared with other releases, and must never change.

func TestGoldenKeyNames(t *testing.T) {
	for _, c := range []struct{ namespace, kind, key, want string }{
		{"shop", lockKind, "/products/42", "tierlock:v1:{2b}:shop:lock:/products/42"},
		{"shop", onceKind, "/products/42", "tierlock:v1:{2b}:shop:once:/products/42"},
		{"shop", lockKind, "}{a}\x00\xff", "tierlock:v1:{8a}:shop:lock:}{a}\x00\xff"},
		{"shop", lockKind, "lock:a", "tierlock:v1:{85}:shop:lock:lock:a"},
		{"shop:lock", lockKind, "a", "tierlock:v1:{43}:shop%3Alock:lock:a"},
		{"{é} *%", lockKind, "a", "tierlock:v1:{43}:%7B%C3%A9%7D+%2A%25:lock:a"},
	} {
		if got := newNames("", c.namespace).key(bucketOf(c.key), c.kind, c.key); got != c.want {
			t.Errorf("%q, %q: got %q, want %q", c.namespace, c.key, got, c.want)
		}
	}
	shop := newNames("", "shop")
	got := []string{shop.counter(), shop.bucketCounter(0x0a), ticketName("00000000000000ab", 255)}
	if want := []string{"tierlock:v1:{all}:shop:epoch", "tierlock:v1:{0a}:shop:epoch", "00000000000000ab:ff"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestGoldenWrites(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		p := newPeerWith(t, New(server.Client()), core.Settings{Namespace: "shop", ID: "00000000000000ab", Lease: longLease})
		wake := server.Admin.Subscribe(t.Context(), "tierlock:v1:wake:00000000000000ab")
		defer wake.Close()
		_, err := wake.Receive(t.Context())
		check(t, err)

		// MICROS and MILLIS stand for times, and for numbers of their size.
		times := strings.NewReplacer("MICROS", `\d{16}`, "MILLIS", `\d{13}`)
		matches := func(got, want string) {
			t.Helper()
			if !regexp.MustCompile("^" + times.Replace(regexp.QuoteMeta(want)) + "$").MatchString(got) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		holds := func(key, want string, life time.Duration) {
			t.Helper()
			matches(server.Admin.Get(t.Context(), key).Val(), want)
			if ttl := server.Admin.PTTL(t.Context(), key).Val(); ttl < life/2 || ttl > life+time.Second {
				t.Errorf("%s lasts %v, want %v", key, ttl, life)
			}
		}

		first, second := core.Ticket{Key: "k", ID: 10}, core.Ticket{Key: "k", ID: 11}
		got, err := p.Acquire(t.Context(), core.AcquireRequest{Ticket: first, Trace: "aa"})
		check(t, err)
		holds(p.lockKey("k"), fmt.Sprintf("1|||00000000000000ab:a,x,%d,MILLIS,aa;", got.Epoch), longLease)
		matches(fmt.Sprint(got.Epoch), "MICROS")
		matches(server.Admin.Get(t.Context(), "tierlock:v1:{all}:shop:epoch").Val(), fmt.Sprint(got.Epoch))
		expiry := strings.Split(server.Admin.Get(t.Context(), p.lockKey("k")).Val(), ",")[3]
		if least := fmt.Sprint(got.Epoch/1000 + longLease.Milliseconds()); expiry <= least {
			t.Errorf("the ticket expires at %s, and its lease lasts until %s", expiry, least)
		}

		_, err = p.AcquireShared(t.Context(), core.AcquireRequest{Ticket: second, Queue: true, Trace: "bb"})
		check(t, err)
		holds(p.lockKey("k"), "1|||00000000000000ab:a,x,MICROS,MILLIS,aa;00000000000000ab:b,s,0,MILLIS,bb;", longLease)

		check(t, p.Release(t.Context(), core.ReleaseRequest{Ticket: first, Trace: "cc"}))
		holds(p.lockKey("k"), "1|cc||00000000000000ab:b,s,MICROS,MILLIS,bb;", longLease)
		message, err := wake.ReceiveMessage(t.Context())
		check(t, err)
		matches(message.Payload, "1|b|MICROS|cc|"+p.lockKey("k"))

		_, err = p.Stamp(t.Context(), "watched")
		check(t, err)
		holds(p.lockKey("watched"), "1||MICROS,1,MILLIS|", time.Minute)

		p.mustSwap("k", "", "claim")
		holds(p.onceKey("k"), "1|MILLIS|claim", time.Hour)
		p.mustSwap("k", "claim", "a|b\x00")
		holds(p.onceKey("k"), "1|0|a|b\x00", time.Hour)
	})
}

func TestGoldenReads(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p := newPeerWith(t, New(server.Client()), core.Settings{Namespace: "shop", ID: "00000000000000ab", Lease: longLease})

	// The first ticket expired in 2001, the others last until 2255, and the counter is as far ahead.
	server.Do("SET", p.lockKey("k"), "1|||00000000000000cd:1,x,5,1000000000000,aa;"+
		"00000000000000ab:a,x,7,9000000000000,bb;00000000000000ab:b,x,0,9000000000000,;")
	server.Do("SET", "tierlock:v1:{all}:shop:epoch", "9000000000000000")
	first, second := core.Ticket{Key: "k", ID: 10}, core.Ticket{Key: "k", ID: 11}
	if got := p.ask(second); got.Granted || got.Trace != "bb" {
		t.Errorf("the waiter got %+v", got)
	}
	check(t, p.renew(core.RenewRequest{Ticket: first, Epoch: 7}))
	check(t, p.release(first))
	if got := p.ask(second); !got.Granted || got.Epoch != 9000000000000001 {
		t.Errorf("the next holder got %+v", got)
	}
	if got := p.hold("free"); got.Epoch != 9000000000000002 {
		t.Errorf("the holder of a free key got %+v", got)
	}

	server.Do("SET", p.lockKey("watched"), "1||123,1,9000000000000|")
	if valid, err := p.Validate(t.Context(), "watched", 123); !valid {
		t.Errorf("the stamp is not valid: %v", err)
	}
	for stored, live := range map[string]bool{"1|0|a|b": false, "1|1000000000000|a|b": false, "1|9000000000000|a|b": true} {
		server.Do("SET", p.onceKey("k"), stored, "EX", "3600")
		if got := p.swap("k", "", "claim"); got.Swapped || string(got.Data) != "a|b" || got.Live != live {
			t.Errorf("%q reads as %+v", stored, got)
		}
	}
}

func TestForeignDataIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p := newPeer(t, server.Client())
	for i, write := range [][]string{
		{"SET", "2|||00000000000000cd:1,x,5,1000000000000,;"},
		{"SET", "1|||garbage"},
		{"SET", "1||1,2|"},
		{"SET", ""},
		{"RPUSH", "a list"},
	} {
		key := strconv.Itoa(i)
		server.Do(write[0], p.lockKey(key), write[1])
		server.Do(write[0], p.onceKey(key), write[1])
		dump := func() string {
			return fmt.Sprint(server.Do("DUMP", p.lockKey(key)).Val(), server.Do("DUMP", p.onceKey(key)).Val())
		}
		before := dump()

		_, acquireErr := p.Acquire(t.Context(), core.AcquireRequest{Ticket: p.ticket(key)})
		_, sharedErr := p.AcquireShared(t.Context(), core.AcquireRequest{Ticket: p.ticket(key)})
		_, stampErr := p.Stamp(t.Context(), key)
		for _, err := range []error{acquireErr, sharedErr, stampErr} {
			if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), p.lockKey(key)) {
				t.Errorf("%q: got %v, want ErrUnsupported and the key", write, err)
			}
		}
		if p.release(p.ticket(key)) == nil {
			t.Errorf("%q was released", write)
		}
		// The key beside it in the batch is not affected.
		results := p.Swap(t.Context(), []core.SwapRequest{
			{Key: key, New: []byte("claim"), Keep: time.Hour},
			{Key: key + " next door", New: []byte("claim"), Keep: time.Hour},
		})
		if got := results[0]; got.Err != nil || got.Swapped || len(got.Data) > 0 || !results[1].Swapped {
			t.Errorf("%q: swaps gave %+v", write, results)
		}
		if dump() != before {
			t.Errorf("%q was changed", write)
		}
	}
}

func FuzzKeyNames(f *testing.F) {
	f.Add("shop", "lock:a", "shop:lock", "a")
	f.Add("}", "{x}", "%7D", "{x}")
	f.Fuzz(func(t *testing.T, namespace, key, namespace2, key2 string) {
		name := newNames("", namespace).key(bucketOf(key), lockKind, key)
		if tag := fmt.Sprintf("tierlock:v1:{%02x}", crc32.ChecksumIEEE([]byte(key))&0xff); !strings.HasPrefix(name, tag) {
			t.Errorf("%q does not start with %q", name, tag)
		}
		other := newNames("", namespace2)
		same := namespace == namespace2 && key == key2
		if (name == other.key(bucketOf(key2), lockKind, key2)) != same ||
			name == other.key(bucketOf(key2), onceKind, key2) || name == other.bucketCounter(bucketOf(key)) {
			t.Errorf("%q is ambiguous", name)
		}
	})
}

func TestParseNotice(t *testing.T) {
	shop := newNames("", "shop")
	stored := shop.key(bucketOf("a|b"), lockKind, "a|b")
	got, err := shop.parseNotice("1|ff|42|0a|" + stored)
	if want := (core.Notice{Ticket: core.Ticket{Key: "a|b", ID: 255}, Epoch: 42, Trace: "0a"}); got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range []string{
		"", "2|ff|42|0a|" + stored, "1|0|42|0a|" + stored, "1|ff|-1|0a|" + stored, "1|ff|9007199254740992|0a|" + stored,
		"1|ff|42|0x0|" + stored, "1|ff|42|0a|a|b", "1|ff|42|0a|" + strings.Replace(stored, "shop", "bank", 1),
	} {
		if got, err := shop.parseNotice(bad); err == nil {
			t.Errorf("%q gave %+v", bad, got)
		}
	}
}

func FuzzNotice(f *testing.F) {
	shop := newNames("", "shop")
	f.Add("1|ff|42|0a|"+shop.key(bucketOf("k"), lockKind, "k"), "a|}:shop:lock:", uint64(1), uint64(0))
	f.Add("1||||", "\x00", uint64(1<<63), uint64(1<<53-1))
	f.Fuzz(func(t *testing.T, message, key string, id, epoch uint64) {
		// Any message is refused, or gives a notice that core can take.
		if n, err := shop.parseNotice(message); err != nil {
			if n != (core.Notice{}) {
				t.Errorf("got both %+v and %v", n, err)
			}
		} else if n.Ticket.ID == 0 || n.Ticket.Key == "" || n.Epoch < 0 || n.Epoch >= 1<<53 || len(n.Trace) > 64 ||
			n.Ahead < 0 || !strings.HasSuffix(message, map[bool]string{false: ":shop:lock:", true: ":shop:permits:"}[n.Permits]+n.Ticket.Key) {
			t.Errorf("%q gave %+v", message, n)
		}

		// Any notice that the script can write comes back whole.
		if key == "" || len(key) > core.MaxKeyLen {
			return
		}
		want := core.Notice{Ticket: core.Ticket{Key: key, ID: max(id, 1)}, Epoch: int64(epoch % (1 << 53)), Trace: "0a"}
		got, err := shop.parseNotice(fmt.Sprintf("1|%x|%d|0a|%s", want.Ticket.ID, want.Epoch, shop.key(bucketOf(key), lockKind, key)))
		if got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	})
}
