package reentrantotel

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/reentrant/reentrant"
)

const (
	nameKey      attribute.Key = "reentrant.name"
	groupKey     attribute.Key = "reentrant.group"
	countKey     attribute.Key = "reentrant.count"
	fenceKey     attribute.Key = "reentrant.fence"
	reentryKey   attribute.Key = "reentrant.reentry"
	contendedKey attribute.Key = "reentrant.contended"
	outcomeKey   attribute.Key = "reentrant.outcome"
)

// An outcome is one of a few classes of result, so that it can be a label.
type outcome string

const (
	ok         outcome = "ok"
	busy       outcome = "busy"
	canceled   outcome = "canceled"
	closed     outcome = "closed"
	lost       outcome = "lost"
	deadlock   outcome = "deadlock"
	recovering outcome = "recovering"
	invalid    outcome = "invalid"
	failed     outcome = "error"
)

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return ok
	case errors.Is(err, reentrant.ErrLost):
		return lost
	case errors.Is(err, reentrant.ErrClosed):
		return closed
	case errors.Is(err, context.Canceled):
		return canceled // its cause may be any error, such as that of another worker in an errgroup
	case errors.Is(err, reentrant.ErrDeadlock): // with MaxWait it is ErrBusy too
		return deadlock
	case errors.Is(err, reentrant.ErrBusy):
		return busy
	case errors.Is(err, reentrant.ErrRecovering):
		return recovering
	case errors.Is(err, reentrant.ErrInvalid):
		return invalid
	}
	return failed
}

// isFault is false for what is routine: a busy lock, a caller that gave up and a shutdown.
func (o outcome) isFault() bool { return o != ok && o != busy && o != canceled && o != closed }

func (o outcome) attribute() attribute.KeyValue { return outcomeKey.String(string(o)) }

func reentry(count int) attribute.KeyValue { return reentryKey.Bool(count > 1) }

// exportable returns text as UTF-8. Any bytes make a lock's name, but OTLP strings must be UTF-8.
func exportable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
