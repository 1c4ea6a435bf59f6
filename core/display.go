package core

import (
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A KeyDisplay says how telemetry shows keys. See [WithTelemetryKeys].
type KeyDisplay int

const (
	// KeysPlain shows a key as it is, escaped as in Go source if it isn't UTF-8.
	KeysPlain KeyDisplay = iota
	// KeysHashed shows the first 16 hex digits of a key's SHA-256. Whoever can
	// guess a key can still recognise it.
	KeysHashed
	// KeysOmitted shows no keys.
	KeysOmitted
)

// maxLabelLen bounds names and error texts in telemetry.
const maxLabelLen = 256

// show returns a key as telemetry may have it, which is empty if it may not.
func (d KeyDisplay) show(key string) string {
	switch d {
	case KeysHashed:
		sum := sha256.Sum256([]byte(key))
		return hex.EncodeToString(sum[:8])
	case KeysOmitted:
		return ""
	}
	if utf8.ValidString(key) {
		return key
	}
	quoted := strconv.Quote(key)
	return quoted[1 : len(quoted)-1]
}

// forOnce is the display of idempotency keys, which work like passwords.
func (d KeyDisplay) forOnce() KeyDisplay { return max(d, KeysHashed) }

func (l *Locker) keyAttr(key string) slog.Attr {
	return slog.String("key", l.keyDisplay.show(key))
}

func (l *Locker) onceKeyAttr(key string) slog.Attr {
	return slog.String("key", l.keyDisplay.forOnce().show(key))
}

// label makes any text short and valid UTF-8, without which an exporter may drop
// a whole batch.
func label(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxLabelLen)], "\uFFFD")
}
