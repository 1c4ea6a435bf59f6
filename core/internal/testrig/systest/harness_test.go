package systest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/rpc"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

const serviceVariable = "TIERLOCK_TEST_SERVICE"

func TestMain(m *testing.M) {
	if encoded, ok := os.LookupEnv(serviceVariable); ok {
		var c config
		check(json.Unmarshal([]byte(encoded), &c))
		check(serve(c))
	}
	m.Run()
}

// A config says how a service is set up. Zero values are tierlock's defaults.
type config struct {
	ID                   int
	Listen, Redis, Diary string
	Lease                time.Duration
	Handoffs, MaxWaiters int
	Tracing              bool
}

// A fleet is one Redis, and a diary in which its services note what they do. The
// diary is a file that is only appended to, so its order owes nothing to a lock.
type fleet struct {
	testing.TB
	redis   *testredis.Server
	diary   string
	started int
}

func newFleet(tb testing.TB, c testredis.Config) *fleet {
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	return &fleet{TB: tb, redis: testredis.Start(tb, c), diary: filepath.Join(tb.TempDir(), "diary")}
}

// A process is a running service.
type process struct {
	*testserver.Process
	tb     testing.TB
	addr   string
	client *rpc.Client
}

func (f *fleet) start(c config) *process {
	f.Helper()
	c.ID, c.Listen, c.Diary = f.started, testserver.Addr(f.TB), f.diary
	if f.started++; c.Redis == "" {
		c.Redis = f.redis.Addr
	}
	encoded, _ := json.Marshal(c)
	command := testserver.Self(f.TB, c)
	command.Env = append(command.Env, serviceVariable+"="+string(encoded))
	p := &process{tb: f.TB, addr: c.Listen}
	command.Ready = func(context.Context) (err error) {
		p.client, err = rpc.DialHTTP("tcp", c.Listen)
		return err
	}
	p.Process = testserver.Start(f.TB, command)
	f.Cleanup(func() { _ = p.client.Close() })
	return p
}

func (f *fleet) startMany(n int, c config) (all []*process) {
	for range n {
		all = append(all, f.start(c))
	}
	return all
}

// begin calls a method of the service, and returns a function that waits for its report.
func (p *process) begin(method string, j Job) func() Report {
	r := new(Report)
	call := p.client.Go("Service."+method, j, r, nil)
	return func() Report {
		p.tb.Helper()
		select {
		case <-call.Done:
		case <-time.After(3 * testserver.Patience):
			p.tb.Fatalf("%s never returned", method)
		}
		if call.Error != nil {
			p.tb.Fatalf("%s: %v", method, call.Error)
		}
		return *r
	}
}

func (p *process) do(method string, j Job) Report {
	p.tb.Helper()
	return p.begin(method, j)()
}

func together(all []*process, method string, j Job) (reports []Report) {
	var waits []func() Report
	for _, p := range all {
		waits = append(waits, p.begin(method, j))
	}
	for _, wait := range waits {
		reports = append(reports, wait())
	}
	return reports
}

func (f *fleet) notes() []string {
	text, _ := os.ReadFile(f.diary) // there may be none yet
	return strings.Fields(string(text))
}

func (f *fleet) count(note string) (n int) {
	for _, other := range f.notes() {
		if other == note {
			n++
		}
	}
	return n
}

func (f *fleet) await(what string, done func() bool) {
	f.Helper()
	testserver.Await(f.TB, what, func(context.Context) error {
		if !done() {
			return fmt.Errorf("not yet")
		}
		return nil
	})
}

// awaitTickets waits until the one lock in Redis has that many tickets.
func (f *fleet) awaitTickets(n int) {
	f.Helper()
	f.await(fmt.Sprint(n, " tickets"), func() bool {
		keys := f.keys(":lock:")
		return len(keys) == 1 && strings.Count(f.redis.Admin.Get(f.Context(), keys[0]).Val(), ";") == n
	})
}

func (f *fleet) keys(containing string) []string {
	keys, _ := f.redis.Do("KEYS", "tierlock:*"+containing+"*").StringSlice()
	return keys
}

func (f *fleet) commands() int64 { return f.redis.Stat("total_commands_processed") }

func want[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}
