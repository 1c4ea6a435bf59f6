package systest

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func TestTheThreeShortProgramsShareOneStock(t *testing.T) {
	f, bin := newFleet(t, testredis.Config{}), t.TempDir()
	names := []string{"gin", "echo", "nethttp"}
	build := exec.Command("go", "build", "-o", bin, "./gin", "./echo", "./nethttp")
	build.Dir = "../../../../examples"
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	var addrs []string
	for _, name := range names {
		addr := testserver.Addr(t)
		addrs = append(addrs, addr)
		testserver.Start(t, testserver.Command{
			Path: filepath.Join(bin, name), Args: []string{"-listen", addr, "-redis", f.redis.Addr}, Ready: testserver.Listening(addr),
		})
	}
	buy := func(shop int, password, key string) string {
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+addrs[shop]+"/products/42/buy", nil)
		r.SetBasicAuth("ann", password)
		r.Header.Set("Idempotency-Key", key)
		res, err := client.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		if res.StatusCode != http.StatusCreated {
			return res.Status
		}
		body, _ := io.ReadAll(res.Body)
		return strings.TrimSpace(string(body))
	}

	f.redis.Do("SET", "stock:42", "3")
	for i, name := range names {
		want(t, name+", to a stranger", buy(i, "guess", name), "401 Unauthorized")
		for retry := range names {
			want(t, "the purchase on "+name, buy((i+retry)%len(names), "secret", name), fmt.Sprintf(`{"left":%d}`, 2-i))
		}
	}
	for i, name := range names {
		want(t, name+", when sold out", buy(i, "secret", name+" again"), "409 Conflict")
	}
}
