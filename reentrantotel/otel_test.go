package reentrantotel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentrantotel"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// telemetry is a set of hooks and what they have reported.
type telemetry struct {
	t       *testing.T
	hooks   reentrant.Hooks
	tracers *sdktrace.TracerProvider
	spans   *tracetest.SpanRecorder
	reader  *sdkmetric.ManualReader
}

func newTelemetry(t *testing.T, opts ...reentrantotel.Option) *telemetry {
	tel := &telemetry{t: t, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	tel.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(tel.spans))
	var err error
	tel.hooks, err = reentrantotel.NewHooks(append(opts,
		reentrantotel.WithTracerProvider(tel.tracers),
		reentrantotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(tel.reader))),
	)...)
	if err != nil {
		t.Fatal(err)
	}
	return tel
}

func (tel *telemetry) locks() *reentranttest.Locks {
	return reentranttest.New(tel.t, reentrant.WithHooks(tel.hooks), reentrant.WithLease(time.Hour))
}

func (tel *telemetry) collect(name string) metricdata.Aggregation {
	var all metricdata.ResourceMetrics
	if err := tel.reader.Collect(tel.t.Context(), &all); err != nil {
		tel.t.Fatal(err)
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name == name {
				return m.Data
			}
		}
	}
	return nil
}

// series maps a metric's labels to its value, for a histogram to its count, and for an age to whole hours.
type series map[string]int64

func (tel *telemetry) wantSeries(name string, want series) {
	tel.t.Helper()
	got := series{}
	switch data := tel.collect(name).(type) {
	case metricdata.Sum[int64]:
		for _, point := range data.DataPoints {
			got[describe(point.Attributes)] = point.Value
		}
	case metricdata.Gauge[float64]:
		for _, point := range data.DataPoints {
			got[describe(point.Attributes)] = int64(point.Value / time.Hour.Seconds())
		}
	case metricdata.Histogram[float64]:
		for _, point := range data.DataPoints {
			got[describe(point.Attributes)] = int64(point.Count) //nolint:gosec // a handful
		}
	}
	if !maps.Equal(got, want) {
		tel.t.Errorf("%s = %v, want %v", name, got, want)
	}
}

func describe(set attribute.Set) string {
	return strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), "reentrant.", "")
}

func describeSpan(span sdktrace.ReadOnlySpan) string {
	return span.Name() + " " + describe(attribute.NewSet(span.Attributes()...))
}

func lock(ctx context.Context, t *testing.T, locks *reentranttest.Locks, name string) (context.Context, *reentrant.Hold) {
	t.Helper()
	lockCtx, hold, err := locks.Lock(ctx, name)
	if err != nil {
		t.Fatal(err)
	}
	return lockCtx, hold
}

func TestNestedHoldsAreSpansOfTheCallersTrace(t *testing.T) {
	tel := newTelemetry(t)
	locks := tel.locks()
	ctx, request := tel.tracers.Tracer("test").Start(t.Context(), "request")
	lockCtx, outer := lock(ctx, t, locks, "a")
	_, inner := lock(lockCtx, t, locks, "a")
	if err := errors.Join(inner.Unlock(), outer.Unlock()); err != nil {
		t.Fatal(err)
	}

	var got []string
	for _, span := range tel.spans.Ended() {
		got = append(got, strings.ReplaceAll(describeSpan(span), fmt.Sprint(outer.Fence()), "F"))
		if !span.Parent().Equal(request.SpanContext()) {
			t.Errorf("%s is not a child of the caller's span", span.Name())
		}
	}
	want := []string{
		"reentrant.acquire contended=false,count=1,fence=F,name=a,outcome=ok",
		"reentrant.acquire contended=false,count=2,fence=F,name=a,outcome=ok",
		"reentrant.hold count=2,fence=F,name=a,outcome=ok",
		"reentrant.hold count=1,fence=F,name=a,outcome=ok",
	}
	if !slices.Equal(got, want) {
		t.Errorf("spans = %q, want %q", got, want)
	}
}

func TestMetricsFollowHoldsWithoutNamingThem(t *testing.T) {
	tel := newTelemetry(t)
	locks := tel.locks()
	lockCtx, _ := lock(t.Context(), t, locks, "a")
	lock(lockCtx, t, locks, "a")
	_, other := lock(t.Context(), t, locks, "b")
	if _, _, err := locks.TryLock(t.Context(), "a"); !errors.Is(err, reentrant.ErrBusy) {
		t.Fatalf("TryLock = %v, want ErrBusy", err)
	}
	tel.wantSeries("reentrant.holds", series{"reentry=false": 2, "reentry=true": 1})
	tel.wantSeries("reentrant.wait.duration", series{
		"contended=false,outcome=ok,reentry=false":  2,
		"contended=false,outcome=ok,reentry=true":   1,
		"contended=true,outcome=busy,reentry=false": 1,
	})

	if err := other.Unlock(); err != nil {
		t.Fatal(err)
	}
	locks.Lose("a")
	tel.wantSeries("reentrant.holds", series{"reentry=false": 0, "reentry=true": 0})
	tel.wantSeries("reentrant.losses", series{"reentry=false": 1, "reentry=true": 1})
	tel.wantSeries("reentrant.hold.duration", series{
		"outcome=ok,reentry=false": 1, "outcome=lost,reentry=false": 1, "outcome=lost,reentry=true": 1,
	})
}

func TestDurationsAreTheEventsOwn(t *testing.T) {
	tel := newTelemetry(t)
	began, took := time.Unix(1000, 0), 1500*time.Millisecond
	tel.hooks.Acquired(t.Context(), reentrant.AcquireEvent{Name: "a", Began: began, Took: took, Count: 1})
	tel.hooks.Ended(t.Context(), reentrant.EndEvent{Name: "a", Began: began, Took: took, Count: 1})

	for i, name := range []string{"reentrant.wait.duration", "reentrant.hold.duration"} {
		if span := tel.spans.Ended()[i]; !span.StartTime().Equal(began) || span.EndTime().Sub(began) != took {
			t.Errorf("%s ran from %v to %v, want %v from %v", span.Name(), span.StartTime(), span.EndTime(), took, began)
		}
		histogram, _ := tel.collect(name).(metricdata.Histogram[float64])
		if point := histogram.DataPoints[0]; point.Sum != 1.5 || !slices.Contains(point.Bounds, 0.001) {
			t.Errorf("%s has sum %v in buckets %v, want seconds", name, point.Sum, point.Bounds)
		}
	}
}

func TestOnlyFaultsAreSpanErrors(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, tc := range []struct {
		ctx     context.Context
		err     error
		outcome string
		status  codes.Code
	}{
		{t.Context(), reentrant.ErrBusy, "busy", codes.Unset},
		{t.Context(), reentrant.ErrClosed, "closed", codes.Unset},
		{ended, context.Canceled, "canceled", codes.Unset},
		{ended, fmt.Errorf("%w: %w", context.Canceled, reentrant.ErrDeadlock), "canceled", codes.Unset},
		{t.Context(), fmt.Errorf("%w: %w", reentrant.ErrBusy, reentrant.ErrDeadlock), "deadlock", codes.Error},
		{t.Context(), reentrant.ErrRecovering, "recovering", codes.Error},
		{t.Context(), reentrant.ErrInvalid, "invalid", codes.Error},
		{ended, reentrant.ErrLost, "lost", codes.Error},
		{t.Context(), fmt.Errorf("dial: %w", context.DeadlineExceeded), "error", codes.Error},
	} {
		t.Run(tc.outcome, func(t *testing.T) {
			tel := newTelemetry(t)
			tel.hooks.Acquired(tc.ctx, reentrant.AcquireEvent{Name: "a", Err: tc.err})
			span := tel.spans.Ended()[0]
			want := "reentrant.acquire contended=false,name=a,outcome=" + tc.outcome
			if got := describeSpan(span); got != want || span.Status().Code != tc.status {
				t.Errorf("span = %q with status %v, want %q with %v", got, span.Status().Code, want, tc.status)
			}
		})
	}
}

func TestRenewalsAreCountedByGroupAndOutcome(t *testing.T) {
	tel := newTelemetry(t, reentrantotel.WithGroup(func(name string) string { return name[:1] }))
	for _, e := range []reentrant.RenewEvent{{Name: "a1"}, {Name: "a2"}, {Name: "b1", Err: errors.New("down")}} {
		tel.hooks.Renewed(e)
	}
	tel.wantSeries("reentrant.renewals", series{"group=a,outcome=ok": 2, "group=b,outcome=error": 1})
}

func TestWaitersAreCountedWhileTheyWait(t *testing.T) {
	tel, waiting := newTelemetry(t), make(chan struct{})
	locks := reentranttest.New(t, reentrant.WithHooks(tel.hooks),
		reentrant.WithHooks(reentrant.Hooks{Waiting: func(context.Context, reentrant.WaitEvent) { waiting <- struct{}{} }}))
	_, hold := lock(t.Context(), t, locks, "a")
	ctx, giveUp := context.WithCancel(t.Context())
	results := make(chan error)
	for _, ctx := range []context.Context{ctx, t.Context()} {
		go func() { results <- locks.Do(ctx, "a", func(context.Context) error { return nil }) }()
		<-waiting
	}
	tel.wantSeries("reentrant.waiters", series{"": 2})
	giveUp()
	if err := <-results; !errors.Is(err, context.Canceled) {
		t.Fatalf("the waiter that gave up got %v", err)
	}
	tel.wantSeries("reentrant.waiters", series{"": 1})
	if err := errors.Join(hold.Unlock(), <-results); err != nil {
		t.Fatal(err)
	}
	tel.wantSeries("reentrant.waiters", series{"": 0})
}

func TestDeadlocksAndRecoveriesAreCounted(t *testing.T) {
	tel := newTelemetry(t, reentrantotel.WithGroup(func(name string) string { return name[:1] }))
	for _, err := range []error{reentrant.ErrDeadlock, reentrant.ErrBusy, reentrant.ErrRecovering} {
		tel.hooks.Acquired(t.Context(), reentrant.AcquireEvent{Name: "a1", Err: err})
	}
	tel.hooks.Recovering(reentrant.RecoveryEvent{Left: time.Second})
	tel.wantSeries("reentrant.deadlocks", series{"group=a": 1})
	tel.wantSeries("reentrant.recoveries", series{"": 1})
}

func TestTheOldestHoldHasItsAgeUntilItEnds(t *testing.T) {
	plain, grouped := newTelemetry(t), newTelemetry(t, reentrantotel.WithGroup(func(name string) string { return name[:1] }))
	hold := func(name string, hours int) (end func()) {
		for _, tel := range []*telemetry{plain, grouped} {
			tel.hooks.Acquired(t.Context(), reentrant.AcquireEvent{Name: name, Began: time.Now().Add(-time.Duration(hours+1) * time.Hour), Took: time.Hour, Count: 1})
		}
		return func() {
			for _, tel := range []*telemetry{plain, grouped} {
				tel.hooks.Ended(t.Context(), reentrant.EndEvent{Name: name, Count: 1})
			}
		}
	}
	for _, step := range []struct {
		end            func() // all the holds have begun before the first step
		plain, grouped series
	}{
		{hold("b1", 3), series{"": 3}, series{"group=a": 2, "group=b": 3}},
		{hold("b1", 3), series{"": 2}, series{"group=a": 2}},
		{hold("a1", 2), series{"": 1}, series{"group=a": 1}},
		{hold("a2", 1), series{"": 0}, series{}},
	} {
		step.end()
		plain.wantSeries("reentrant.hold.oldest", step.plain)
		grouped.wantSeries("reentrant.hold.oldest", step.grouped)
	}
}

func TestBinaryNamesBecomeUTF8(t *testing.T) {
	tel := newTelemetry(t, reentrantotel.WithGroup(func(name string) string { return name }))
	lock(t.Context(), t, tel.locks(), "a\xff")

	sum, _ := tel.collect("reentrant.holds").(metricdata.Sum[int64])
	if group, _ := sum.DataPoints[0].Attributes.Value("reentrant.group"); group.AsString() != "a\uFFFD" {
		t.Errorf("group = %q", group.AsString())
	}
	if got := tel.spans.Ended()[0].Attributes(); !slices.Contains(got, attribute.String("reentrant.name", "a\uFFFD")) {
		t.Errorf("span attributes = %v", got)
	}
}

func TestOwnHooksRunBesideTelemetry(t *testing.T) {
	var contended atomic.Int64
	countContention := reentrant.WithHooks(reentrant.Hooks{
		Acquired: func(_ context.Context, e reentrant.AcquireEvent) {
			if e.Contended {
				contended.Add(1)
			}
		},
	})
	tel := newTelemetry(t)
	locks := reentranttest.New(t, countContention, reentrant.WithHooks(tel.hooks))
	lock(t.Context(), t, locks, "a")
	_, _, err := locks.TryLock(t.Context(), "a")

	if spans := len(tel.spans.Ended()); contended.Load() != 1 || spans != 2 {
		t.Errorf("after %v: %d contended and %d spans, want 1 and 2", err, contended.Load(), spans)
	}
}

func TestNilProviderIsAnError(t *testing.T) {
	for _, opt := range []reentrantotel.Option{reentrantotel.WithTracerProvider(nil), reentrantotel.WithMeterProvider(nil)} {
		if _, err := reentrantotel.NewHooks(opt); err == nil {
			t.Error("NewHooks accepted a nil provider")
		}
	}
}
