package main

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

var everyGoContender = slices.DeleteFunc(slices.Concat(standardContenders, extraContenders), func(c contender) bool { return c.class == inJava })

func TestRedisCountsEveryLevelOfAChain(t *testing.T) {
	server := redistest.Start(t)
	c, err := plan{contenders: standardContenders}.entrants(nestedChains)[0].connect([]string{server.Addr})
	check(t, err)
	t.Cleanup(func() { check(t, c.close()) })
	observer, err := reentrant.New(server.Client(t))
	check(t, err)
	redistest.Closing(t, observer)

	check(t, c.guard(t.Context(), "a", func() {
		state, err := observer.Inspect(t.Context(), "a")
		if err != nil || len(state.Holders) != 1 || state.Holders[0].Count != nestedChains.depth {
			t.Errorf("got %+v, %v; want one holder with a count of %d", state, err, nestedChains.depth)
		}
	}))
}

func TestEveryContenderWaitsForTheHolder(t *testing.T) {
	server := redistest.Start(t)
	for _, c := range append(everyGoContender, bareHandOff) {
		t.Run(c.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
			defer cancel()
			connect := func() guard {
				client, err := c.connect([]string{server.Addr})
				check(t, err)
				t.Cleanup(func() { check(t, client.close()) })
				return client.guard
			}
			holder, waiter := connect(), connect()

			entered, result := make(chan struct{}), make(chan error, 1)
			check(t, holder(ctx, c.name, func() {
				go func() { result <- waiter(ctx, c.name, func() { close(entered) }) }()
				select {
				case <-entered:
					t.Error("the waiter got in beside the holder")
				case <-time.After(50 * time.Millisecond):
				}
			}))
			check(t, <-result)
			select {
			case <-entered:
			default:
				t.Error("the waiter returned without running its section")
			}
		})
	}
}
