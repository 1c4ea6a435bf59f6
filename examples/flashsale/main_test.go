//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/internal/sale"
)

var (
	small = []string{"--stock", "100", "--buyers", "300"}
	long  = []string{"--buyers", "20000"}
)

func expectReport(t *testing.T, output string, stock, buyers float64) {
	t.Helper()
	shops := match(t, output, `^  Gin .* process (\d+)\n  Echo .* process (\d+)\n  net/http .* process (\d+)$`)
	if len(slices.Compact(slices.Sorted(slices.Values(shops)))) != 3 {
		t.Errorf("the shops are the processes %v", shops)
	}
	const bar = ` +■{40} [\d.]+ s\n`
	match(t, output, `^  no lock`+bar+`  a plain Redis lock`+bar+`  tierlock's lock`+bar+`  tierlock's batch`+bar)
	match(t, output, `^ +plain +tierlock's +tierlock's\n +no lock +Redis lock +lock +batch$`)

	oversold := figures(t, output, "oversold")[sale.NoLock]
	for name, want := range map[string][4]float64{
		"sold (orders)":     {stock + oversold, stock, stock, stock},
		"oversold":          {max(1, oversold), 0, 0, 0},
		"duplicate charges": {0, 0, 0, 0},
		"replayed answers":  {buyers / 5, buyers / 5, buyers / 5, buyers / 5},
	} {
		if got := figures(t, output, name); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	if twice := number(t, match(t, output, `no Idempotency-Key, (\S+) buyers paid twice`)[0]); twice == 0 {
		t.Error("without keys, nobody paid twice")
	}

	// One at a time, every buyer reads the stock, and each sale makes three writes.
	// The plain lock takes and frees its key for every buyer.
	books := buyers + 3*stock
	for name, least := range map[string][4]float64{
		"buyers per second":          {1, 1, 1, 1},
		"sent for the lock":          {0, 2 * buyers, 1, 1},
		"sent for the books":         {books, books, books, 4},
		"sent for idempotency":       {1, 1, 1, 1},
		"run, with those in scripts": {books, books + 2*buyers, books, buyers},
	} {
		for way, got := range figures(t, output, name) {
			if got < least[way] {
				t.Errorf("with %s, %s is %v, want at least %v", sale.Way(way), name, got, least[way])
			}
		}
	}
	lock, written := figures(t, output, "sent for the lock"), figures(t, output, "sent for the books")
	if lock[sale.NoLock] != 0 || lock[sale.Lock] >= lock[sale.PlainLock] || written[sale.Batch] >= written[sale.Lock] {
		t.Errorf("the commands for the lock are %v, and for the books %v", lock, written)
	}

	waterfall := match(t, output, `^  as buyer-\d+ saw it +■+ +([\d.]+) ms\n  POST /products/\S+ +[■|]+ +([\d.]+) ms\n    tierlock.once +[■|]+ +([\d.]+) ms$`)
	p99 := figures(t, output, "p99")[sale.Lock]
	if whole, served := number(t, waterfall[0]), number(t, waterfall[1]); whole+1 < p99 || whole < served {
		t.Errorf("the slowest request took %v ms, its span %v ms, and p99 is %v ms", whole, served, p99)
	}
	if t.Failed() {
		t.Log(output)
	}
}

func TestNoFlags(t *testing.T) {
	need(t, "redis-server")
	stdout, stderr := start(t).finish(0)
	match(t, stdout, `redis-server \d\S+ from PATH`)
	expectReport(t, stdout, 1000, 3000)
	if stderr != "" {
		t.Errorf("stderr has %q", stderr)
	}
}

func TestWithNothingInstalled(t *testing.T) {
	stdout, stderr := startWithPath(t, t.TempDir(), small...).finish(0)
	match(t, stdout, `embedded miniredis`)
	expectReport(t, stdout, 100, 300)
	if stderr != "" {
		t.Errorf("stderr has %q", stderr)
	}
}

func TestSaleThatGoesWrongFails(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	var stdout, stderr strings.Builder
	// With stock to spare, each retry on a second process is charged again.
	status := run(t.Context(), []string{"--buyers", "20"}, &stdout, &stderr)
	if twice := figures(t, stdout.String(), "duplicate charges")[sale.PlainLock]; status != 1 || twice != 4 {
		t.Errorf("the exit status is %d, with %v duplicate charges", status, twice)
	}
	match(t, stderr.String(), `went wrong with a plain Redis lock:\norders: 24, and should be 20$`)
	match(t, stderr.String(), `^duplicate charges: 4, and should be 0$`)
}

func TestGivenRedisIsLeftAsItWas(t *testing.T) {
	server, rdb := startRedis(t)
	ctx := t.Context()
	others := []string{"flashsale-other:stock:1", "stock:1", "tierlock:v1:{all}:shop:epoch"}
	for _, key := range others {
		check(t, rdb.Set(ctx, key, "mine", 0).Err())
	}
	expectUntouched := func() {
		t.Helper()
		keys := rdb.Keys(ctx, "*").Val()
		if slices.Sort(keys); !slices.Equal(keys, others) {
			t.Errorf("Redis has %d keys: %.10q", len(keys), keys)
		}
		if got := fmt.Sprint(rdb.MGet(ctx, others...).Val()); got != "[mine mine mine]" {
			t.Errorf("the other keys hold %s", got)
		}
	}

	check(t, rdb.Do(ctx, "ACL", "SETUSER", "ada", "on", ">s3cret", "allkeys", "allchannels", "+@all").Err())
	stdout, _ := start(t, append(small, "--redis", "redis://ada:s3cret@"+server.Addr)...).finish(0)
	match(t, stdout, `^  Redis +`+server.Addr+` +given by --redis`)
	expectReport(t, stdout, 100, 300)
	expectUntouched()

	s := start(t, "--redis", server.Addr, "--stock", "100", "--buyers", "1000")
	s.await("tierlock's lock     ■")
	s.signal(syscall.SIGINT)
	s.finish(130)
	expectUntouched()
}

func TestEndsWithItsProcesses(t *testing.T) {
	need(t, "redis-server")
	for sig, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 130, syscall.SIGKILL: -1} {
		t.Run(sig.String(), func(t *testing.T) {
			s := start(t, long...)
			expectGone := watchRedis(t, s.await("■"))
			s.signal(sig)
			if _, stderr := s.finish(status); status > 0 && stderr != "flashsale: interrupted\n" {
				t.Errorf("stderr has %q", stderr)
			}
			expectGone()
		})
	}
}

func TestLosingAPartEndsTheSale(t *testing.T) {
	t.Run("Redis", func(t *testing.T) {
		server, _ := startRedis(t)
		s := start(t, append(long, "--redis", server.Addr)...)
		s.await("■")
		server.Close()
		_, stderr := s.finish(1)
		match(t, stderr, `shop answered (500 .*Redis cannot be reached|503 .*backend_unavailable)`)
	})
	t.Run("shop", func(t *testing.T) {
		s := start(t, long...)
		pid := number(t, match(t, s.await("■"), `^  Echo .* process (\d+)$`)[0])
		check(t, syscall.Kill(int(pid), syscall.SIGKILL))
		_, stderr := s.finish(1)
		match(t, stderr, `the Echo shop did not answer`)
	})
}

func TestServe(t *testing.T) {
	need(t, "curl")
	s := start(t, append(small, "--serve")...)
	s.await("as JSON:\n")
	output := s.await("tierlock\n")
	expectGone := watchRedis(t, output)

	var answers []string
	for _, command := range regexp.MustCompile(`(?m)^ +(curl .*)$`).FindAllStringSubmatch(output, -1) {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", command[1])
		cmd.Env = append(cmd.Environ(), "no_proxy=*")
		answer, err := cmd.Output()
		check(t, err)
		answers = append(answers, string(answer))
	}
	if len(answers) != 6 {
		t.Fatalf("%d commands in:\n%s", len(answers), output)
	}
	match(t, answers[0], `(?s)201 Created.*\{"order":1,"charge":1\}`)
	match(t, answers[1], `(?s)201 Created.*Idempotent-Replayed: true.*\{"order":1,"charge":1\}`)
	match(t, answers[2], `"left":499,"orders":1,"charges":1`)
	match(t, answers[3], `\{"order":40,"charge":40\}`)
	match(t, answers[4], `\{"order":241,"charge":241\}`)
	var snapshot core.Snapshot
	check(t, json.Unmarshal([]byte(answers[5]), &snapshot))
	if len(snapshot.Waits) == 0 || snapshot.Waits[len(snapshot.Waits)-1].Key != "/products/6" {
		t.Errorf("the debug page shows no waits of the crowd: %+v", snapshot)
	}

	s.signal(syscall.SIGINT)
	s.finish(0)
	expectGone()
}

func TestBadInput(t *testing.T) {
	server, rdb := startRedis(t)
	check(t, rdb.ConfigSet(t.Context(), "requirepass", "right").Err())
	// Nothing listens on the port of a connection's near end, and nothing can take it.
	conn, err := net.Dial("tcp", server.Addr)
	check(t, err)
	defer conn.Close()
	closed := conn.LocalAddr().String()

	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"--sevre", 2, `(?s)not defined: -sevre.*Usage`},
		{"--redis", 2, `needs an argument`},
		{"serve", 2, `unexpected argument "serve"`},
		{"--buyers many", 2, `invalid value "many"`},
		{"--buyers 0", 2, `--buyers is 0, and must be from 1 to 20000`},
		{"--buyers 20001", 2, `--buyers is 20001, and must be from 1 to 20000`},
		{"--stock -1", 2, `--stock is -1, and must be at least 1`},
		{"--commit 1", 2, `invalid value "1"`},
		{"--commit -1ms", 2, `--commit is -1ms, and must be from 0s to 20ms`},
		{"--commit 1s", 2, `--commit is 1s, and must be from 0s to 20ms`},
		{"--redis 6379", 2, `--redis: want host:port.*"6379" has no host`},
		{"--redis http://" + closed, 2, `--redis: want host:port.*scheme`},
		{"--redis redis://:s3cret@127.0.0.1:port", 2, `--redis: want host:port.*invalid port`},
		{"--redis " + closed, 1, `cannot use Redis at ` + closed + `: .*connection refused`},
		{"--redis " + server.Addr, 1, `cannot use Redis at .*NOAUTH`},
		{"--redis redis://:s3cret@" + server.Addr, 1, `cannot use Redis at .*WRONGPASS`},
	} {
		stdout, stderr := start(t, strings.Fields(c.args)...).finish(c.status)
		match(t, stderr, `\Aflashsale: .*`+c.want)
		if stdout != "" || strings.Contains(stderr, "s3cret") {
			t.Errorf("%s printed %q and %q", c.args, stdout, stderr)
		}
	}
	stdout, _ := start(t, "--help").finish(0)
	match(t, stdout, `--redis ADDR`)
}
