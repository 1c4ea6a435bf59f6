CREATE TABLE stock (
	product   BIGINT PRIMARY KEY,
	units     INT NOT NULL,
	per_buyer INT NOT NULL, -- the most that one buyer may have
	fence     BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE orders (
	product   BIGINT NOT NULL,
	buyer     TEXT NOT NULL CHECK (length(buyer) <= 64),
	reference TEXT NOT NULL, -- the idempotency key
	units     INT NOT NULL,
	PRIMARY KEY (buyer, reference)
);
