package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"
)

// An outbox sends the charges that purchases have committed. It may send one twice, as
// when its process dies, so each has an idempotency key of its own for the provider.
type outbox struct {
	db       *sql.DB
	provider string // a URL, or "" to log the charges
}

const (
	// takeCharge hides a charge from the other processes for longer than a call may take.
	takeCharge = `UPDATE outbox SET due = now() + interval '30 seconds'
		WHERE order_id = (SELECT order_id FROM outbox WHERE due <= now() ORDER BY due LIMIT 1 FOR UPDATE SKIP LOCKED)
		RETURNING order_id, cents, key`
	chargeTimeout = 10 * time.Second

	// settleOrder also puts the units of a declined order back. A second run does nothing.
	settleOrder = `WITH sent AS (DELETE FROM outbox WHERE order_id = $1 RETURNING order_id),
		settled AS (UPDATE orders SET state = $2 FROM sent WHERE id = order_id RETURNING product, units, state)
		UPDATE products SET stock = stock + units FROM settled WHERE id = product AND state = 'declined'`
)

// relay sends charges until ctx ends.
func (o outbox) relay(ctx context.Context) {
	for ctx.Err() == nil {
		err := o.sendNext(ctx)
		if err == nil {
			continue
		}
		if !errors.Is(err, sql.ErrNoRows) && ctx.Err() == nil {
			slog.Warn("a charge will be sent again", "error", err)
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

// sendNext returns [sql.ErrNoRows] if no charge is due. It holds no connection during the call.
func (o outbox) sendNext(ctx context.Context) error {
	var order, cents int64
	var key string
	if err := o.db.QueryRowContext(ctx, takeCharge).Scan(&order, &cents, &key); err != nil {
		return err
	}
	state, err := o.charge(ctx, key, fmt.Sprintf(`{"order":%d,"cents":%d}`, order, cents))
	if err == nil {
		_, err = o.db.ExecContext(ctx, settleOrder, order, state)
	}
	return err
}

// charge returns the order's new state.
func (o outbox) charge(ctx context.Context, key, body string) (state string, err error) {
	if o.provider == "" {
		slog.Info("charged", "key", key, "charge", body)
		return "paid", nil
	}
	ctx, cancel := context.WithTimeout(ctx, chargeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, o.provider, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode/100 == 2:
		return "paid", nil
	case response.StatusCode == http.StatusPaymentRequired:
		return "declined", nil
	}
	return "", fmt.Errorf("the provider answered %s", response.Status)
}
