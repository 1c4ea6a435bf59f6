package batch_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

func Example() {
	ctx := context.Background()
	locker, err := core.New("shop", core.InProcess())
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(ctx)

	stock := 3 // in a real shop, a row that is read once and written once for each batch
	sales := batch.New(locker, func(_ context.Context, _ string, wanted []int) ([]bool, error) {
		sold := make([]bool, len(wanted))
		for i, units := range wanted {
			if sold[i] = units <= stock; sold[i] {
				stock -= units
			}
		}
		return sold, nil
	})

	for _, units := range []int{2, 2, 1} {
		fmt.Println(sales.Do(ctx, core.Key("stock", "42"), units))
	}
	// Output:
	// true <nil>
	// false <nil>
	// true <nil>
}
