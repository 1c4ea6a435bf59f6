package zklease

import (
	"errors"
	"testing"
)

// Other releases use the same nodes, so none of these strings may change.
func TestGoldenLayout(t *testing.T) {
	for _, c := range []struct{ root, namespace, key, want string }{
		{"/tierlock", "shop", "stock:42", "/tierlock/v1/shop/stock%3A42"},
		{"/apps//locks/", "a/b", "/products/42", "/apps/locks/v1/a%2Fb/%2Fproducts%2F42"},
		{"/", "..", ".", "/v1/%2E%2E/%2E"},
		{"/t", "A b", "aZ09-_~ +%*\x00\xffé", "/t/v1/A+b/aZ09-_~+%2B%25%2A%00%FF%C3%A9"},
	} {
		base, err := namespacePath(c.root, c.namespace)
		must(t, err)
		if got := queuePath(base, c.key); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
	for shared, want := range map[bool]string{
		false: "x-ff00000000000abc-000000000000002a-0000000107",
		true:  "s-ff00000000000abc-000000000000002a-0000000107",
	} {
		if got := ticketPrefix(shared, 0xff00000000000abc, 42) + "0000000107"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if got, err := parseEntry(want); err != nil || got != (queueEntry{want, shared, 107}) {
			t.Errorf("parsePlace(%s) = %+v, %v", want, got, err)
		}
	}
	if got := parseTrace([]byte("0af7\nfrom a later release")); got != "0af7" {
		t.Errorf("got trace %q, want 0af7", got)
	}
}

func TestBlocker(t *testing.T) {
	// A server lists children in no order.
	queue := []string{"x-a-1-0000000012", "s-b-1-0000000003", "s-a-2-0000000010", "s-c-1-0000000000", "x-c-2-0000000004", "s-b-2-0000000009"}
	for name, want := range map[string]string{
		"s-c-1-0000000000": "",
		"s-b-1-0000000003": "",
		"x-c-2-0000000004": "s-b-1-0000000003",
		"s-b-2-0000000009": "x-c-2-0000000004",
		"s-a-2-0000000010": "x-c-2-0000000004",
		"x-a-1-0000000012": "s-a-2-0000000010",
	} {
		p, err := parseEntry(name)
		must(t, err)
		if got, _, err := p.blocker(queue); err != nil || got != want {
			t.Errorf("%s waits for %q, %v; want %q", name, got, err, want)
		}
	}
}

func TestEpochLimit(t *testing.T) {
	must(t, checkEpoch(1))
	must(t, checkEpoch(2_097_151<<32|0xffffffff))
	wantError(t, checkEpoch(2_097_152<<32), errors.ErrUnsupported)
	wantError(t, checkEpoch(0), errors.ErrUnsupported)
}
