package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"
)

var reportedModules = []string{
	"github.com/bsm/redislock",
	"github.com/go-redsync/redsync/v4",
	"github.com/redis/go-redis/v9",
	"github.com/redis/rueidis",
}

const legend = `- "Ours" is reentrant's speed over that row's. Allocs and bytes are per lock and unlock.
- On go-redis's AutoPipeline, -auto has its defaults, -parallel 8 unordered batches, and -duplex FullDuplex.
- "two PINGs" and "bare hand-off" are no locks: they send the least that a lone lock and a fair one must.
- A nested chain counts as one lock. "reentrant, flat" takes only its outermost level.
- A GET and SET cross the same network as the locks. A lost update fails the run.
- Unless -contenders names them, AutoPipeline is left out where there is one holder at a time, and -1ms where nobody waits.
- A wait that the end of a round cuts short counts with its length so far.
- Jain's index is of the grants per goroutine, and 1 is fair. A starved goroutine had no grant in a round.
- A timeout is a wait that the library gave up; the caller asks again, and its wait goes on.
`

// report returns the results as Markdown.
func report(results comparison) string {
	sections := []string{setupSection(results)}
	for _, c := range results.cells {
		sections = append(sections, cellSection(c))
	}
	sections = append(sections, summarySection(results.cells), neighbourSection(results.cells), targetSection(results.cells))
	return strings.Join(slices.DeleteFunc(sections, func(s string) bool { return s == "" }), "\n")
}

func machine(results comparison) string {
	return fmt.Sprintf("%s, %d cores, %s/%s, %s, %s",
		cpuid.CPU.BrandName, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version(), results.server)
}

func (p plan) method() string {
	return fmt.Sprintf("Medians of %d × %v, each after %v of warm-up. No wait can exceed a round.",
		p.rounds, p.timing.length, p.timing.warmUp)
}

func setupSection(results comparison) string {
	var text strings.Builder
	fmt.Fprintf(&text, "## Setup\n\n- %s\n", machine(results))
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if slices.Contains(reportedModules, module.Path) {
				fmt.Fprintf(&text, "- %s %s\n", module.Path, module.Version)
			}
		}
	}
	if results.java != "" {
		fmt.Fprintf(&text, "- %s\n", results.java)
	}
	for _, r := range results.routes {
		fmt.Fprintf(&text, "- Measured round trip on %s: %v\n", r, r.roundTrip.Round(time.Microsecond))
	}
	fmt.Fprintf(&text, "- %s\n%s", results.method(), legend)
	return text.String()
}

func cellSection(c cell) string {
	metrics := []metric{p50, p99, starved, timeouts, allocs, memory}
	switch {
	case c.workload.nested(): // Java's allocations are not counted
		metrics = []metric{p50, p99, starved}
	case c.workload.lastAlone:
		metrics = []metric{p99, smallRate, smallP99}
	case c.workload.contended():
		metrics = []metric{p50, p99, longest, fairness, starved, timeouts}
	}
	header := []string{"Contender", rate.title, "Range", "Ours"}
	for _, m := range metrics {
		header = append(header, m.title)
	}
	var rows [][]string
	for _, e := range c.entries {
		ratio := ""
		if our := c.among(ours); len(our) > 0 && e.class != ours {
			ratio = times(speedup(our[0], e))
		}
		rates := e.values(rate)
		row := []string{e.name, whole(median(rates)), whole(slices.Min(rates)) + " to " + whole(slices.Max(rates)), ratio}
		for _, m := range metrics {
			row = append(row, e.show(m))
		}
		rows = append(rows, row)
	}
	return table(c.title(), 1, header, rows)
}

// targetSection is empty if no target applies to what was run.
func targetSection(cells []cell) string {
	var rows [][]string
	for _, c := range cells {
		for _, t := range targets {
			if figure, rival, ok := t.judge(c); ok {
				s := t.score
				rows = append(rows, []string{c.title(), s.title, rival.name, s.format(figure), s.verdict(figure, t.must), s.verdict(figure, t.aim)})
			}
		}
	}
	return table("Targets", 3, []string{"Workload", "Figure", "Against", "Result", "Must reach", "Aim for"}, rows)
}

// table pads its columns so that it reads in a terminal too. Those after textColumns align right.
// With no rows it is empty.
func table(title string, textColumns int, header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	rule := make([]string, len(header))
	rows = slices.Concat([][]string{header, rule}, rows)
	widths := make([]int, len(header))
	for i := range header {
		for _, row := range rows {
			widths[i] = max(widths[i], len(row[i]))
		}
		rule[i] = strings.Repeat("-", widths[i]-1) + ":"
		if i < textColumns {
			rule[i], widths[i] = strings.Repeat("-", widths[i]), -widths[i]
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "## %s\n\n", title)
	for _, row := range rows {
		for i, value := range row {
			fmt.Fprintf(&text, "| %*s ", widths[i], value)
		}
		text.WriteString("|\n")
	}
	return text.String()
}
