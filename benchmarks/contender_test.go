package main

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

var everyContender = slices.Concat(standardContenders, extraContenders)

func TestEveryContenderWaitsForTheHolder(t *testing.T) {
	server := redistest.Start(t)
	for _, c := range append(everyContender, bareHandOff) {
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
