package reentrantotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/reentrant/reentrant"
)

type metrics struct {
	group func(name string) string // nil for no label

	waitTime, holdTime metric.Float64Histogram
	holds              metric.Int64UpDownCounter
	losses, renewals   metric.Int64Counter
}

func newMetrics(meter metric.Meter, group func(string) string) (*metrics, error) {
	// The SDK's default buckets suit milliseconds. These span a loopback round trip to a long job.
	seconds := metric.WithExplicitBucketBoundaries(
		0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

	m := &metrics{group: group}
	var errs [5]error
	m.waitTime, errs[0] = meter.Float64Histogram("reentrant.wait.duration", metric.WithUnit("s"), seconds,
		metric.WithDescription("Time from asking for a lock to the answer."))
	m.holdTime, errs[1] = meter.Float64Histogram("reentrant.hold.duration", metric.WithUnit("s"), seconds,
		metric.WithDescription("Time from acquiring a lock to its release or loss."))
	m.holds, errs[2] = meter.Int64UpDownCounter("reentrant.holds", metric.WithUnit("{hold}"),
		metric.WithDescription("Holds that have not ended."))
	m.losses, errs[3] = meter.Int64Counter("reentrant.losses", metric.WithUnit("{hold}"),
		metric.WithDescription("Holds that ended without a release."))
	m.renewals, errs[4] = meter.Int64Counter("reentrant.renewals", metric.WithUnit("{renewal}"),
		metric.WithDescription("Attempts to renew a lease."))
	return m, errors.Join(errs[:]...)
}

func (m *metrics) acquired(ctx context.Context, e reentrant.AcquireEvent, result outcome) {
	m.waitTime.Record(ctx, e.Took.Seconds(), m.labels(e.Name, reentry(e.Count), result.attribute(), contendedKey.Bool(e.Contended)))
	if e.Err == nil {
		m.holds.Add(ctx, 1, m.labels(e.Name, reentry(e.Count)))
	}
}

func (m *metrics) ended(ctx context.Context, e reentrant.EndEvent, result outcome) {
	m.holdTime.Record(ctx, e.Took.Seconds(), m.labels(e.Name, reentry(e.Count), result.attribute()))
	level := m.labels(e.Name, reentry(e.Count))
	m.holds.Add(ctx, -1, level)
	if result == lost {
		m.losses.Add(ctx, 1, level)
	}
}

func (m *metrics) renewed(e reentrant.RenewEvent) {
	m.renewals.Add(context.Background(), 1, m.labels(e.Name, outcomeOf(e.Err).attribute()))
}

func (m *metrics) labels(name string, labels ...attribute.KeyValue) metric.MeasurementOption {
	if m.group != nil {
		labels = append(labels, groupKey.String(exportable(m.group(name))))
	}
	return metric.WithAttributeSet(attribute.NewSet(labels...))
}
