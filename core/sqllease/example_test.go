package sqllease_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/sqllease"
)

func Example() {
	ctx := context.Background()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxIdleConns(16) // with the default of 2, a busy pool keeps reconnecting

	backend := sqllease.New(db, sqllease.PostgreSQL)
	if err := backend.CreateSchema(ctx); err != nil {
		log.Fatal(err)
	}
	locker, err := core.New("shop", backend)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(ctx)

	err = locker.Do(ctx, core.Key("stock", "42"), func(context.Context) error {
		fmt.Println("no other process is here")
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleBackend_Schema() {
	statements, err := sqllease.New(nil, sqllease.MySQL, sqllease.WithTablePrefix("ops.shop")).Schema()
	if err != nil {
		log.Fatal(err)
	}
	for _, statement := range statements {
		fmt.Println(statement)
	}
	// Output:
	// CREATE TABLE IF NOT EXISTS `ops`.`shop_locks` (
	//     namespace  VARBINARY(128)  NOT NULL,
	//     name       VARBINARY(1024) NOT NULL,
	//     format     SMALLINT        NOT NULL,
	//     queue      MEDIUMBLOB      NOT NULL,
	//     epoch      BIGINT          NOT NULL,
	//     trace      VARBINARY(64)   NOT NULL,
	//     moved_at   BIGINT          NOT NULL,
	//     expires_at BIGINT          NOT NULL,
	//     PRIMARY KEY (namespace, name)
	// ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
	// CREATE TABLE IF NOT EXISTS `ops`.`shop_records` (
	//     namespace  VARBINARY(128)  NOT NULL,
	//     name       VARBINARY(1024) NOT NULL,
	//     format     SMALLINT        NOT NULL,
	//     data       LONGBLOB        NOT NULL,
	//     digest     BINARY(32)      NOT NULL,
	//     live_until BIGINT          NOT NULL,
	//     expires_at BIGINT          NOT NULL,
	//     PRIMARY KEY (namespace, name),
	//     KEY (expires_at)
	// ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
}
