package httplock_test

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// This file drives headless Chromium, by its DevTools protocol over a pipe.

var screenshots = flag.String("screenshots", "", "a folder for pictures of the debug page")

// browserPatience only ends a test that has failed. No test depends on it for speed.
const browserPatience = 30 * time.Second

type browser struct {
	commands *os.File

	mu      sync.Mutex
	replies []chan reply // by the command's ID, less one
}

type reply struct {
	ID            int
	Result, Error json.RawMessage
}

type params = map[string]any

func startBrowser(t *testing.T) *browser {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("TIERLOCK_REQUIRE_SERVERS") == "1" {
			t.Fatal(err)
		}
		t.Skip("chromium is not on PATH")
	}
	ctx, kill := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, chromium,
		"--headless", "--disable-gpu", "--no-first-run", "--user-data-dir="+t.TempDir(), "--remote-debugging-pipe", "--hide-scrollbars",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // or it won't start
	}
	theirIn, commands, err := os.Pipe()
	must(t, err)
	replies, theirOut, err := os.Pipe()
	must(t, err)
	var stderr strings.Builder
	cmd.ExtraFiles, cmd.Stderr, cmd.WaitDelay = []*os.File{theirIn, theirOut}, &stderr, 10*time.Second
	must(t, cmd.Start())
	must(t, theirIn.Close())
	must(t, theirOut.Close())

	b := &browser{commands: commands}
	go b.read(replies)
	t.Cleanup(func() {
		_ = commands.Close() // which tells it to exit
		defer time.AfterFunc(browserPatience, kill).Stop()
		if err := cmd.Wait(); t.Failed() {
			t.Logf("chromium: %v\n%.2000s", err, &stderr)
		}
		kill()
	})
	return b
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *browser) read(pipe *os.File) {
	defer pipe.Close()
	for messages := bufio.NewReader(pipe); ; {
		message, err := messages.ReadBytes(0)
		if err != nil {
			return
		}
		var r reply
		if json.Unmarshal(message[:len(message)-1], &r) == nil && r.ID > 0 { // or else it is an event
			b.mu.Lock()
			b.replies[r.ID-1] <- r
			b.mu.Unlock()
		}
	}
}

// A tab is a page in a window of its own, which always has the focus.
type tab struct {
	*browser
	t       *testing.T
	session string
}

func (b *browser) open(t *testing.T, url string, width int) *tab {
	t.Helper()
	p := &tab{browser: b, t: t}
	var opened struct{ TargetID, SessionID string }
	p.call("Target.createTarget", params{"url": "about:blank", "newWindow": true}, &opened)
	p.call("Target.attachToTarget", params{"targetId": opened.TargetID, "flatten": true}, &opened)
	p.session = opened.SessionID
	t.Cleanup(func() { p.call("Page.close", params{}, nil) })
	p.call("Emulation.setFocusEmulationEnabled", params{"enabled": true}, nil)
	p.resize(width)
	p.call("Page.navigate", params{"url": url}, nil)
	p.await(`document.querySelector("main")?.hidden === false`)
	return p
}

func (p *tab) call(method string, with params, result any) {
	p.t.Helper()
	answered := make(chan reply, 1)
	p.mu.Lock()
	p.replies = append(p.replies, answered)
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitzero"`
		Method  string `json:"method"`
		Params  params `json:"params"`
	}{len(p.replies), p.session, method, with})
	p.mu.Unlock()
	must(p.t, err)
	_, err = p.commands.Write(append(command, 0))
	must(p.t, err)
	select {
	case r := <-answered:
		if r.Error != nil {
			p.t.Fatalf("%s: %s", method, r.Error)
		}
		if result != nil {
			must(p.t, json.Unmarshal(r.Result, result))
		}
	case <-time.After(browserPatience):
		p.t.Fatalf("%s: Chromium does not answer", method)
	}
}

func (p *tab) resize(width int) {
	p.t.Helper()
	p.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}, nil)
}

// eval returns the value of a JavaScript expression, as text.
func (p *tab) eval(expression string) string {
	p.t.Helper()
	var r struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	p.call("Runtime.evaluate", params{"expression": "String(" + expression + ")"}, &r)
	if r.ExceptionDetails != nil {
		p.t.Fatalf("%s: %s", expression, r.ExceptionDetails)
	}
	return r.Result.Value
}

func (p *tab) await(condition string) {
	p.t.Helper()
	for start := time.Now(); p.eval(condition) != "true"; time.Sleep(25 * time.Millisecond) {
		if time.Since(start) > browserPatience {
			p.t.Fatalf("never true: %s\nThe page says:\n%s", condition, p.eval("document.body.innerText"))
		}
	}
}

func literal(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func element(selector string) string { return "document.querySelector(" + literal(selector) + ")" }

// shows waits until an element is displayed with all these texts, whatever white space is in them.
func (p *tab) shows(selector string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.await(fmt.Sprintf(`%[1]s?.checkVisibility() && %[1]s.innerText.replace(/\s+/g, " ").includes(%s)`, element(selector), literal(text)))
	}
}

func (p *tab) lacks(selector string, texts ...string) {
	p.t.Helper()
	got := p.eval(element(selector) + ".innerText")
	for _, text := range texts {
		if strings.Contains(got, text) {
			p.t.Errorf("%s has %q:\n%s", selector, text, got)
		}
	}
}

func (p *tab) click(selector string) {
	p.t.Helper()
	var x, y float64
	_, err := fmt.Sscan(p.eval(`(node => {
		node.scrollIntoView({block: "center"});
		const box = node.getClientRects()[0];
		return (box.left + box.width / 2) + " " + (box.top + box.height / 2);
	})(`+element(selector)+`)`), &x, &y)
	must(p.t, err)
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		p.call("Input.dispatchMouseEvent", params{"type": event, "x": x, "y": y, "button": "left", "clickCount": 1}, nil)
	}
}

// fill types over what a field has.
func (p *tab) fill(selector, text string) {
	p.t.Helper()
	p.click(selector)
	p.eval(element(selector) + ".select()")
	p.call("Input.insertText", params{"text": text}, nil)
}

func (p *tab) pressTab() {
	p.t.Helper()
	for _, event := range []string{"rawKeyDown", "keyUp"} {
		p.call("Input.dispatchKeyEvent", params{"type": event, "key": "Tab", "windowsVirtualKeyCode": 9}, nil)
	}
}

// picture saves the whole page, if the test was run with -screenshots.
func (p *tab) picture(name string) {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	width, _ := strconv.Atoi(p.eval("innerWidth"))
	height, _ := strconv.Atoi(p.eval("document.documentElement.scrollHeight"))
	var shot struct{ Data []byte }
	p.call("Page.captureScreenshot", params{
		"captureBeyondViewport": true, "clip": params{"x": 0, "y": 0, "width": width, "height": height, "scale": 1},
	}, &shot)
	must(p.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), shot.Data, 0o600))
}
