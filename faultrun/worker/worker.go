//go:build linux

// Package worker is a client process of the fault run. It uses the lock's public API only.
//
// It reads a Config and then Orders, and writes a history.Attempt whenever one changes, all as gobs.
// The first is empty, and says that it has started. Nothing is buffered, so what it saw outlives a SIGKILL.
package worker

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/faultrun/history"
)

// leakPatience outlasts the goroutines that go-redis leaves asleep when it is closed.
const leakPatience = 15 * time.Second

// Config is what a process is to do.
type Config struct {
	Worker  int
	FirstID history.ID
	Seed    uint64
	Servers Servers
	Counter string   // the address of the fenced counters' server
	Socket  string   // where it takes calls with a token, if anywhere
	Peers   []string // the sockets that it calls

	Lanes        []Lane
	Pause        time.Duration // between a lane's calls, except in a rush
	LocalReentry bool
	Flaws        Flaws
}

// Flaws are the options that break the lock.
type Flaws struct {
	SkipWait     bool
	SkipRecovery bool
}

// Options returns those that every client of a run needs, since one sound client may save the rest.
func (f Flaws) Options() (options []reentrant.Option) {
	if f.SkipWait {
		options = append(options, reentrant.WithReplicas(0))
	}
	if f.SkipRecovery {
		options = append(options, reentrant.WithRecovery(0))
	}
	return options
}

// A Lane is a goroutine that uses some names in one way until the process is drained.
type Lane struct {
	Job   Job
	Names []string
}

// An Order directs the load, or one hold so that a fault can be sure to meet a holder or a waiter.
type Order struct {
	Verb  Verb
	ID    history.ID
	Name  string
	Lease time.Duration

	Operations int // of a Rush
}

// A Verb is what an Order asks for.
type Verb uint8

// The verbs.
const (
	Hold    Verb = iota // wait for the name, and keep it until Release or its loss
	Release             // end the Hold with the same ID
	Rush                // let the lanes make some operations with no pause
	Drain               // let every call return, then close the output
)

type worker struct {
	Config
	locks    *reentrant.Client
	counters *Counters
	reports  *gob.Encoder
	lastID   atomic.Int64
	throttle throttle
}

// Run works until in ends, and fails if a goroutine is then left.
func Run(in io.Reader, out io.WriteCloser) error {
	logging.Disable()
	orders, w := gob.NewDecoder(in), &worker{reports: gob.NewEncoder(out)}
	if err := orders.Decode(&w.Config); err != nil {
		return err
	}
	w.lastID.Store(int64(w.FirstID))
	rdb := w.Servers.Connect()
	var err error
	if w.locks, err = reentrant.New(rdb, w.options()...); err != nil {
		return err
	}
	w.counters = OpenCounters(w.Counter)
	must(w.reports.Encode(history.Attempt{}))

	if err := errors.Join(w.obey(orders), out.Close()); err != nil {
		return err
	}
	// The client stays open meanwhile, so that a lock it has forgotten to stop renewing shows in Redis.
	if _, err := io.Copy(io.Discard, in); err != nil {
		return err
	}
	return errors.Join(w.locks.Close(), rdb.Close(), w.counters.Close(), findLeak())
}

func (w *worker) options() []reentrant.Option {
	options := []reentrant.Option{reentrant.WithLogger(slog.New(slog.DiscardHandler))}
	if w.LocalReentry {
		options = append(options, reentrant.WithLocalReentry())
	}
	return append(options, w.Flaws.Options()...)
}

// obey runs the lanes and carries out orders until it has drained.
func (w *worker) obey(orders *gob.Decoder) error {
	var calls sync.WaitGroup
	working, drain := context.WithCancel(context.Background())
	defer drain()
	defer w.serveCalls()()
	for i, config := range w.Lanes {
		l := lane{worker: w, index: i, random: rand.New(rand.NewPCG(w.Seed, uint64(i)))} //nolint:gosec // must follow the seed
		calls.Go(func() { l.run(working, config) })
	}
	releases := map[history.ID]chan struct{}{}
	for {
		var order Order
		if err := orders.Decode(&order); err != nil {
			return err
		}
		switch order.Verb {
		case Hold:
			release := make(chan struct{})
			releases[order.ID] = release
			calls.Go(func() { lane{worker: w, index: len(w.Lanes)}.holdAsOrdered(order, release) })
		case Release:
			close(releases[order.ID])
		case Rush:
			w.throttle.rush(order.Operations)
		case Drain:
			drain()
			calls.Wait()
			return nil
		}
	}
}

func findLeak() error {
	for deadline := time.Now().Add(leakPatience); ; {
		if err := goleak.Find(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// must ends the process on a failure of the run's own plumbing, which no fault touches.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
