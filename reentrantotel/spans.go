package reentrantotel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/reentrant/reentrant"
)

// spans writes each span once it is over, with its real times, so it keeps nothing per hold.
type spans struct{ tracer trace.Tracer }

func (s spans) acquired(ctx context.Context, e reentrant.AcquireEvent, result outcome) {
	span := s.start(ctx, "reentrant.acquire", e.Name, e.Began)
	span.SetAttributes(contendedKey.Bool(e.Contended))
	if e.Err == nil {
		span.SetAttributes(countKey.Int(e.Count), fenceKey.Int64(e.Fence))
	}
	end(span, e.Began.Add(e.Took), result, e.Err)
}

func (s spans) ended(ctx context.Context, e reentrant.EndEvent, result outcome) {
	span := s.start(ctx, "reentrant.hold", e.Name, e.Began)
	span.SetAttributes(countKey.Int(e.Count), fenceKey.Int64(e.Fence))
	end(span, e.Began.Add(e.Took), result, e.Err)
}

func (s spans) start(ctx context.Context, operation, name string, at time.Time) trace.Span {
	_, span := s.tracer.Start(ctx, operation, trace.WithTimestamp(at), trace.WithAttributes(nameKey.String(exportable(name))))
	return span
}

func end(span trace.Span, at time.Time, result outcome, err error) {
	span.SetAttributes(result.attribute())
	if result.isFault() {
		span.SetStatus(codes.Error, exportable(err.Error()))
	}
	span.End(trace.WithTimestamp(at))
}
