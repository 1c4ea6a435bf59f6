package backendtest

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

var recordCases = []testCase{
	{name: "Records", run: records},
	{name: "RecordsInARace", run: recordsInARace},
	{name: "RecordBatch", run: recordBatch},
	{name: "RecordKeys", run: recordKeys},
	{name: "RecordData", run: recordData},
	{name: "RecordLiveness", run: recordLiveness, awaitsExpiry: true},
	{name: "RecordRetention", run: recordRetention, awaitsExpiry: true},
}

// retention outlasts any case, and leaves nothing in the store for long.
const retention = 10 * time.Minute

func write(key, old, data string) core.SwapRequest {
	return core.SwapRequest{Key: key, Old: []byte(old), New: []byte(data), Keep: retention}
}

func claim(key, data string) core.SwapRequest {
	req := write(key, "", data)
	req.Live = true
	return req
}

func (p *process) swapAll(reqs ...core.SwapRequest) []core.SwapResult {
	p.Helper()
	results := need[core.RecordSession](p).Swap(p.ctx(), reqs)
	if len(results) != len(reqs) {
		p.Fatalf("Swap gave %d results for %d requests", len(results), len(reqs))
	}
	for _, res := range results {
		p.must("Swap", res.Err)
	}
	return results
}

func (p *process) mustSwap(req core.SwapRequest) {
	p.Helper()
	if res := p.swapAll(req)[0]; !res.Swapped {
		p.Fatalf("record %.40q: %.40q stood in the way of a swap from %q", req.Key, res.Data, req.Old)
	}
}

// peek reads a record by a swap that should not match. If there is no record,
// it leaves one.
func (p *process) peek(key string) core.SwapResult {
	p.Helper()
	return p.swapAll(write(key, "", "peek"))[0]
}

func (p *process) mustFind(key, data string, live bool) {
	p.Helper()
	res := p.peek(key)
	if res.Swapped || string(res.Data) != data || res.Live != live {
		p.Fatalf("record %.40q: got swapped %t, data %.40q, live %t; want data %.40q, live %t",
			key, res.Swapped, res.Data, res.Live, data, live)
	}
	if res.Keep < 0 || res.Keep > retention+time.Second {
		p.Fatalf("record %.40q is said to last %v more, but was to be kept for %v", key, res.Keep, retention)
	}
}

func records(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	for range 2 {
		a.mustSwap(claim(key, "claim"))
		b.mustFind(key, "claim", true)
	}
	for _, old := range []string{"clai", "claim ", "claim\x00", "CLAIM"} {
		if b.swapAll(write(key, old, "theft"))[0].Swapped {
			e.Fatalf("a swap from %q replaced %q", old, "claim")
		}
	}
	for range 2 {
		a.mustSwap(write(key, "claim", "result"))
		b.mustFind(key, "result", false)
	}
	if a.swapAll(claim(key, "claim"))[0].Swapped {
		e.Fatal("a late renewal of a claim replaced the result")
	}
	b.mustFind(key, "result", false)
	b.mustSwap(write("absent", "claim", "result"))

	// Locks and records are apart.
	a.writer(key).mustHold().release()
	b.mustFind(key, "result", false)
	a.writer("locked").mustHold()
	b.mustSwap(claim("locked", "claim"))
}

func recordsInARace(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	sessions := []core.RecordSession{need[core.RecordSession](a), need[core.RecordSession](b)}
	for round := range 10 {
		key, old := strconv.Itoa(round), ""
		if round%2 == 1 {
			old = "old"
			a.mustSwap(write(key, "", old))
		}
		var wg sync.WaitGroup
		var winners atomic.Int32
		for i := range 6 {
			wg.Go(func() {
				for _, res := range sessions[i%2].Swap(e.ctx(), []core.SwapRequest{write(key, old, strconv.Itoa(i))}) {
					if res.Err != nil {
						e.Errorf("Swap: %v", res.Err)
					} else if res.Swapped {
						winners.Add(1)
					}
				}
			})
		}
		wg.Wait()
		if n := winners.Load(); n != 1 {
			e.Fatalf("%d swaps from %q succeeded at once, want 1", n, old)
		}
	}
}

func recordBatch(e *env) {
	p := e.open(e.long)
	var some, all []core.SwapRequest
	for i := range 1100 {
		key := strconv.Itoa(i)
		all = append(all, claim(key, "second"))
		if i%7 == 0 {
			some = append(some, claim(key, "first"+key))
		}
	}
	p.swapAll(some...)
	for i, res := range p.swapAll(all...) {
		if taken := i%7 == 0; res.Swapped == taken || taken && string(res.Data) != "first"+all[i].Key {
			e.Fatalf("swap %d: got swapped %t, data %q; the key was taken: %t", i, res.Swapped, res.Data, taken)
		}
	}
}

func recordKeys(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	for i, k := range oddKeys() {
		a.mustSwap(write(k, "", strconv.Itoa(i)))
	}
	for i, k := range oddKeys() {
		b.mustFind(k, strconv.Itoa(i), false)
	}
	for i, at := range e.withNamespace(e.namespace + "-n").oddScopedKeys() {
		e.withNamespace(at.namespace).open(e.long).mustSwap(write(at.key, "", strconv.Itoa(i)))
	}
}

func recordData(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	for i, data := range []string{"\x00", "\xff\xfe", " ", "0", largeData()} {
		req := write(strconv.Itoa(i), "", data)
		a.mustSwap(req)
		b.mustFind(req.Key, data, false)
	}
}

func recordLiveness(e *env) {
	a, b := e.open(e.short), e.open(e.long)
	k := e.startLease(func() { a.mustSwap(claim(key, "claim")) })
	k.renewPastLease(func() bool {
		live := b.peek(key).Live
		a.mustSwap(claim(key, "claim"))
		return live
	}, "a record stopped being live although it was renewed in time")
	e.eventually("a record to stop being live", func() bool { return !b.peek(key).Live })
	e.mustHaveLasted("a record's liveness", k.last)
	b.mustFind(key, "claim", false)
}

func recordRetention(e *env) {
	p := e.open(e.long)
	brief := func(req core.SwapRequest) core.SwapRequest {
		req.Keep = e.short
		return req
	}
	p.mustSwap(brief(write("prolonged", "", "result")))
	p.mustSwap(write("prolonged", "", "result"))
	p.mustSwap(claim(key, "claim"))
	start := time.Now()
	p.mustSwap(brief(write(key, "claim", "result")))
	e.eventually("a record to expire", func() bool { return p.peek(key).Swapped })
	e.mustHaveLasted("a record", start)
	p.mustFind("prolonged", "result", false)
}
