package ledger

import (
	"context"
	"fmt"
)

const schema = `
	DROP TABLE IF EXISTS products, orders;
	CREATE TABLE products (id int PRIMARY KEY, supply bigint NOT NULL, stock bigint NOT NULL, fence bigint NOT NULL);
	CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, product int NOT NULL, buyer bigint NOT NULL)`

// Reset begins a new sale of that many units. Its checkpoint spares the sale the
// writes that the last one left.
func (l *Ledger) Reset(ctx context.Context, supply int64) error {
	if _, err := l.pool.Exec(ctx, schema); err != nil {
		return err
	}
	if _, err := l.pool.Exec(ctx, "INSERT INTO products VALUES (1, $1, $1, 0)", supply); err != nil {
		return err
	}
	_, err := l.pool.Exec(ctx, "CHECKPOINT")
	return err
}

// Audit returns an error unless the buyers who were told yes, the orders and the
// units gone are one number. It also counts the commits that made those orders.
func (l *Ledger) Audit(ctx context.Context, toldYes int64) (commits int64, err error) {
	var orders, gone int64
	err = l.pool.QueryRow(ctx, `
		SELECT count(*), coalesce(sum(n), 0)::bigint, (SELECT sum(supply - stock)::bigint FROM products)
		FROM (SELECT count(*) AS n FROM orders GROUP BY xmin) AS commits`).Scan(&commits, &orders, &gone)
	if err == nil && (orders != toldYes || gone != toldYes) {
		err = fmt.Errorf("the books do not balance: %d buyers were told yes, there are %d orders, and %d units are gone",
			toldYes, orders, gone)
	}
	return commits, err
}
