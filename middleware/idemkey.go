package middleware

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/tierlock/tierlock/core"
)

const maxIdempotencyKey = 255

// Each completes a sentence that begins with the header's name.
var (
	errKeyEmpty    = errors.New("is empty")
	errKeyConflict = errors.New("has conflicting values")
	errKeyQuotes   = errors.New("is malformed: its quotes must enclose the whole key")
	errKeyEscape   = errors.New(`is malformed: within quotes a backslash must be followed by " or \`)
	errKeyByte     = errors.New("is malformed: it may have only printable ASCII characters")
)

// key returns the request's idempotency key, or "" if it may run without one.
func (m *idempotent) key(r *Request) (string, error) {
	if m.keyPart.one != nil {
		key, err := m.keyPart.one(r)
		if err != nil {
			return "", err
		}
		if key == "" {
			return "", refusal(CodeMissingIdempotencyKey, m.keyPart.missing().Detail, nil)
		}
		if err := checkKeyLength(key); err != nil {
			return "", invalidKey("%s %v.", m.keyPart.name, err)
		}
		return key, nil
	}

	lines := r.Header[m.header]
	if len(lines) == 0 && m.required {
		return "", refusal(CodeMissingIdempotencyKey, fmt.Sprintf("The %s header is required.", m.header), nil)
	}
	key, err := parseKey(lines)
	if err != nil {
		return "", invalidKey("The %s header %v.", m.header, err)
	}
	return key, nil
}

// parseKey reads a key that is bare or quoted as in RFC 8941, whose own grammar
// would reject most bare UUIDs. It may be repeated, on several lines or as the
// list into which a proxy joins them.
func parseKey(lines []string) (key string, err error) {
	for _, rest := range lines {
		for more := true; more; {
			var next string
			if next, rest, more, err = cutKey(rest); err != nil {
				return "", err
			}
			switch {
			case strings.ContainsFunc(next, func(r rune) bool { return r < ' ' || r > '~' }):
				return "", errKeyByte
			case strings.Trim(next, " ") == "":
				return "", errKeyEmpty
			case key != "" && next != key:
				return "", errKeyConflict
			}
			key = next
		}
	}
	return key, checkKeyLength(key)
}

// keyParameters may follow a quoted key (RFC 8941), and are no part of it.
var keyParameters = regexp.MustCompile(`^(?:[ \t]*;[ \t]*[\w*.-]+(?:=(?:%?"(?:[^"\\]|\\.)*"|[^\s",;]+))?)*`)

// cutKey slices a list around its first comma outside quotes.
func cutKey(list string) (key, rest string, more bool, err error) {
	const space = " \t"
	quoted, ok := strings.CutPrefix(strings.TrimLeft(list, space), `"`)
	if !ok {
		if key, rest, more = strings.Cut(list, ","); strings.Contains(key, `"`) {
			return "", "", false, errKeyQuotes
		}
		return strings.Trim(key, space), rest, more, nil
	}
	var text []byte
	for i := 0; i < len(quoted); i++ {
		switch quoted[i] {
		case '"':
			after := quoted[i+1:]
			if strings.Contains(after, ";") {
				after = after[len(keyParameters.FindString(after)):]
			}
			between, rest, more := strings.Cut(after, ",")
			if strings.Trim(between, space) != "" {
				return "", "", false, errKeyQuotes
			}
			return string(text), rest, more, nil
		case '\\':
			if i++; i == len(quoted) || quoted[i] != '"' && quoted[i] != '\\' {
				return "", "", false, errKeyEscape
			}
		}
		text = append(text, quoted[i])
	}
	return "", "", false, errKeyQuotes
}

func checkKeyLength(key string) error {
	if n := utf8.RuneCountInString(key); n > maxIdempotencyKey {
		return fmt.Errorf("is too long: it has %d characters, and the limit is %d", n, maxIdempotencyKey)
	}
	return nil
}

// RecordKey returns the key under which the Idempotent middleware keeps a request's
// record, for [core.Locker.Inspect] and [core.Locker.Forget]. caller is the value of
// the part that names the caller, or "" for [Anyone]. idempotencyKey is the key
// itself, without the quotes that its header may have.
func RecordKey(caller, idempotencyKey string) string {
	// Hashing bounds the size, and keeps a credential that names the caller out of the
	// store. This must never change: two releases would each run the same request.
	d := newDigest()
	d.addText(caller)
	d.addText(idempotencyKey)
	return core.Key("http", "1", hex.EncodeToString(d.sum()))
}
