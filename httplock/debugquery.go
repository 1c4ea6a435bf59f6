package httplock

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// This file turns what an operator typed or pasted into the keys that it may mean.

// debugHeader has the same parameters as the URL's query. The page uses it, since a caller
// may be a credential, and URLs go to access logs.
const debugHeader = "Tierlock-Query"

// maxTyped fits the longest key with every byte escaped.
const maxTyped = 8 * core.MaxKeyLen

func debugQuery(r *http.Request) (q core.SurveyQuery, err error) {
	params, err := url.ParseQuery(r.Header.Get(debugHeader))
	if err != nil {
		return q, fmt.Errorf("the %s header must be written as a URL's query is: %w", debugHeader, err)
	}
	inURL := r.URL.Query()
	for _, name := range []string{"find", "once_key", "idempotency_key", "caller"} {
		if !params.Has(name) {
			params.Set(name, inURL.Get(name))
		}
		if n := len(params.Get(name)); n > maxTyped {
			return q, fmt.Errorf("%s has %d bytes, and the limit is %d", name, n, maxTyped)
		}
	}
	q.Keys, q.OnceKeys = spellings(params.Get("find")), spellings(params.Get("once_key"))

	key, caller := params.Get("idempotency_key"), params.Get("caller")
	if key != "" && len(q.OnceKeys) > 0 {
		return q, errors.New("give idempotency_key or once_key, not both")
	}
	for _, key := range distinct(key, strings.TrimSpace(key), headerValue(key)) {
		for _, caller := range slices.Compact([]string{caller, strings.TrimSpace(caller)}) {
			q.OnceKeys = append(q.OnceKeys, middleware.RecordKey(caller, key))
		}
	}
	return q, nil
}

// spellings returns text as it is, without the spaces around it, and without its escapes.
func spellings(text string) []string {
	trimmed := strings.TrimSpace(text)
	return distinct(text, trimmed, keyShownAs(trimmed))
}

// distinct leaves out repeats, and the empty text.
func distinct(texts ...string) (kept []string) {
	for _, text := range texts {
		if text != "" && !slices.Contains(kept, text) {
			kept = append(kept, text)
		}
	}
	return kept
}

var invisibleEscape = regexp.MustCompile(`\\u\{[0-9a-fA-F]{1,6}\}`)

// keyShownAs returns the key that the page would show as text. The page spells out invisible
// characters as \u{202e}, and gets a key that is not UTF-8 escaped as in Go source.
func keyShownAs(text string) string {
	if key, err := strconv.Unquote(`"` + text + `"`); err == nil && !utf8.ValidString(key) {
		return key
	}
	return invisibleEscape.ReplaceAllStringFunc(text, func(escape string) string {
		code, _ := strconv.ParseInt(strings.Trim(escape, `\u{}`), 16, 32) // the pattern allows only what parses
		return string(rune(code))
	})
}

var headerName = regexp.MustCompile(`(?i)^[\w-]*idempotency-key\s*:`)

// headerValue returns the key in a header's line as it may be copied from a log: with the
// header's name or without, bare or in quotes.
func headerValue(line string) string {
	value := strings.TrimSpace(headerName.ReplaceAllString(strings.TrimSpace(line), ""))
	if quoted, err := strconv.QuotedPrefix(value); err == nil && value[0] == '"' {
		value, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it
	}
	return value
}
