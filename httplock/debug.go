package httplock

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/tierlock/tierlock/core"
)

//go:embed debug.html
var debugPage string

// Debug returns a read-only handler that shows [core.Locker.Snapshot]: who
// holds what in this process, who waits, and how the back end is doing. A
// browser gets a page that refreshes itself, and any other client gets JSON;
// ?format=html and ?format=json choose outright.
//
// It needs one route, at any path. Mount it in Gin with gin.WrapH, and in Echo
// with echo.WrapHandler. It shows keys and has no authentication of its own, so
// put it behind yours or on a private port.
func Debug(l *core.Locker) http.Handler {
	if l == nil {
		panic("httplock: Debug needs a Locker, and got nil; make one with core.New")
	}
	// The browser may run the page's own script and style, and nothing else.
	policy := "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'" +
		"; script-src " + debugHash("script") + "; style-src " + debugHash("style")

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			header.Set("Allow", "GET, HEAD")
			http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
			return
		}
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Add("Vary", "Accept")

		// A write fails only when the client has left.
		switch debugFormat(r) {
		case "html":
			header.Set("Content-Type", "text/html; charset=utf-8")
			header.Set("Content-Security-Policy", policy)
			_, _ = w.Write([]byte(debugPage))
		case "json":
			header.Set("Content-Type", "application/json")
			encoder := json.NewEncoder(w)
			encoder.SetIndent("", "  ")
			_ = encoder.Encode(l.Snapshot())
		default:
			http.Error(w, "format must be html or json", http.StatusBadRequest)
		}
	})
}

func debugFormat(r *http.Request) string {
	if format := r.URL.Query().Get("format"); format != "" {
		return strings.ToLower(format)
	}
	if strings.Contains(r.Header.Get("Accept"), "text/html") {
		return "html"
	}
	return "json"
}

// debugHash names the content of the page's one element of a kind, for a
// content security policy.
func debugHash(element string) string {
	_, rest, _ := strings.Cut(debugPage, "<"+element+">")
	content, _, _ := strings.Cut(rest, "</"+element+">")
	// Git may check the file out with CRLF, which a browser hashes as LF.
	sum := sha256.Sum256([]byte(strings.ReplaceAll(content, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
