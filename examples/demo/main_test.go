package main

import (
	"testing"

	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
1. Each function in a call chain takes the same lock.
   handler locks                count in Redis: 1
     service locks              count in Redis: 2
       repository locks         count in Redis: 3
     back in service            count in Redis: 2
   back in handler              count in Redis: 1
   all have unlocked            keys in Redis:  0

2. A 3s task runs under a 2s lease, which the watchdog renews.
   after 1s: a rival is kept out
   after 2s: a rival is kept out
   after 3s: a rival is kept out
   task done: a rival gets the lock

3. A lock is lost, and the work under it stops.
   an hour of work begins
   somebody deletes the key in Redis
   the work stops: lock was lost
   Do returns ErrLost

4. Two tasks take two locks in opposite orders, and the deadlock is found.
   one task holds alice and waits for bob
   the other holds bob and waits for alice
   one of them gets ErrDeadlock, and unlocks
   the other gets its second lock, and finishes`)
}
