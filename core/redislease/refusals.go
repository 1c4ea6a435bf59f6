package redislease

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A refusal is the reason for an error that Redis, or a proxy in front of it, replied with.
// There are no codes for these, so they are known by their wording.
type refusal uint8

const (
	notRefused refusal = iota // or not in a way that is told apart from an outage
	refusedForMemory
	refusedSlots   // the keys are not in one slot
	refusedKey     // by an ACL
	refusedSize    // of an argument
	refusedCommand // it is turned off, or denied by an ACL
)

// wordings are in lower case, and the first that an error contains counts.
var wordings = []struct {
	refusal refusal
	phrases []string
}{
	// These pass, though their text may say that something is disabled or not allowed.
	{notRefused, []string{"misconf ", "readonly ", "wrongpass ", "denied redis", "denied valkey"}},
	{refusedForMemory, []string{"oom command"}},
	{refusedSlots, []string{"crossslot", "cross-slot", "cross slot", "same slot", "same hash slot", "single slot", "same shard", "same node"}},
	{refusedKey, []string{"no permissions to access", "can't access at least one of the keys"}},
	{refusedSize, []string{"invalid bulk length", "proto-max-bulk-len"}},
	{refusedCommand, []string{
		"noperm", "no permissions", "can't run this command", "unknown command", "unknown redis command", "unknown valkey command",
		"not support", "unsupported", "disabled", "not allowed", "bad lua script",
	}},
}

func refusalOf(err error) refusal {
	if err == nil {
		return notRefused
	}
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return notRefused
	}
	text := strings.ToLower(withoutArguments(reply))
	for _, w := range wordings {
		if slices.ContainsFunc(w.phrases, func(phrase string) bool { return strings.Contains(text, phrase) }) {
			return w.refusal
		}
	}
	return notRefused
}

// withoutArguments leaves out what Redis quotes of a command that it does not know.
func withoutArguments(err error) string {
	text, _, _ := strings.Cut(err.Error(), ", with args")
	return text
}

// explain returns o's error for a script that failed with err. Where trying again
// won't help, it says what to change.
func (o *op) explain(err error, why refusal) error {
	switch why {
	case refusedForMemory:
		return errFull
	case refusedSlots:
		return unsupported(err, "the proxy must route keys by their hash tags")
	case refusedKey:
		return unsupported(err, fmt.Sprintf("the ACL must cover %q and the epoch counters: "+
			"allow ~tierlock:*, or give redislease.WithPrefix a prefix that it allows", o.key))
	case refusedSize:
		return o.tooLarge(err)
	case refusedCommand:
		return unsupported(err, "the server and the ACL must allow EVAL and EVALSHA and, in scripts, GET, MGET, SET, DEL, PTTL, PERSIST and TIME")
	default:
		return err
	}
}

func (o *op) tooLarge(err error) error {
	return unsupported(err, fmt.Sprintf("a record of %d bytes is too large: "+
		"store less, or raise proto-max-bulk-len and client-query-buffer-limit", len(o.args[1])))
}

func unsupported(err error, remedy string) error {
	return fmt.Errorf("redislease: Redis refused the call (%s); %s: %w", withoutArguments(err), remedy, errors.ErrUnsupported)
}
