package middleware

import (
	"slices"

	"github.com/tierlock/tierlock/core"
)

// A template makes the keys of one WithKey.
type template struct {
	name  string
	parts []Part
	list  int // the index of the part that is a list, or -1
}

func (t template) keys(r *Request) (keys []string, err error) {
	var room [4]string
	values, elements := room[:0], []string(nil)
	for i, part := range t.parts {
		var value string
		if i == t.list {
			elements, err = part.values(r)
		} else {
			value, err = part.value(r)
		}
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	if t.list < 0 {
		return []string{core.Key(t.name, values...)}, nil
	}
	// A repeated element counts once. Counting first keeps a long list from
	// being multiplied by the other parts.
	elements = slices.Compact(slices.Sorted(slices.Values(elements)))
	if len(elements) > core.MaxKeys {
		return nil, invalidKey("%s", keyProblem(elements))
	}
	for _, values[t.list] = range elements {
		keys = append(keys, core.Key(t.name, values...))
		if len(keys[len(keys)-1]) > core.MaxKeyLen {
			return nil, invalidKey("%s", keyProblem(keys))
		}
	}
	return keys, nil
}
