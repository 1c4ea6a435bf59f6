package testserver

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
)

const childVariable = "TIERLOCK_TEST_CHILD"

// Self returns a command that runs the current test, and no other, in a second
// process. There, [Child] returns config.
func Self[Config any](tb testing.TB, config Config) Command {
	tb.Helper()
	path, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		tb.Fatal(err)
	}
	levels := strings.Split(tb.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	return Command{
		Path: path,
		Args: []string{"-test.run=" + strings.Join(levels, "/")},
		// A child is killed in the end, so it must report a race by dying of it.
		Env: []string{childVariable + "=" + string(encoded), "GORACE=halt_on_error=1 atexit_sleep_ms=0"},
	}
}

// Child reports whether this process was started from [Self], and with what.
// A test asks before it starts anything.
func Child[Config any](tb testing.TB) (config Config, ok bool) {
	tb.Helper()
	encoded, ok := os.LookupEnv(childVariable)
	if !ok {
		return config, false
	}
	if err := json.Unmarshal([]byte(encoded), &config); err != nil {
		tb.Fatal(err)
	}
	return config, true
}
