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

var (
	//go:embed debug.html
	debugMarkup string
	//go:embed debug.css
	debugStyle string
	//go:embed debug.js
	debugScript string
)

// Debug returns a read-only handler that shows [core.Locker.Survey]: which process
// holds a key, who waits, what became of an idempotency key, and whether the store is
// up. A browser gets a page that refreshes itself, and any other client gets JSON;
// ?format=html and ?format=json choose outright. For JSON, ?find= looks for a key,
// ?idempotency_key= with ?caller= for a request's record, and ?once_key= for that of
// [core.Locker.Once]. A stored result is never shown.
//
// It needs one route, at any path. Mount it in Gin with gin.WrapH, and in Echo
// with echo.WrapHandler. It shows keys and has no authentication of its own, so
// put it behind yours or on a private port.
func Debug(l *core.Locker) http.Handler {
	if l == nil {
		panic("httplock: Debug needs a Locker, and got nil; make one with core.New")
	}
	page, policy := debugPage()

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
			_, _ = w.Write(page)
		case "json":
			query, err := debugQuery(r)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			header.Set("Content-Type", "application/json")
			encoder := json.NewEncoder(w)
			encoder.SetIndent("", "  ")
			_ = encoder.Encode(l.Survey(r.Context(), query))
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

// debugPage puts the style and script in the markup, so that one route serves it all. The
// content security policy lets the browser run those two, and nothing else.
func debugPage() (page []byte, policy string) {
	markup, policy := debugMarkup, "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
	for _, part := range []struct{ element, content string }{{"style", debugStyle}, {"script", debugScript}} {
		// Git may check a file out with CRLF, which a browser hashes as LF.
		content := "\n" + strings.ReplaceAll(part.content, "\r\n", "\n")
		sum := sha256.Sum256([]byte(content))
		markup = strings.Replace(markup, "</"+part.element+">", content+"</"+part.element+">", 1)
		policy += "; " + part.element + "-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return []byte(markup), policy
}
