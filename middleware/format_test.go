package middleware

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
)

// Two releases run side by side, so no value in these golden tests may change.

func TestResourceKeyGolden(t *testing.T) {
	for path, want := range map[string]string{
		"/products/42":                "/products/42",
		"products//+042/":             "/products/42",
		"/Products/./x/../-007":       "/products/-7",
		"/p/-0":                       "/p/0",
		"/p/0123456789012345678901":   "/p/123456789012345678901",
		"/p/1.0":                      "/p/1.0",
		"/p/%41%2541":                 "/p/a%41",
		"/p/a%2Fb":                    "/p/a/b",
		"/p/100%":                     "/p/100%",
		"/p/%FF":                      "/p/\xff",
		"/p/ΟΔΟΣ/οδος/\u212aelvin/İı": "/p/οδοσ/οδοσ/kelvin/ii",
	} {
		if got := ResourceKey(path); got != want {
			t.Errorf("ResourceKey(%q) = %q, want %q", path, got, want)
		}
	}
}

func TestRecordKeyGolden(t *testing.T) {
	for want, of := range map[string][2]string{
		"http:1:ba0b1bef8ca142be92bc77a9cb94b8c8325f478dc257bc2dbf83c068bf388be2": {"ann", "key"},
		"http:1:dd6c6ffa07889a9173350da6959047084ed2daaf7ed0b1b8365c904e7c8c2084": {"", "key"},
	} {
		if got := RecordKey(of[0], of[1]); got != want {
			t.Errorf("RecordKey(%q) = %s", of, got)
		}
	}
}

func TestFingerprintGolden(t *testing.T) {
	const parts = "--x\r\nContent-Disposition: form-data; name=\"b\"\r\n\r\n2\r\n" +
		"--x\r\nContent-Disposition: form-data; name=\"a\"; filename=\"f\"\r\n\r\n1\r\n--x--\r\n"
	for _, c := range []struct{ target, contentType, body, want string }{
		{"/orders", "", "", "85c0f6986fd409b0e9820892e228a2c2306c2370cffe1a23b449fba42abefb4a"},
		{"/a%2Fb/%C3%A9?b=2&a=1", "text/plain", "text", "98b0c6879fc24025e8d315b8151471828d4bdff238503f5de04040a605e30266"},
		{"/orders?%zz", "application/json", `{"b":[1.0,true,null,"\ud800"],"A":{"c":"é"}}`, "56ac38b48e1e013bdba688dfd5a634e88c7b8fd223d46d0a10e40ed657b33d36"},
		{"/orders", "application/x-www-form-urlencoded", "b=x+y&a=1", "ba663271f174ea686ebbc4982aee26769649d6213b0351752dceee18a6617d0a"},
		{"/orders", "multipart/form-data; boundary=x", parts, "e843bf96dd6fa7639fc1db6331bee9fae996a1d411ec748449b0a3a1b4b67cc7"},
	} {
		r := httptest.NewRequest(http.MethodPost, c.target, strings.NewReader(c.body))
		r.Header.Set("Content-Type", c.contentType)
		got, err := fingerprint(&newExchange(&Policy{limits: defaultLimits}, nil, Route{}, httptest.NewRecorder(), r).Request)
		if hex.EncodeToString(got) != c.want || err != nil {
			t.Errorf("%s is %x, %v", c.want, got, err)
		}
	}
}

func TestFingerprintOfPartsGolden(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/orders?a=1&b=2", nil)
	got, err := fingerprintOfParts(&newExchange(&Policy{}, nil, Route{}, nil, r).Request, []Part{Query("a"), Query("b")})
	if want := sha256.Sum256([]byte("\x01\x00" + "\x01\x011" + "\x01\x012")); string(got) != string(want[:]) || err != nil {
		t.Errorf("got %x, %v", got, err)
	}
}

var storedGolden = map[string]storedResponse{
	"\x01\x00\x00":     {},
	"\x01\xc9\x01\x00": {status: 201},
	"\x01\xc8\x01\x01\x02" + "\x07Trailer\x00\x01\x03Sum" + "\x0bTrailer:Sum\x01\x01\x017" + "\x01a": {
		status: 200, kept: true, body: []byte("a"),
		headers: []headerChange{{field{"Trailer", []string{"Sum"}}, false}, {field{"Trailer:Sum", []string{"7"}}, true}},
	},
	"\x01\xc9\x01\x01\x03" + "\x04Date\x00\x00" + "\x04Link\x00\x02\x01a\x01b" + "\x04Vary\x01\x01\x01c" + "\x02\x00\xff": {
		status: 201, kept: true, body: []byte{0, 0xff},
		headers: []headerChange{{field{"Date", nil}, false}, {field{"Link", []string{"a", "b"}}, false}, {field{"Vary", []string{"c"}}, true}},
	},
}

func TestStoredResponseGolden(t *testing.T) {
	for data, want := range storedGolden {
		if got := string(want.encode()); got != data {
			t.Errorf("encoded as %q, want %q", got, data)
		}
		if got, err := decodeStored([]byte(data)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q decoded as %+v, %v", data, got, err)
		}
		for end := range len(data) {
			if _, err := decodeStored([]byte(data[:end])); err == nil {
				t.Errorf("%q was accepted", data[:end])
			}
		}
	}
}

// forbidden is an adapter whose handler must not run.
type forbidden struct{}

func (forbidden) Route() Route                                      { return Route{Pattern: "/orders"} }
func (forbidden) Value(any) any                                     { return nil }
func (forbidden) Next(http.ResponseWriter, *http.Request, bool) int { panic("the handler ran") }

func TestAnUnreadableResponseIsRefusedAndLogged(t *testing.T) {
	for stored, cause := range map[string]string{"\x02\xc9\x01\x00": "version 2", "\x01\xc9": "corrupt", "": "corrupt"} {
		var log strings.Builder
		l, err := core.New("test", core.InProcess(), core.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		if err != nil {
			t.Fatal(err)
		}
		policy, w, r := NewIdempotent(l, Anyone(), WithRerun()), httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("Idempotency-Key", "key")
		sum, _ := fingerprint(&newExchange(policy, nil, Route{}, w, r).Request)
		_, _, _ = l.Once(t.Context(), RecordKey("", "key"), sum, func(context.Context) ([]byte, error) { return []byte(stored), nil })

		policy.Serve(forbidden{}, w, r)
		if w.Code != 500 || !strings.Contains(w.Body.String(), CodeOutcomeUnknown) || !strings.Contains(log.String(), cause) {
			t.Errorf("%q gave %d %s, and logged %q", stored, w.Code, w.Body, log.String())
		}
		_ = l.Close(t.Context())
	}
}

func FuzzStoredResponse(f *testing.F) {
	for data := range storedGolden {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := decodeStored(data)
		if err != nil {
			return
		}
		if again, err := decodeStored(s.encode()); err != nil || !reflect.DeepEqual(again, s) {
			t.Errorf("%+v came back as %+v, %v", s, again, err)
		}
		if s.kept {
			s.replay(httptest.NewRecorder())
		}
	})
}

// FuzzIdempotencyKey checks that an accepted key is sound, and the same when quoted.
func FuzzIdempotencyKey(f *testing.F) {
	for _, line := range []string{"a", ` "a \" b" `, `a, "a"`, `"a`, `"\`, ","} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		key, err := parseKey([]string{line})
		if err != nil {
			return
		}
		quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(key) + `"`
		if again, err := parseKey([]string{" " + quoted, line}); key == "" || len(key) > 255 || again != key || err != nil {
			t.Errorf("%q gave %q, and then %q, %v", line, key, again, err)
		}
	})
}

// FuzzResourceKey checks that a route and ResourceKey agree on any parameter.
func FuzzResourceKey(f *testing.F) {
	for _, value := range []string{"042", "%41", "a/../B", "\xff", "ſ"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		got := Route{Pattern: "/p/:id/buy", Params: []RouteParam{{"id", value}}}.resourceKey()
		if want := ResourceKey("/p/" + url.PathEscape(value)); got != want {
			t.Errorf("the route gave %q, and ResourceKey %q", got, want)
		}
	})
}

// FuzzCanonicalJSON checks that white space never counts, and that two texts with
// one canonical form mean the same to encoding/json.
func FuzzCanonicalJSON(f *testing.F) {
	f.Add(`{"a":1,"b":[null,"\u00e9"]}`, `{"b":[null,"é"],"a":1}`)
	f.Add(`{"a":1,"a":2}`, `{"a":2,"a":1}`)
	f.Fuzz(func(t *testing.T, a, b string) {
		form := jsonFingerprint(t, a)
		if !json.Valid([]byte(a)) {
			return
		}
		if jsonFingerprint(t, "\r\n "+a+"\t") != form {
			t.Errorf("white space changed %q", a)
		}
		if jsonFingerprint(t, b) == form {
			var x, y any
			_, _ = json.Unmarshal([]byte(a), &x), json.Unmarshal([]byte(b), &y)
			if !reflect.DeepEqual(x, y) {
				t.Errorf("%q and %q have one form", a, b)
			}
		}
	})
}
