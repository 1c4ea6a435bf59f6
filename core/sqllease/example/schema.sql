-- Copies of the program that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('checkout schema'));

CREATE TABLE IF NOT EXISTS products (
	id    BIGINT PRIMARY KEY,
	cents BIGINT NOT NULL,
	stock INT NOT NULL CHECK (stock >= 0)
);

CREATE TABLE IF NOT EXISTS orders (
	id      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	buyer   TEXT NOT NULL,
	product BIGINT NOT NULL REFERENCES products,
	units   INT NOT NULL,
	state   TEXT NOT NULL DEFAULT 'pending' -- then 'paid' or 'declined'
);

-- The charges that the payment provider has yet to answer.
CREATE TABLE IF NOT EXISTS outbox (
	order_id BIGINT PRIMARY KEY REFERENCES orders,
	cents    BIGINT NOT NULL,
	key      UUID NOT NULL DEFAULT gen_random_uuid(), -- for the provider's Idempotency-Key
	due      TIMESTAMPTZ NOT NULL DEFAULT now()
);

INSERT INTO products SELECT 42, 1999, 100 WHERE NOT EXISTS (SELECT FROM products);
