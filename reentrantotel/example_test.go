package reentrantotel_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/reentrantotel"
)

func newLocks(rdb *redis.Client) (*reentrant.Client, error) {
	hooks, err := reentrantotel.NewHooks(reentrantotel.WithGroup(func(name string) string {
		kind, _, _ := strings.Cut(name, ":") // "order:42" counts as "order"
		return kind
	}))
	if err != nil {
		return nil, err
	}
	return reentrant.New(rdb, reentrant.WithHooks(hooks))
}

func Example() {
	recorder := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))

	server, err := miniredis.Run()
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer func() { _ = rdb.Close() }()
	locks, err := newLocks(rdb)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = locks.Close() }()

	fmt.Println(locks.Do(context.Background(), "order:42", func(context.Context) error { return nil }))
	for _, span := range recorder.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// <nil>
	// reentrant.acquire
	// reentrant.hold
}
