//go:build unix

package main

import (
	"context"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

const (
	holderTrace = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
	waiterTrace = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"
	replayTrace = "cccccccccccccccccccccccccccccccc"
)

func expectStatus(t *testing.T, status <-chan int, want int) {
	t.Helper()
	if got := <-status; got != want {
		t.Fatalf("the status is %d, want %d", got, want)
	}
}

func expectLink(t *testing.T, from, to ptrace.Span) {
	t.Helper()
	for _, link := range from.Links().All() {
		if link.TraceID() == to.TraceID() && link.SpanID() == to.SpanID() {
			return
		}
	}
	t.Errorf("none of the %d links of %s leads to %s", from.Links().Len(), from.Name(), to.Name())
}

func startRedis(t *testing.T) *miniredis.Miniredis {
	server := miniredis.RunT(t)
	server.ClockTTL(true)
	return server
}

func TestReceiverGetsSpansLinksAndMetrics(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			c := startCollector(t, protocol)
			shop := startService(t, c, "my-shop")
			holding, hangUp := context.WithCancel(t.Context())
			shop.buy(holding, holderTrace, "1h", "")
			shop.await(held)
			waiter := shop.buy(t.Context(), waiterTrace, "0", "order-1")
			shop.await(awaited)
			hangUp()
			expectStatus(t, waiter, http.StatusOK)
			expectStatus(t, shop.buy(t.Context(), replayTrace, "0", "order-1"), http.StatusOK)
			shop.stop()

			span := func(traceID, name string) ptrace.Span {
				s, service := c.span(t, traceID, name)
				if service != "my-shop" {
					t.Errorf("%s comes from the service %q", name, service)
				}
				return s
			}
			for name, parent := range map[string]string{
				"tierlock.once":       "POST /products/{id}/buy",
				"tierlock.local_wait": "tierlock.once",
				"tierlock.hold":       "tierlock.once",
				"charge card":         "tierlock.hold",
			} {
				if span(waiterTrace, name).ParentSpanID() != span(waiterTrace, parent).SpanID() {
					t.Errorf("%s is not a child of %s", name, parent)
				}
			}
			span(holderTrace, "tierlock.lease_wait")
			span(holderTrace, "tierlock.release")
			hold := span(holderTrace, "tierlock.hold")
			if key, _ := hold.Attributes().Get("tierlock.key"); key.AsString() != "/products/42" {
				t.Errorf("the hold span has %v", hold.Attributes().AsRaw())
			}
			expectLink(t, span(waiterTrace, "tierlock.local_wait"), hold)
			expectLink(t, span(replayTrace, "tierlock.once"), span(waiterTrace, "tierlock.once"))

			var holds uint64
			var exemplars []string
			for _, metric := range c.allMetrics() {
				switch metric.Name() {
				case "tierlock.hold.duration":
					holds = metric.Histogram().DataPoints().At(0).Count()
				case "tierlock.wait.duration":
					for _, point := range metric.Histogram().DataPoints().All() {
						for _, exemplar := range point.Exemplars().All() {
							exemplars = append(exemplars, exemplar.TraceID().String())
						}
					}
				}
			}
			if holds != 2 || !slices.Contains(exemplars, waiterTrace) {
				t.Errorf("got %d holds and the exemplars %q, want 2 and the waiter's trace", holds, exemplars)
			}
		})
	}
}

func TestLinkCrossesProcesses(t *testing.T) {
	c, redis := startCollector(t, "http/protobuf"), startRedis(t)
	a, b := startService(t, c, "a", "-redis", redis.Addr()), startService(t, c, "b", "-redis", redis.Addr())
	holding, hangUp := context.WithCancel(t.Context())
	a.buy(holding, holderTrace, "1h", "")
	a.await(held)
	waiter := b.buy(t.Context(), waiterTrace, "0", "")
	b.await(queued)
	hangUp()
	expectStatus(t, waiter, http.StatusOK)
	a.stop()
	b.stop()

	hold, holder := c.span(t, holderTrace, "tierlock.hold")
	wait, waiting := c.span(t, waiterTrace, "tierlock.lease_wait")
	if holder != "a" || waiting != "b" {
		t.Errorf("%q held and %q waited", holder, waiting)
	}
	expectLink(t, wait, hold)
}

// A wrong name in an alert is silent, so this causes all three troubles, and
// looks for each name that the README's PromQL uses.
func TestAlertsUseNamesThatPrometheusGets(t *testing.T) {
	c, redis := startCollector(t, "http/protobuf"), startRedis(t)
	shop := startService(t, c, "shop", "-redis", redis.Addr())
	holder := shop.buy(t.Context(), holderTrace, "1h", "")
	shop.await(held)
	redis.FlushAll()
	expectStatus(t, holder, http.StatusServiceUnavailable) // once a renewal has found the loss
	redis.SetError("LOADING")
	expectStatus(t, shop.buy(t.Context(), waiterTrace, "0", ""), http.StatusServiceUnavailable)
	shop.stop()
	series := prometheusSeries(t, c.allMetrics())

	readme, err := os.ReadFile("README.md")
	check(t, err)
	alerts := regexp.MustCompile("(?s)```promql\n(.*?)```").FindAllStringSubmatch(string(readme), -1)
	if len(alerts) != 3 {
		t.Fatalf("the README has %d alerts", len(alerts))
	}
	for _, alert := range alerts {
		selectors := regexp.MustCompile(`(tierlock_\w+)(?:\{(.*?)\}|\[| offset| unless)`).FindAllStringSubmatch(alert[1], -1)
		if len(selectors) == 0 {
			t.Errorf("no metric in %s", alert[1])
		}
		for _, selector := range selectors {
			labels, ok := series[selector[1]]
			if !ok {
				t.Errorf("%s is not among %q", selector[1], slices.Sorted(maps.Keys(series)))
			}
			wanted := regexp.MustCompile(`\w+=".*?"`).FindAllString(selector[2], -1)
			for _, by := range regexp.MustCompile(`by \((.*?)\)`).FindAllStringSubmatch(alert[1], -1) {
				wanted = append(wanted, strings.Split(by[1], ", ")...)
			}
			for _, label := range wanted {
				if !slices.Contains(labels, label) {
					t.Errorf("%s has no %s, only %q", selector[1], label, labels)
				}
			}
		}
	}
}

// prometheusSeries translates names with Prometheus's own library. It lists
// each series' labels, both as `name` and as `name="value"`.
func prometheusSeries(t *testing.T, metrics []pmetric.Metric) map[string][]string {
	namer := otlptranslator.NewMetricNamer("", otlptranslator.UnderscoreEscapingWithSuffixes)
	series := map[string][]string{}
	add := func(m pmetric.Metric, kind otlptranslator.MetricType, suffix string, attributes pcommon.Map, labels ...string) {
		name, err := namer.Build(otlptranslator.Metric{Name: m.Name(), Unit: m.Unit(), Type: kind})
		check(t, err)
		for key, value := range attributes.All() {
			label, err := new(otlptranslator.LabelNamer).Build(key)
			check(t, err)
			labels = append(labels, label, label+`="`+value.AsString()+`"`)
		}
		series[name+suffix] = slices.Concat(series[name+suffix], labels, []string{"job"})
	}
	for _, m := range metrics {
		switch {
		case m.Type() == pmetric.MetricTypeHistogram:
			for _, point := range m.Histogram().DataPoints().All() {
				add(m, otlptranslator.MetricTypeHistogram, "_bucket", point.Attributes(), "le")
			}
		case m.Type() == pmetric.MetricTypeSum && m.Sum().IsMonotonic():
			for _, point := range m.Sum().DataPoints().All() {
				add(m, otlptranslator.MetricTypeMonotonicCounter, "", point.Attributes())
			}
		}
	}
	return series
}

func TestBadVariableIsNamed(t *testing.T) {
	output, err := command(t, []string{"OTEL_EXPORTER_OTLP_PROTOCOL=pigeon"}).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "OTEL_* variables: invalid OTLP protocol") {
		t.Errorf("got %v and %q", err, output)
	}
}
