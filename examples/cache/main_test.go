package main

import (
	"context"
	"io"
	"log"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
4 readers come to an empty cache
rebuilding the catalog
a reader finds 3 of 3 pages
a reader finds 3 of 3 pages
a reader finds 3 of 3 pages
a reader finds 3 of 3 pages`)
}

func TestAnotherReaderDelaysARebuildButNotARead(t *testing.T) {
	locks := reentranttest.New(t)
	c := &catalog{locks: locks.Client, log: log.New(io.Discard, "", 0)}
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	defer cancel()
	read := func() error {
		_, err := c.read(ctx)
		return err
	}

	leave := locks.Busy("catalog", reentrant.Shared())
	rebuilt := exampletest.Queue(t, locks.Client, "catalog", read)
	leave()
	if err := <-rebuilt; err != nil {
		t.Fatal(err)
	}

	locks.Busy("catalog", reentrant.Shared())
	if err := read(); err != nil {
		t.Errorf("read beside another reader = %v", err)
	}
}
