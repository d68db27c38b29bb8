package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"
)

// These tell some of the library's warnings from the others.
const (
	recoveryMark = "may have forgotten locks"
	longWaitMark = "still waiting for"
	outageMark   = "cannot watch"
)

// warnings is the slog.Handler for the library's warnings. Cron mails whatever a job writes, so most are
// left out: advice on the server's settings would come on every run, and the error explains a loss.
type warnings struct {
	all          bool
	recoverySaid atomic.Bool

	// giveUpAt is the end of a limited wait for the lock, or nil. The error reports a recovery that outlasts it.
	giveUpAt atomic.Pointer[time.Time]
}

func (w *warnings) Handle(_ context.Context, r slog.Record) error {
	var details strings.Builder
	var left time.Duration
	for attribute := range r.Attrs {
		fmt.Fprintf(&details, " %s=%s", attribute.Key, word(attribute.Value.String()))
		if attribute.Key == "left" {
			left, _ = attribute.Value.Any().(time.Duration)
		}
	}
	switch giveUpAt := w.giveUpAt.Load(); {
	case strings.Contains(r.Message, longWaitMark): // run has said so already, or is to be quiet
	case !strings.Contains(r.Message, recoveryMark):
		if w.all || strings.Contains(r.Message, outageMark) { // a silent watch would seem to say that nothing changes
			say("%s:%s", r.Message, &details)
		}
	case giveUpAt != nil && left > time.Until(*giveUpAt):
	case !w.recoverySaid.Swap(true):
		say("Redis may have forgotten locks, as after a restart, so it grants no new ones for %v", left.Round(100*time.Millisecond))
	}
	return nil
}

func (*warnings) Enabled(context.Context, slog.Level) bool { return true }

// The library uses neither of these.
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler { return w }
func (w *warnings) WithGroup(string) slog.Handler      { return w }
