package core_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
)

// Two releases must make the same keys, so none of these may change.
func TestKeyGolden(t *testing.T) {
	for key, parts := range map[string][]string{
		"stock":             {"stock"},
		"stock:42":          {"stock", "42"},
		"a%3Ab:c":           {"a:b", "c"},
		"a:b%3Ac":           {"a", "b:c"},
		"a:%253A":           {"a", "%3A"},
		"a::":               {"a", "", ""},
		"a:{É/ \x00\xff}:B": {"a", "{É/ \x00\xff}", "B"},
	} {
		want(t, "Key", core.Key(parts[0], parts[1:]...), key)
	}
}

// FuzzKey shows that parts never run together, by getting them back.
func FuzzKey(f *testing.F) {
	f.Add("stock", "a:b", "%3A")
	f.Add("%", "", ":\xff")
	f.Fuzz(func(t *testing.T, name, a, b string) {
		parts := strings.Split(core.Key(name, a, b), ":")
		for i := range parts {
			parts[i], _ = url.PathUnescape(parts[i])
		}
		if !slices.Equal(parts, []string{name, a, b}) {
			t.Errorf("got back %q", parts)
		}
	})
}
