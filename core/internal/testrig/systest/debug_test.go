package systest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// page returns the JSON of the process's debug page.
func (p *process) page(query string) (s core.Survey) {
	p.tb.Helper()
	response, err := http.Get("http://" + p.addr + "/debug/tierlock" + query)
	if err != nil {
		p.tb.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&s); err != nil {
		p.tb.Fatal(err)
	}
	return s
}

func TestEveryPageNamesTheHolderAndShowsAnOutage(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	all := f.startMany(3, config{Tracing: true})
	holder, waiter, bystander := all[0], all[1], all[2]
	hold := holder.do("Hold", Job{})
	granted := waiter.begin("Hold", Job{})
	f.awaitTickets(2)

	// The holder has no caller's span, so the store learns of its trace with the first renewal.
	queue := fmt.Sprint(holder.page("").Instance, " ", hold.Span, " ", waiter.page("").Instance)
	for p, query := range map[*process]string{waiter: "", holder: "?find=" + hot, bystander: "?find=" + hot} {
		f.await("the queue "+queue, func() bool {
			keys := p.page(query).Keys
			if len(keys) != 1 || keys[0].Queue == nil || len(keys[0].Queue.Places) != 2 {
				return false
			}
			places := keys[0].Queue.Places
			return fmt.Sprint(places[0].Instance, " ", places[0].SpanID, " ", places[1].Instance) == queue
		})
	}
	holder.do("Unlock", Job{})
	granted()
	waiter.do("Unlock", Job{})

	awaitHealth := func(what string, available bool) {
		f.await(what, func() bool { return bystander.page("").Backend.Available == available })
	}
	f.redis.Pause()
	awaitHealth("a frozen Redis to show", false)
	f.redis.Resume()
	awaitHealth("the recovery to show", true)
	f.redis.Kill()
	awaitHealth("a dead Redis to show", false)
}
