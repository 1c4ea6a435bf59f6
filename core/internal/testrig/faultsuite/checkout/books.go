package checkout

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlock/tierlock/middleware"
)

// products is small, so that buyers meet at locks and at rows.
const products = 2

// tables is the prefix of a run's tables. No order has a unique key, so that a second would show.
type tables string

func (t tables) create(db *sql.DB) error {
	statements := []string{
		"CREATE TABLE %s_stock (product int PRIMARY KEY, sold int)",
		"CREATE TABLE %s_orders (ref varchar(32), receipt varchar(32), product int)",
		"CREATE TABLE %s_outbox (receipt varchar(32))",
	}
	for product := range products {
		statements = append(statements, "INSERT INTO %s_stock VALUES ("+fmt.Sprint(product)+", 0)")
	}
	for _, text := range statements {
		if _, err := db.Exec(fmt.Sprintf(text, t)); err != nil {
			return err
		}
	}
	return nil
}

type order struct {
	key, receipt string
	product      int
}

// books are what the tables have.
type books struct {
	orders  []order
	sold    map[int]int    // units, by product
	charges map[string]int // rows of the outbox, by receipt
}

func (t tables) read(db *sql.DB) (books, error) {
	b := books{sold: map[int]int{}, charges: map[string]int{}}
	var o order
	var n int
	each := func(query string, row func(), columns ...any) error {
		rows, err := db.Query(fmt.Sprintf(query, t))
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := rows.Scan(columns...); err != nil {
				return err
			}
			row()
		}
		return rows.Err()
	}
	err := errors.Join(
		each("SELECT ref, receipt, product FROM %s_orders", func() { b.orders = append(b.orders, o) }, &o.key, &o.receipt, &o.product),
		each("SELECT product, sold FROM %s_stock WHERE sold <> 0", func() { b.sold[o.product] = n }, &o.product, &n),
		each("SELECT receipt FROM %s_outbox", func() { b.charges[o.receipt]++ }, &o.receipt))
	return b, err
}

// A Rule is something that must hold after any faults.
type Rule string

// These are all the rules.
const (
	OneOrder     Rule = "each key has exactly one order"
	Success      Rule = "each key ends in a success, and gets no other final answer"
	NeverUnknown Rule = "nobody is told that the outcome is unknown"
	TrueAnswer   Rule = "each success has the receipt of its key's order"
	Balanced     Rule = "each order has one unit of stock and one row of the outbox"
)

// A Violation is a case in which a rule does not hold.
type Violation struct {
	Rule   Rule
	Detail string
}

func check(purchases []purchase, b books) (found []Violation) {
	broke := func(rule Rule, format string, args ...any) {
		found = append(found, Violation{rule, fmt.Sprintf(format, args...)})
	}
	receipts, sold, charges := map[string][]string{}, map[int]int{}, map[string]int{}
	for _, o := range b.orders {
		receipts[o.key] = append(receipts[o.key], o.receipt)
		sold[o.product]++
		charges[o.receipt]++
	}
	if !maps.Equal(sold, b.sold) || !maps.Equal(charges, b.charges) {
		broke(Balanced, "ordered %v, sold %v, and %d receipts in the outbox", sold, b.sold, len(b.charges))
	}
	for _, p := range purchases {
		if len(receipts[p.key]) != 1 {
			broke(OneOrder, "%s has the orders %v after %v", p.key, receipts[p.key], p.answers)
		}
		if !slices.ContainsFunc(p.answers, answer.success) {
			broke(Success, "%s got %v", p.key, p.answers)
		}
		for _, a := range p.answers {
			switch {
			case a.code == middleware.CodeOutcomeUnknown:
				broke(NeverUnknown, "%s got %v", p.key, p.answers)
			case a.success() && !slices.Contains(receipts[p.key], a.body):
				broke(TrueAnswer, "%s got %q, and has the orders %v", p.key, a.body, receipts[p.key])
			case !a.success() && !a.passing():
				broke(Success, "%s got %v: %s", p.key, a, a.body)
			}
		}
		delete(receipts, p.key)
	}
	for key := range receipts {
		broke(OneOrder, "nobody sent %s", key)
	}
	return found
}
