package record

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
)

// Stored records outlive a release, so this must always decode.
var golden = "0164" + strings.Repeat("aa", 16) + strings.Repeat("bb", 32) + strings.Repeat("cc", 25) + "00ff6f6b" + "5122739f"

func TestGolden(t *testing.T) {
	want := Record{
		State:       Done,
		Attempt:     [16]byte(bytes.Repeat([]byte{0xaa}, 16)),
		Fingerprint: [32]byte(bytes.Repeat([]byte{0xbb}, 32)),
		Span:        [25]byte(bytes.Repeat([]byte{0xcc}, 25)),
		Result:      []byte("\x00\xffok"),
	}
	data := want.Encode()
	if got := hex.EncodeToString(data); got != golden {
		t.Fatalf("encoded as %s", got)
	}
	if got, err := Decode(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded as %+v, %v", got, err)
	}
	if states := string([]State{Running, Done, Failed, Released}); states != "rdfx" {
		t.Errorf("the states are %q", states)
	}
}

func TestOnlyAClaimHasAMark(t *testing.T) {
	for stored, want := range map[string]Mark{
		"rt": Transactional, "rr": TransactionalRerun, "r": Unmarked, "rtt": Unmarked, "dt": Unmarked, "ft": Unmarked,
	} {
		if r := (Record{State: State(stored[0]), Result: []byte(stored[1:])}); r.Mark() != want {
			t.Errorf("%q has the mark %q, want %q", stored, r.Mark(), want)
		}
	}
}

func TestAnyDamageIsRefused(t *testing.T) {
	data, _ := hex.DecodeString(golden)
	for i := range data {
		changed := bytes.Clone(data)
		changed[i]++
		for _, damaged := range [][]byte{changed, data[:i]} {
			if _, err := Decode(damaged); err == nil {
				t.Errorf("%x was accepted", damaged)
			}
		}
	}
	for cause, data := range map[string][]byte{"version 2": {2}, "unknown state": (&Record{State: 'z'}).Encode()} {
		if _, err := Decode(data); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

func FuzzDecode(f *testing.F) {
	data, _ := hex.DecodeString(golden)
	f.Add(data)
	f.Add((&Record{State: Running}).Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, err := Decode(data); err == nil && !bytes.Equal(r.Encode(), data) {
			t.Errorf("it encodes again as %x", r.Encode())
		}
	})
}
