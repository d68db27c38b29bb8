package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/reentrant/reentrant/examples/internal/example"
)

// A database stands for the one being migrated. The done markers belong in it, written in the same
// transaction as their step, so that no crash can separate the two.
type database struct {
	log     *log.Logger
	onBegin func(step string)
	done    sync.Map
}

func (db *database) isDone(step string) bool {
	_, done := db.done.Load(step)
	return done
}

func (db *database) applyAndMarkDone(ctx context.Context, step string) error {
	db.onBegin(step)
	if err := example.Work(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	db.done.Store(step, true)
	db.log.Printf("applied %q", step)
	return nil
}
