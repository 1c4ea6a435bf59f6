package middleware

import (
	"net/url"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ResourceKey returns the key that Lock takes by default for a resource, so
// that code outside HTTP can take the same lock. Give it the path up to the
// route's last parameter, spelled as in a URL: "/products/42".
//
// It undoes percent-encoding once, cleans the path as [path.Clean] does, and
// folds letter case and the spelling of each segment that is an integer.
// A segment that is not valid percent-encoding is taken as it stands.
func ResourceKey(path string) string {
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if decoded, err := url.PathUnescape(segment); err == nil {
			segments[i] = decoded
		}
	}
	return foldPath("/" + strings.Join(segments, "/"))
}

// resourceKey returns the default key, or "" if the route has no parameter.
// It fills in the pattern instead of cutting the request's path, because the
// router may have cleaned or rewritten that.
func (r Route) resourceKey() string {
	var room [128]byte
	key, pattern, found := append(room[:0], r.Prefix...), r.Pattern, false
	for _, param := range r.Params {
		if literal, rest, ok := cutParam(pattern, param.Name); ok {
			key = append(key, strings.ReplaceAll(literal, `\:`, ":")...)
			key = append(key, param.Value...)
			pattern, found = rest, true
		}
	}
	if !found {
		return ""
	}
	return foldPath(string(key))
}

// cutParam slices pattern around the parameter called name.
func cutParam(pattern, name string) (before, after string, found bool) {
	for i := range len(pattern) {
		if pattern[i] == '*' && name == "*" {
			return pattern[:i], pattern[i+1:], true
		}
		rest, named := strings.CutPrefix(pattern[i+1:], name)
		if !named {
			continue
		}
		switch pattern[i] {
		case ':', '*':
			if rest == "" || rest[0] == '/' || rest[0] == '\\' {
				return pattern[:i], rest, true
			}
		case '{':
			if rest != "" && strings.IndexByte("}.:", rest[0]) >= 0 {
				return pattern[:i], afterBrace(rest), true
			}
		}
	}
	return "", "", false
}

// afterBrace returns what follows the brace that closes one opened before s.
func afterBrace(s string) string {
	depth := 1
	for i := range len(s) {
		switch s[i] {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return s[i+1:]
			}
		}
	}
	return ""
}

// foldPath must never change: two releases would lock different keys.
func foldPath(decoded string) string {
	folded := foldCase(path.Clean(decoded))
	var room [128]byte
	key := room[:0]
	for segment := range strings.SplitSeq(strings.TrimPrefix(folded, "/"), "/") {
		if integer, ok := foldInt(segment); ok {
			segment = integer
		}
		key = append(append(key, '/'), segment...)
	}
	if string(key) == folded {
		return folded
	}
	return string(key)
}

// foldCase gives all the cases of a letter one spelling, also where lower case
// alone has two, as Greek sigma does. Bytes that aren't UTF-8 stay as they are.
func foldCase(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf || unicode.IsUpper(r) }) {
		return s
	}
	folded := make([]byte, 0, len(s))
	for i, r := range s {
		if r == utf8.RuneError && !strings.HasPrefix(s[i:], string(utf8.RuneError)) {
			folded = append(folded, s[i])
		} else {
			folded = utf8.AppendRune(folded, unicode.ToLower(unicode.ToUpper(r)))
		}
	}
	return string(folded)
}

// foldInt returns the shortest spelling of a decimal integer of any size.
// It allows spaces around it, since a query turns "+42" into " 42".
func foldInt(s string) (string, bool) {
	s = strings.Trim(s, " ")
	digits, negative := strings.CutPrefix(s, "-")
	if !negative {
		digits = strings.TrimPrefix(s, "+")
	}
	if digits == "" || strings.ContainsFunc(digits, func(r rune) bool { return r < '0' || r > '9' }) {
		return "", false
	}
	switch digits = strings.TrimLeft(digits, "0"); {
	case digits == "":
		return "0", true
	case negative:
		return "-" + digits, true
	default:
		return digits, true
	}
}
