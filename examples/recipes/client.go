package recipes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

var errLookItUp = errors.New("the request may have taken effect, so look it up before using a new key")

// post sends a request until it has a final answer. Give ctx a deadline within the key's retention.
func post(ctx context.Context, client *http.Client, url, key string, body []byte) (status int, answer []byte, err error) {
	for backoff := 100 * time.Millisecond; ; backoff = min(2*backoff, 5*time.Second) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
		if err != nil {
			return 0, nil, err
		}
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Idempotency-Key", key)

		wait := backoff + rand.N(backoff)
		resp, err := client.Do(req)
		if err == nil {
			answer, err = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
		if err == nil {
			if again, err := judge(resp, answer); !again {
				return resp.StatusCode, answer, err
			}
			seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
			wait, err = max(wait, time.Duration(seconds)*time.Second), errors.New(resp.Status)
		}
		if !sleep(ctx, wait) {
			return 0, nil, fmt.Errorf("%w: %w; the last try: %w", errLookItUp, ctx.Err(), err)
		}
	}
}

// judge says whether to send a request again, or why its answer is not the handler's.
func judge(resp *http.Response, answer []byte) (again bool, err error) {
	var refusal struct{ Code string }
	if resp.Header.Get("Content-Type") == "application/problem+json" {
		_ = json.Unmarshal(answer, &refusal) // with no code, the status decides
	}
	switch {
	case refusal.Code == "outcome_unknown", refusal.Code == "response_not_stored":
		return false, fmt.Errorf("%w: %s", errLookItUp, refusal.Code)
	case resp.Header.Get("Idempotent-Replayed") == "true":
		return false, nil // it will not change, even if it is a 5xx
	case refusal.Code == "lock_busy", refusal.Code == "lock_timeout", refusal.Code == "request_in_progress":
		return true, nil // any other 409 is the handler's answer, such as "sold out"
	}
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= 500 && refusal.Code != "misconfigured", nil
}
