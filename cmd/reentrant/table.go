package main

import (
	"bufio"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/reentrant/reentrant"
)

// A namedState is one lock, as status and list show it.
type namedState struct {
	name string
	reentrant.State
}

// writeLocks writes a row for each holder, or one for a lock that has none.
func writeLocks(out io.Writer, now time.Time, locks ...namedState) error {
	return writeTable(out, "NAME\tMODE\tHOLDER\tCOUNT\tFENCE\tLEFT\tWAITERS\tAGE\tLABEL", func(row func(string, ...any)) {
		for _, lock := range locks {
			name, mode := word(lock.name), modeWithLimit(lock.Mode, lock.Limit)
			for _, h := range lock.Holders {
				row("%s\t%s\t%s\t%d\t%d\t%s\t%d\t%s\t%s", name, mode, word(h.Owner), h.Count, h.Fence, timeLeft(h.TTL), len(lock.Waiters),
					ageCell(h.Since, now), labelCell(h.Label))
			}
			if len(lock.Holders) == 0 {
				row("%s\t%s\t-\t-\t-\t%s\t%d\t-\t-", name, mode, timeLeft(lock.TTL), len(lock.Waiters))
			}
		}
	})
}

func writeWaiters(out io.Writer, now time.Time, waiters []reentrant.Waiter) error {
	return writeTable(out, "\nPLACE\tWANTS\tWAITER\tAGE\tLABEL", func(row func(string, ...any)) {
		for i, w := range waiters {
			row("%d\t%s\t%s\t%s\t%s", i+1, modeWithLimit(w.Mode, w.Limit), word(w.Owner), ageCell(w.Since, now), labelCell(w.Label))
		}
	})
}

func writeTable(out io.Writer, heading string, fill func(row func(format string, cells ...any))) error {
	buffered := bufio.NewWriter(out) // tabwriter makes a write for each cell
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	row := func(format string, cells ...any) {
		_, _ = fmt.Fprintf(table, format+"\n", cells...) // buffered keeps the first error
	}
	row("%s", heading)
	fill(row)
	if err := table.Flush(); err != nil {
		return err
	}
	return buffered.Flush()
}

func modeName(mode reentrant.Mode) string {
	if mode == reentrant.ModeFree {
		return "free"
	}
	return string(mode)
}

func modeWithLimit(mode reentrant.Mode, limit int) string {
	if mode == reentrant.ModeLimited {
		return fmt.Sprintf("%s(%d)", mode, limit)
	}
	return modeName(mode)
}

func timeLeft(ttl time.Duration) string {
	if ttl == 0 {
		return "-"
	}
	return ttl.Round(100 * time.Millisecond).String()
}

func ageCell(since, now time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return age(since, now).Truncate(time.Second).String()
}

func labelCell(label string) string {
	switch label {
	case "":
		return "-"
	case "-":
		return `"-"`
	}
	return word(label)
}

func describeHolder(h reentrant.Holder) string {
	if h.Label == "" {
		return word(h.Owner)
	}
	return fmt.Sprintf("%s (%s)", word(h.Owner), word(h.Label))
}

// describeHolders says in a few words why a lock is not free.
func describeHolders(state reentrant.State) string {
	switch holders := state.Holders; {
	case state.Mode == reentrant.ModeForeign:
		return "held through another library"
	case len(holders) == 0:
		return "released, but closed by its minimum hold for another " + timeLeft(state.TTL)
	case len(holders) == 1:
		return "held by " + describeHolder(holders[0])
	default:
		return fmt.Sprintf("held by %s and %d more", describeHolder(holders[0]), len(holders)-1)
	}
}
