package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

// A plan says what to compare, and for how long.
type plan struct {
	workloads  []workload
	networks   []network
	contenders []contender
	rounds     int
	timing     timing
}

// A comparison is a plan with its results.
type comparison struct {
	plan
	server string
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

// among returns the cell's entries of the given classes.
func (c cell) among(classes ...class) []entry {
	return slices.DeleteFunc(slices.Clone(c.entries), func(e entry) bool { return !slices.Contains(classes, e.class) })
}

// compare carries out a plan on a server of its own. Every round visits every cell, and starts one
// contender further on, so that neither a noisy minute nor a place in the order favours anybody.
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

	for round := range p.rounds {
		for _, c := range results.cells {
			for _, i := range rotation(len(c.entries), round) {
				e := &c.entries[i]
				step := fmt.Sprintf("round %d/%d, %s, %s, %s", round+1, p.rounds, c.workload, c.route, e)
				if err := admin.FlushAll(ctx).Err(); err != nil {
					return comparison{}, err
				}
				s, err := measure(ctx, e.contender, c.workload, []string{c.route.addr}, p.timing)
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

func (p plan) cells(routes []route) []cell {
	var cells []cell
	for _, w := range p.workloads {
		for _, r := range routes {
			c := cell{workload: w, route: r}
			for _, contender := range slices.Concat(p.contenders, w.floors()) {
				c.entries = append(c.entries, entry{contender: contender})
			}
			cells = append(cells, c)
		}
	}
	return cells
}

// rotation is the order in which n contenders run in a round.
func rotation(n, round int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = (i + round) % n
	}
	return order
}
