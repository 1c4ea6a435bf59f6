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
			elements, err = t.elements(r)
		} else {
			if value, err = part.value(r); err == nil {
				err = checkValueLength(value)
			}
		}
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	if t.list < 0 {
		return []string{core.Key(t.name, values...)}, nil
	}
	for _, values[t.list] = range elements {
		keys = append(keys, core.Key(t.name, values...))
		if len(keys[len(keys)-1]) > core.MaxKeyLen {
			return nil, invalidKey("%s", keyProblem(keys))
		}
	}
	return keys, nil
}

// elements returns the distinct values of the list, in order. It stops at the first
// that is too many, so a long list is never copied or multiplied by the other parts.
func (t template) elements(r *Request) (elements []string, err error) {
	part := t.parts[t.list]
	values, err := part.list(r)
	if err != nil {
		return nil, err
	}
	elements = make([]string, 0, min(len(values), core.MaxKeys))
	for _, value := range values {
		if value, err = part.element(r, value); err != nil {
			return nil, err
		}
		if err := checkValueLength(value); err != nil {
			return nil, err
		}
		switch at, repeated := slices.BinarySearch(elements, value); {
		case repeated:
		case len(elements) == core.MaxKeys:
			return nil, invalidKey("The request names %d keys or more, and must name 1 to %d.", core.MaxKeys+1, core.MaxKeys)
		default:
			elements = slices.Insert(elements, at, value)
		}
	}
	return elements, nil
}

// checkValueLength refuses a value that no key has room for, before a key copies it.
func checkValueLength(value string) error {
	if len(value) > core.MaxKeyLen {
		return invalidKey("The request names a key of more than %d bytes, and a key has 1 to %d.", len(value), core.MaxKeyLen)
	}
	return nil
}
