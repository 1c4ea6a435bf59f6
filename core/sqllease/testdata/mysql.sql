CREATE TABLE IF NOT EXISTS `tierlock_locks` (
    namespace  VARBINARY(128)  NOT NULL,
    name       VARBINARY(1024) NOT NULL,
    format     SMALLINT        NOT NULL,
    queue      MEDIUMBLOB      NOT NULL,
    epoch      BIGINT          NOT NULL,
    trace      VARBINARY(64)   NOT NULL,
    moved_at   BIGINT          NOT NULL,
    expires_at BIGINT          NOT NULL,
    PRIMARY KEY (namespace, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS `tierlock_records` (
    namespace  VARBINARY(128)  NOT NULL,
    name       VARBINARY(1024) NOT NULL,
    format     SMALLINT        NOT NULL,
    data       LONGBLOB        NOT NULL,
    digest     BINARY(32)      NOT NULL,
    live_until BIGINT          NOT NULL,
    expires_at BIGINT          NOT NULL,
    PRIMARY KEY (namespace, name),
    KEY (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
