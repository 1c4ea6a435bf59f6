package main

import (
	"io"
	"strings"
	"testing"
)

func TestChoosing(t *testing.T) {
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"-rows", " HTTP, http,"}, "http: tierlock redsync sync.Mutex"},
		{[]string{"-rows=cold,hot", "-contenders=Sync.Mutex, tierlock"}, "cold: tierlock hot: tierlock sync.Mutex"},
		{[]string{"-contenders=get_lock"}, "mysql: GET_LOCK"},
		{[]string{"-rows=stores", "-contenders=two-tier"}, "etcd: two-tier zookeeper: two-tier postgres: two-tier mysql: two-tier"},
		{[]string{"-rows=solo", "-sweep", "-contenders=rueidislock"}, "solo: rueidislock rueidislock"},
		{[]string{"-rows=hot,reads", "-contenders=tierlock,shared,exclusive", "-baseline=v1"}, "hot: tierlock tierlock@v1 reads: shared exclusive shared@v1"},
	} {
		chosen, err := parse(c.args, io.Discard)
		var words []string
		for _, r := range chosen.rows {
			words = append(words, r.name+":")
			for _, contender := range r.contenders {
				words = append(words, contender.name())
			}
		}
		if got := strings.Join(words, " "); got != c.want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", c.args, got, err, c.want)
		}
	}
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for args, want := range map[string]string{
		"-rows=warm":                     `no row is called "warm": choose from buy, buy-1ms`,
		"-rows=,":                        "-rows is empty",
		"-rows=hot -contenders=zk.Lock":  `no contender "zk.lock": choose from redislock`,
		"hot":                            `unexpected argument "hot"`,
		"-duration=2":                    "-duration",
		"-duration=0s":                   "from 10ms",
		"-rounds=0":                      "at least 1",
		"-processes=65":                  "from 1 to 64",
		"-goroutines=-1":                 "from 1 to 10000",
		"-write=p.md -contenders=shared": "-write publishes whole rows",
		"-write=p.md -baseline=HEAD":     "-write publishes whole rows",
		"-write=p.md -goroutines=2":      "-write publishes whole rows",
	} {
		if _, err := parse(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
