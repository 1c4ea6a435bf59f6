package main

import "errors"

func onceChecks() []check {
	const result = "\x00paid|\xff"
	ran, replayed := OnceReply{Ran: true, Result: result}, OnceReply{Replayed: true, Result: result}
	failed := OnceReply{Ran: true, Error: "failed"}
	return []check{
		{"Once replays a result", func(a, b *process, id string) error {
			return errors.Join(
				a.wantOnce(OnceRequest{Key: lockKey(id), Fingerprint: "order", Result: result}, ran),
				b.wantOnce(OnceRequest{Key: lockKey(id), Fingerprint: "order"}, replayed))
		}},
		{"Once replays an empty result", func(a, b *process, id string) error {
			return errors.Join(
				a.wantOnce(OnceRequest{Key: id}, OnceReply{Ran: true}),
				b.wantOnce(OnceRequest{Key: id}, OnceReply{Replayed: true}))
		}},
		{"Once refuses another fingerprint", func(a, b *process, id string) error {
			return errors.Join(
				a.wantOnce(OnceRequest{Key: id, Fingerprint: "order", Result: result}, ran),
				b.wantOnce(OnceRequest{Key: id, Fingerprint: "refund"}, OnceReply{Error: "mismatch"}))
		}},
		{"Once does not repeat a failure", func(a, b *process, id string) error {
			return errors.Join(
				a.wantOnce(OnceRequest{Key: id, Fail: true}, failed),
				b.wantOnce(OnceRequest{Key: id}, OnceReply{Error: "unknown"}))
		}},
		{"Once runs afresh after a retryable failure", func(a, b *process, id string) error {
			return errors.Join(
				a.wantOnce(OnceRequest{Key: id, Retryable: true}, failed),
				b.wantOnce(OnceRequest{Key: id, Result: result}, ran),
				a.wantOnce(OnceRequest{Key: id}, replayed))
		}},
		{"Once sees a running attempt", func(a, b *process, id string) error {
			return a.whilePaused(
				func() error { return a.wantOnce(OnceRequest{Key: id, Result: result, Pause: true}, ran) },
				func() error { return b.wantOnce(OnceRequest{Key: id}, OnceReply{Error: "busy"}) })
		}},
	}
}

func (p *process) wantOnce(req OnceRequest, want OnceReply) error {
	got, err := call[OnceReply](p, "Once", req)
	if err == nil && got != want {
		return incompatible("Once", got, want)
	}
	return err
}
