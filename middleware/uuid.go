package middleware

import (
	"encoding/hex"
	"strings"
)

// UUID is p as a UUID in lower case with hyphens. It takes any letter case, with
// or without hyphens, in braces or after urn:uuid:. Any other text is a 400.
func UUID(p Part) Part {
	return p.convert("UUID", func(value string) (string, error) {
		id, ok := foldUUID(value)
		if !ok {
			return "", invalidKey("%s is not a UUID.", p.name)
		}
		return id, nil
	})
}

func foldUUID(s string) (string, bool) {
	const urn = "urn:uuid:"
	s = strings.TrimSpace(s)
	if len(s) > len(urn) && strings.EqualFold(s[:len(urn)], urn) {
		s = s[len(urn):]
	} else if strings.HasPrefix(s, "{") && strings.HasSuffix(s, "}") {
		s = s[1 : len(s)-1]
	}
	// As in PostgreSQL, a hyphen may follow any group of four digits.
	var id []byte
	for group := range strings.SplitSeq(s, "-") {
		var err error
		if id, err = hex.AppendDecode(id, []byte(group)); err != nil || group == "" || len(group)%4 != 0 {
			return "", false
		}
	}
	if len(id) != 16 {
		return "", false
	}
	s = hex.EncodeToString(id)
	return s[:8] + "-" + s[8:12] + "-" + s[12:16] + "-" + s[16:20] + "-" + s[20:], true
}
