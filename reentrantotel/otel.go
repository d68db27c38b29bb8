// Package reentrantotel reports a lock client's work as OpenTelemetry spans and metrics.
// docs/telemetry.md lists them.
package reentrantotel

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/reentrant/reentrant"
)

const scope = "github.com/reentrant/reentrant/reentrantotel"

// An Option configures [NewHooks].
type Option func(*config)

type config struct {
	tracers trace.TracerProvider
	meters  metric.MeterProvider
	group   func(name string) string
}

// WithTracerProvider sets where spans go. The default is the global provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// WithMeterProvider sets where metrics go. The default is the global provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// WithGroup labels metrics with group(name), such as "order" for "order:42". By default they say
// nothing of the name, because every value of a label is a time series. group must always give the
// same answer for a name, and may be called concurrently.
func WithGroup(group func(name string) string) Option { return func(c *config) { c.group = group } }

// NewHooks returns hooks for [reentrant.WithHooks]. Several clients may share them.
func NewHooks(opts ...Option) (reentrant.Hooks, error) {
	c := config{tracers: otel.GetTracerProvider(), meters: otel.GetMeterProvider()}
	for _, opt := range opts {
		opt(&c)
	}
	if c.tracers == nil || c.meters == nil {
		return reentrant.Hooks{}, errors.New("reentrantotel: a provider is nil")
	}
	m, err := newMetrics(c.meters.Meter(scope), c.group)
	if err != nil {
		return reentrant.Hooks{}, fmt.Errorf("reentrantotel: create instruments: %w", err)
	}
	s := spans{c.tracers.Tracer(scope)}
	return reentrant.Hooks{
		Waiting: m.waiting,
		Acquired: func(ctx context.Context, e reentrant.AcquireEvent) {
			result := outcomeOf(e.Err)
			if result == failed && ctx.Err() != nil {
				result = canceled // the error cannot tell: a dial's timeout is a DeadlineExceeded too
			}
			s.acquired(ctx, e, result)
			m.acquired(ctx, e, result)
		},
		Ended: func(ctx context.Context, e reentrant.EndEvent) {
			result := outcomeOf(e.Err)
			s.ended(ctx, e, result)
			m.ended(ctx, e, result)
		},
		Renewed:    m.renewed,
		Recovering: m.recovering,
	}, nil
}
