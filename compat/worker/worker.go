// Package worker is a process that takes locks on command. It is built against every release, so it
// may use only the API and the dependencies of the oldest.
package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/compat/journal"
)

// The environment variables that configure a worker.
const (
	AddrEnv    = "REENTRANT_COMPAT_ADDR"
	JournalEnv = "REENTRANT_COMPAT_JOURNAL"
)

type worker struct {
	locks   *reentrant.Client
	journal *journal.Writer
	holds   []*reentrant.Hold
	crowd   *crowd
}

// Main reads Orders from standard input until it ends, and writes Answers to standard output.
func Main() {
	if err := serve(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context) error {
	locks, err := reentrant.New(redis.NewClient(&redis.Options{Addr: os.Getenv(AddrEnv)}))
	if err != nil {
		return err
	}
	defer locks.Close()
	w := worker{locks: locks, journal: journal.NewWriter(os.Getenv(JournalEnv))}

	orders, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var order Order
		if err := orders.Decode(&order); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		answer, err := w.obey(ctx, order)
		if err != nil {
			answer = Answer{Err: err.Error(), Busy: errors.Is(err, reentrant.ErrBusy)}
		}
		if err := answers.Encode(answer); err != nil {
			return err
		}
	}
}

func (w *worker) obey(ctx context.Context, o Order) (Answer, error) {
	if o.Owner != "" {
		ctx = reentrant.WithOwner(ctx, o.Owner)
	}
	switch o.Verb {
	case Lock:
		return w.keep(w.locks.Lock(ctx, o.Name, o.Room.options()...))
	case TryLock:
		return w.keep(w.locks.TryLock(ctx, o.Name, o.Room.options()...))
	case Unlock:
		hold := w.holds[len(w.holds)-1]
		w.holds = w.holds[:len(w.holds)-1]
		return Answer{}, hold.Unlock()
	case UnlockAsOwner:
		return Answer{}, w.locks.Unlock(ctx, o.Name)
	case Inspect:
		state, err := w.locks.Inspect(ctx, o.Name)
		return Answer{State: state}, err
	case Gather:
		w.crowd = gather(ctx, w.locks, w.journal, o.Jobs)
		return Answer{}, nil
	case Run:
		return Answer{}, w.crowd.run()
	}
	return Answer{}, fmt.Errorf("unknown verb %q", o.Verb)
}

func (w *worker) keep(_ context.Context, hold *reentrant.Hold, err error) (Answer, error) {
	if err != nil {
		return Answer{}, err
	}
	w.holds = append(w.holds, hold)
	return Answer{Owner: hold.Owner(), Count: hold.Count(), Fence: hold.Fence()}, nil
}
