package core

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxKeyLen is the most bytes that a key may have.
	MaxKeyLen = 1024
	// MaxKeys is the most distinct keys that [Locker.LockAll] takes.
	MaxKeys = 1000
)

var keyEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

// Key joins a name and its parts with colons: Key("stock", "42") is "stock:42".
// It percent-encodes each "%" and ":" within them, so different arguments
// never give the same key.
func Key(name string, parts ...string) string {
	size := len(name)
	for _, part := range parts {
		size += 1 + len(part)
	}
	var key strings.Builder
	key.Grow(size)
	key.WriteString(keyEscaper.Replace(name))
	for _, part := range parts {
		key.WriteByte(':')
		key.WriteString(keyEscaper.Replace(part))
	}
	return key.String()
}

func checkKey(key string) error {
	switch {
	case key == "":
		return fmt.Errorf("%w: it is empty, and must have 1 to %d bytes", ErrInvalidKey, MaxKeyLen)
	case len(key) > MaxKeyLen:
		return fmt.Errorf("%w: %.32q... has %d bytes, and the limit is %d", ErrInvalidKey, key, len(key), MaxKeyLen)
	}
	return nil
}

// orderKeys returns the distinct keys in the order in which every process
// takes them. That order must never change, or two releases could deadlock.
func orderKeys(keys []string) ([]string, error) {
	ordered := slices.Compact(slices.Sorted(slices.Values(keys)))
	if len(ordered) == 0 || len(ordered) > MaxKeys {
		return nil, fmt.Errorf("%w: got %d distinct keys, and there must be 1 to %d", ErrInvalidKey, len(ordered), MaxKeys)
	}
	for _, key := range ordered {
		if err := checkKey(key); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}
