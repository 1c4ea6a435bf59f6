CREATE TABLE IF NOT EXISTS "tierlock_locks" (
    namespace  bytea    NOT NULL,
    name       bytea    NOT NULL,
    format     smallint NOT NULL,
    queue      text     NOT NULL,
    epoch      bigint   NOT NULL,
    trace      text     NOT NULL,
    moved_at   bigint   NOT NULL,
    expires_at bigint   NOT NULL,
    PRIMARY KEY (namespace, name)
) WITH (fillfactor = 50);

CREATE TABLE IF NOT EXISTS "tierlock_records" (
    namespace  bytea    NOT NULL,
    name       bytea    NOT NULL,
    format     smallint NOT NULL,
    data       bytea    NOT NULL,
    digest     bytea    NOT NULL,
    live_until bigint   NOT NULL,
    expires_at bigint   NOT NULL,
    PRIMARY KEY (namespace, name),
    UNIQUE (expires_at, namespace, name)
);
