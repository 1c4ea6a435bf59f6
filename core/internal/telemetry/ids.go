package telemetry

import "encoding/hex"

// SpanIDs returns a span's trace ID and span ID in hex, or nothing if it is not valid.
func SpanIDs(p PackedSpan) (traceID, spanID string) {
	if sc := unpackSpan(p); sc.IsValid() {
		return sc.TraceID().String(), sc.SpanID().String()
	}
	return "", ""
}

// TraceIDs is [SpanIDs] for the Trace of a request to the store.
func TraceIDs(trace string) (traceID, spanID string) {
	if p, err := hex.DecodeString(trace); err == nil && len(p) == len(PackedSpan{}) {
		return SpanIDs(PackedSpan(p))
	}
	return "", ""
}
