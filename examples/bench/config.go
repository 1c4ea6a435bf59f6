package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/examples/bench/internal/board"
)

type config struct {
	rows     []row
	sales    bool
	overload bool
	duration time.Duration
	rounds   int
	profiles string // a folder
	page     string // the document to rewrite
	baseline string // a commit
	// baselineProgram is the benchmark of that commit, once it is built.
	baselineProgram string
}

func parse(args []string, usage io.Writer) (config, error) {
	var c config
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	rows := flags.String("rows", "all", "comma-separated `names` of rows or groups: "+strings.Join(rowNames(), ", "))
	contenders := flags.String("contenders", "", "comma-separated `names`, as the tables print them (default all)")
	flags.DurationVar(&c.duration, "duration", 1200*ms, "measured time of each trial, after a quarter as much of warm-up")
	flags.IntVar(&c.rounds, "rounds", 3, "trials of each contender in each row")
	processes := flags.Int("processes", 0, "processes, in place of each row's own number")
	goroutines := flags.Int("goroutines", 0, "goroutines in each process, in place of each row's own number")
	sweep := flags.Bool("sweep", false, "try every candidate setting of each peer")
	flags.StringVar(&c.profiles, "profile", "", "write one worker's CPU profile of the last round to `folder`/ROW-CONTENDER.pprof")
	flags.StringVar(&c.page, "write", "", "rewrite the figures and chart of this `page` (../../docs/performance.md), for the rows that ran")
	flags.StringVar(&c.baseline, "baseline", "", "add the tierlock of this git `commit` to each lock row, and print this tree's ratio to it")
	flags.BoolVar(&c.sales, "sale", false, "run the flash sale on the store of each row, in place of the benchmark")
	flags.BoolVar(&c.overload, "overload", false, "measure goodput against offered load (8s a trial; ../../docs/overload.md), in place of the rows")
	err := flags.Parse(args)
	given := make(map[string]bool)
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if errors.Is(err, flag.ErrHelp) {
		flags.SetOutput(usage)
		flags.Usage()
	}
	switch {
	case err != nil:
		return c, err
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q: choose rows with -rows a,b", flags.Arg(0))
	case c.duration < 10*ms || c.duration > 10*time.Minute:
		return c, fmt.Errorf("-duration is %v, and must be from 10ms to 10m", c.duration)
	case c.rounds < 1:
		return c, fmt.Errorf("-rounds is %d, and must be at least 1", c.rounds)
	case *processes < 0 || *processes > board.MaxProcesses:
		return c, fmt.Errorf("-processes is %d, and must be from 1 to %d", *processes, board.MaxProcesses)
	case *goroutines < 0 || *goroutines > 10_000:
		return c, fmt.Errorf("-goroutines is %d, and must be from 1 to 10000", *goroutines)
	case c.overload:
		if !given["duration"] {
			c.duration = overloadDuration
		}
		for name := range given {
			if !slices.Contains([]string{"overload", "duration", "baseline", "write"}, name) {
				return c, fmt.Errorf("-overload goes only with -duration, -baseline and -write, and not with -%s", name)
			}
		}
		return c, nil
	case c.page != "" && (*contenders != "" || *processes+*goroutines > 0 || *sweep || c.profiles != "" || c.baseline != "" || c.sales):
		return c, errors.New("-write publishes whole rows as they are defined, so it goes only with -rows, -duration and -rounds")
	}

	if c.rows, err = chooseRows(list(*rows)); err != nil {
		return c, err
	}
	for i, r := range c.rows {
		if *sweep {
			r = r.swept()
		}
		r.load.Processes = cmp.Or(*processes, r.load.Processes)
		r.load.Goroutines = cmp.Or(*goroutines, r.load.Goroutines)
		c.rows[i] = r
	}
	c.rows, err = chooseContenders(c.rows, list(*contenders))
	if c.baseline != "" {
		for i, r := range c.rows {
			c.rows[i] = r.withBaseline(c.baseline)
		}
	}
	return c, err
}

func list(names string) []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(names, ",", " ")))
}

var groups = map[string][]row{"all": published, "purchases": buyRows, "redis": redisRows, "semaphores": permitRows, "stores": storeRows, "fleet": fleetRows, control.name: {control}}

func rowNames() (names []string) {
	for _, r := range published {
		names = append(names, r.name)
	}
	return append(names, slices.Sorted(maps.Keys(groups))...)
}

func chooseRows(names []string) (chosen []row, err error) {
	if len(names) == 0 {
		return nil, errors.New("-rows is empty")
	}
	for _, name := range names {
		rows := groups[name]
		if i := indexOf(published, name); i >= 0 {
			rows = published[i : i+1]
		}
		if rows == nil {
			return nil, fmt.Errorf("no row is called %q: choose from %s", name, strings.Join(rowNames(), ", "))
		}
		for _, r := range rows {
			if indexOf(chosen, r.name) < 0 {
				chosen = append(chosen, r)
			}
		}
	}
	return chosen, nil
}

func indexOf(rows []row, name string) int {
	return slices.IndexFunc(rows, func(r row) bool { return r.name == name })
}

// chooseContenders leaves out the rows that have none of them.
func chooseContenders(rows []row, names []string) (chosen []row, err error) {
	if len(names) == 0 {
		return rows, nil
	}
	known := make(map[string]bool)
	for _, r := range rows {
		r.contenders = slices.DeleteFunc(slices.Clone(r.contenders), func(c contender) bool {
			name := strings.ToLower(c.name())
			known[name] = true
			return !slices.Contains(names, name)
		})
		if len(r.contenders) > 0 {
			chosen = append(chosen, r)
		}
	}
	for _, name := range names {
		if !known[name] {
			return nil, fmt.Errorf("these rows have no contender %q: choose from %s",
				name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
	}
	return chosen, nil
}
