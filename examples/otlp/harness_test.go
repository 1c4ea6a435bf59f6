//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"

	"github.com/tierlock/tierlock/core"
)

const asService = "OTLP_EXAMPLE_AS_SERVICE"

func TestMain(m *testing.M) {
	if os.Getenv(asService) != "" {
		main()
		return
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A collector is the OpenTelemetry Collector's own OTLP receiver, on loopback.
type collector struct {
	env     []string // sends a service's telemetry here
	traces  consumertest.TracesSink
	metrics consumertest.MetricsSink
}

// startCollector takes a value of OTEL_EXPORTER_OTLP_PROTOCOL.
func startCollector(t *testing.T, protocol string) *collector {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	addr := free.Addr().String()
	c := &collector{env: []string{"OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol, "OTEL_EXPORTER_OTLP_ENDPOINT=http://" + addr}}

	factory := otlpreceiver.NewFactory()
	config, settings := factory.CreateDefaultConfig(), receivertest.NewNopSettings(factory.Type())
	endpoint := "protocols::" + strings.TrimSuffix(protocol, "/protobuf") + "::endpoint"
	check(t, confmap.NewFromStringMap(map[string]any{endpoint: addr}).Unmarshal(config))
	_, err = factory.CreateMetrics(t.Context(), settings, config, &c.metrics)
	check(t, err)
	receiver, err := factory.CreateTraces(t.Context(), settings, config, &c.traces) // the same receiver
	check(t, err)

	check(t, free.Close())
	check(t, receiver.Start(t.Context(), componenttest.NewNopHost()))
	t.Cleanup(func() { check(t, receiver.Shutdown(context.Background())) })
	return c
}

// span returns the one span of a trace that has the name, and its service's name.
func (c *collector) span(t *testing.T, traceID, name string) (span ptrace.Span, service string) {
	t.Helper()
	var names []string
	for _, batch := range c.traces.AllTraces() {
		for _, resource := range batch.ResourceSpans().All() {
			for _, scope := range resource.ScopeSpans().All() {
				for _, s := range scope.Spans().All() {
					if s.TraceID().String() != traceID {
						continue
					}
					if s.Name() == name {
						value, _ := resource.Resource().Attributes().Get("service.name")
						return s, value.Str()
					}
					names = append(names, s.Name())
				}
			}
		}
	}
	t.Fatalf("trace %s has no span %s, only %q", traceID, name, names)
	return span, ""
}

func (c *collector) allMetrics() (all []pmetric.Metric) {
	for _, batch := range c.metrics.AllMetrics() {
		for _, resource := range batch.ResourceMetrics().All() {
			for _, scope := range resource.ScopeMetrics().All() {
				for _, metric := range scope.Metrics().All() {
					all = append(all, metric)
				}
			}
		}
	}
	return all
}

// command runs this program with only the given OTEL_* variables.
func command(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], append(args, "-listen", "127.0.0.1:0")...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "OTEL_") })
	cmd.Env = slices.Concat(cmd.Env, env, []string{asService + "=1", "GORACE=atexit_sleep_ms=0"})
	return cmd
}

// A service is this program, in a process of its own.
type service struct {
	t   *testing.T
	url string
	cmd *exec.Cmd
}

func startService(t *testing.T, c *collector, name string, args ...string) *service {
	t.Helper()
	cmd := command(t, append([]string{"OTEL_SERVICE_NAME=" + name}, c.env...), args...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	return &service{t, strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), cmd}
}

// stop presses Ctrl-C, which must flush the telemetry.
func (s *service) stop() {
	s.t.Helper()
	check(s.t, s.cmd.Process.Signal(os.Interrupt))
	check(s.t, s.cmd.Wait())
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// buy sends a purchase in the given trace, and returns at once. The channel
// gets the status, or 0 if ctx ends first.
func (s *service) buy(ctx context.Context, traceID, work, idempotencyKey string) <-chan int {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/products/42/buy?work="+work, nil)
	check(s.t, err)
	req.Header.Set("Traceparent", "00-"+traceID+"-1111111111111111-01")
	if idempotencyKey != "" {
		req.Header.Set("X-Buyer", "ada")
		req.Header.Set("Idempotency-Key", idempotencyKey)
	}
	status := make(chan int, 1)
	go func() {
		defer close(status)
		if resp, err := client.Do(req); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			_ = resp.Body.Close()
			status <- resp.StatusCode
		}
	}()
	return status
}

// await reads the debug handler until it shows what is wanted.
func (s *service) await(wanted func(core.Snapshot) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(2 * time.Millisecond) {
		resp, err := client.Get(s.url + "/debug/tierlock")
		check(s.t, err)
		var now core.Snapshot
		check(s.t, json.NewDecoder(resp.Body).Decode(&now))
		check(s.t, resp.Body.Close())
		if wanted(now) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("still at %+v", now)
		}
	}
}

func held(s core.Snapshot) bool    { return s.Held == 1 }
func awaited(s core.Snapshot) bool { return s.Waiters == 1 }
func queued(s core.Snapshot) bool  { return len(s.Keys) == 1 && s.Keys[0].Remote }
