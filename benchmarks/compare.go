package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A comparison is a plan with its results.
type comparison struct {
	plan
	server string
	java   string // the versions, or why Redisson did not run; empty if it had no part
	routes []route
	cells  []cell // by workload, then by network
}

// A cell is one workload on one network.
type cell struct {
	workload workload
	route    route
	entries  []entry
}

func (c cell) title() string { return c.workload.title + ", " + c.route.title }

// An entry is a contender with a sample for each round.
type entry struct {
	contender
	samples []sample
}

func (e entry) values(m metric) []float64 {
	values := make([]float64, len(e.samples))
	for i, s := range e.samples {
		values[i] = m.of(s)
	}
	return values
}

func (e entry) median(m metric) float64 { return median(e.values(m)) }

func (e entry) show(m metric) string { return m.format(e.median(m)) }

// among returns the cell's entries of the given classes.
func (c cell) among(classes ...class) []entry {
	return slices.DeleteFunc(slices.Clone(c.entries), func(e entry) bool { return !slices.Contains(classes, e.class) })
}

// compare carries out a plan on a server of its own. Every round visits every cell, and starts one
// contender further on, so that neither a noisy minute nor a place in the order favours anybody.
//
// The server is never flushed, since reentrant would then pause as after a fault. Each round has new names.
func compare(ctx context.Context, p plan, progress *log.Logger) (_ comparison, err error) {
	dir, err := os.MkdirTemp("", "reentrant-benchmarks-")
	if err != nil {
		return comparison{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	server, err := redistest.Launch(dir)
	if err != nil {
		return comparison{}, err
	}
	defer server.Kill()
	admin := newGoRedis([]string{server.Addr})
	defer func() { err = errors.Join(err, admin.Close()) }()
	if err := awaitFirstGrants(ctx, admin); err != nil {
		return comparison{}, err
	}

	results := comparison{plan: p, server: redistest.Describe(admin)}
	for _, n := range p.networks {
		r, err := n.open(ctx, server.Addr)
		if err != nil {
			return comparison{}, fmt.Errorf("network %s: %w", n, err)
		}
		defer r.close()
		results.routes = append(results.routes, r)
	}
	results.cells = p.cells(results.routes)

	var java *jvm
	switch at := slices.IndexFunc(results.cells, func(c cell) bool { return len(c.among(inJava)) > 0 }); {
	case at < 0:
	case !hasJava():
		results.java = "Redisson was skipped: it needs java and mvn"
		progress.Print(results.java)
		for i, c := range results.cells {
			results.cells[i].entries = slices.DeleteFunc(c.entries, func(e entry) bool { return e.class == inJava })
		}
	default:
		if java, err = startJVM(ctx, dir); err != nil {
			return comparison{}, err
		}
		defer java.stop()
		if err := java.warmUp(results.cells[at].workload, results.cells[at].route.addr, p.jitWarmUp, progress); err != nil {
			return comparison{}, err
		}
		results.java = fmt.Sprintf("%s, with a thread for each goroutine, after %v of warm-up for its JIT", java.version, p.jitWarmUp)
	}

	for round := range p.rounds {
		for _, c := range results.cells {
			for _, i := range rotation(len(c.entries), round) {
				e := &c.entries[i]
				step := fmt.Sprintf("round %d/%d, %s, %s, %s", round+1, p.rounds, c.workload, c.route, e)
				var s sample
				if e.class == inJava {
					s, err = java.measure(c.workload, c.route.addr, p.timing)
				} else {
					s, err = measure(ctx, e.contender, c.workload, []string{c.route.addr}, p.timing)
				}
				if err != nil {
					return comparison{}, fmt.Errorf("%s: %w", step, err)
				}
				e.samples = append(e.samples, s)
				progress.Printf("%s: %s locks/s, p99 wait %v", step, whole(s.rate), s.p99.Round(time.Microsecond))
			}
		}
	}
	return results, nil
}

// awaitFirstGrants waits out the pause that reentrant makes on a new server, which no later client meets.
// It takes enough names to reach every primary of a Cluster.
func awaitFirstGrants(ctx context.Context, rdb redis.UniversalClient) error {
	locks, err := reentrant.New(rdb)
	if err != nil {
		return err
	}
	defer locks.Close()
	return locks.DoAll(ctx, workload{goroutines: 100}.names(), func(context.Context) error { return nil })
}

// rotation is the order in which n contenders run in a round.
func rotation(n, round int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = (i + round) % n
	}
	return order
}
