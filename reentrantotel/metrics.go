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

	waitTime, holdTime                      metric.Float64Histogram
	holds, waiters                          metric.Int64UpDownCounter
	losses, renewals, deadlocks, recoveries metric.Int64Counter
	oldest                                  metric.Float64ObservableGauge

	open openHolds
}

func newMetrics(meter metric.Meter, group func(string) string) (*metrics, error) {
	// The SDK's default buckets suit milliseconds. These span a loopback round trip to a long job.
	seconds := metric.WithExplicitBucketBoundaries(
		0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

	m := &metrics{group: group}
	var errs [10]error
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
	m.waiters, errs[5] = meter.Int64UpDownCounter("reentrant.waiters", metric.WithUnit("{call}"),
		metric.WithDescription("Calls that are waiting, in line or for a turn."))
	m.deadlocks, errs[6] = meter.Int64Counter("reentrant.deadlocks", metric.WithUnit("{call}"),
		metric.WithDescription("Waits that were ended to break a deadlock."))
	m.recoveries, errs[7] = meter.Int64Counter("reentrant.recoveries", metric.WithUnit("{recovery}"),
		metric.WithDescription("Times that a client found a server recovering."))
	m.oldest, errs[8] = meter.Float64ObservableGauge("reentrant.hold.oldest", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest hold that has not ended."))
	if errs[8] == nil {
		_, errs[9] = meter.RegisterCallback(m.observeOldest, m.oldest)
	}
	return m, errors.Join(errs[:]...)
}

// waiting has no group, because a DoAll may begin to wait for one name and end with another.
func (m *metrics) waiting(ctx context.Context, _ reentrant.WaitEvent) { m.waiters.Add(ctx, 1) }

func (m *metrics) acquired(ctx context.Context, e reentrant.AcquireEvent, result outcome) {
	m.waitTime.Record(ctx, e.Took.Seconds(), m.labels(e.Name, reentry(e.Count), result.attribute(), contendedKey.Bool(e.Contended)))
	if e.Waited {
		m.waiters.Add(ctx, -1)
	}
	if result == deadlock {
		m.deadlocks.Add(ctx, 1, m.labels(e.Name))
	}
	if e.Err == nil {
		m.holds.Add(ctx, 1, m.labels(e.Name, reentry(e.Count)))
		m.open.add(levelID{e.Name, e.Fence, e.Count}, e.Began.Add(e.Took))
	}
}

func (m *metrics) ended(ctx context.Context, e reentrant.EndEvent, result outcome) {
	m.holdTime.Record(ctx, e.Took.Seconds(), m.labels(e.Name, reentry(e.Count), result.attribute()))
	level := m.labels(e.Name, reentry(e.Count))
	m.holds.Add(ctx, -1, level)
	m.open.remove(levelID{e.Name, e.Fence, e.Count})
	if result == lost {
		m.losses.Add(ctx, 1, level)
	}
}

func (m *metrics) renewed(e reentrant.RenewEvent) {
	m.renewals.Add(context.Background(), 1, m.labels(e.Name, outcomeOf(e.Err).attribute()))
}

func (m *metrics) recovering(reentrant.RecoveryEvent) { m.recoveries.Add(context.Background(), 1) }

func (m *metrics) observeOldest(_ context.Context, o metric.Observer) error {
	if m.group == nil {
		o.ObserveFloat64(m.oldest, m.open.ages(func(string) string { return "" })[""].Seconds())
		return nil
	}
	for group, age := range m.open.ages(func(name string) string { return exportable(m.group(name)) }) {
		o.ObserveFloat64(m.oldest, age.Seconds(), metric.WithAttributes(groupKey.String(group)))
	}
	return nil
}

func (m *metrics) labels(name string, labels ...attribute.KeyValue) metric.MeasurementOption {
	if m.group != nil {
		labels = append(labels, groupKey.String(exportable(m.group(name))))
	}
	return metric.WithAttributeSet(attribute.NewSet(labels...))
}
