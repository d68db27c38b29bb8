package main

import (
	"context"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
9 exports are asked for at once
round 1: 3 are running
round 2: 3 are running
round 3: 3 are running`)
}

func TestAnExportWaitsForOneOfThePermits(t *testing.T) {
	locks := reentranttest.New(t)
	var finishOne func()
	for range maxExports {
		finishOne = locks.Busy("exports", reentrant.Limit(maxExports))
	}
	result := exampletest.Queue(t, locks.Client, "exports", func() error {
		return export(t.Context(), locks.Client, func(context.Context) error { return nil })
	})

	finishOne()
	if err := <-result; err != nil {
		t.Error(err)
	}
}
