package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// nextLine returns the file and line after its caller's.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line+1)
}

func TestHoldersAndWaitersHaveALabelAndASince(t *testing.T) {
	contract(t, func(r *rig) {
		c, label := r.client(), strings.Repeat("\x00 \xff\n", 64)
		// Redis has milliseconds, and a waiter's age is rounded down to them too.
		since := func(what string, got, from time.Time) {
			r.Helper()
			if now := time.Now(); got.Before(from.Add(-2*time.Millisecond)) || got.After(now) {
				r.Fatalf("%s since %v, want from %v to %v", what, got, from, now)
			}
		}
		began := time.Now()
		r.lock(r.ctx, c, "plain")
		since("held without a label", r.inspect(c, "plain").Holders[0].Since, began)
		_, h := r.lock(r.ctx, c, "a", reentrant.Label(label))
		r.is(try(r.ctx, c, "a", reentrant.Label(label)), reentrant.ErrBusy)
		r.is(try(r.ctx, c, "b", reentrant.Label(label+"x")), reentrant.ErrInvalid)

		queued := time.Now()
		waiter := r.queue(r.ctx, c, c, "a", reentrant.Label("next"))
		state := r.inspect(c, "a")
		equal(r, "the holder's label", state.Holders[0].Label, label)
		equal(r, "the waiter's label", state.Waiters[0].Label, "next")
		since("held", state.Holders[0].Since, began)
		since("waiting", state.Waiters[0].Since, queued)

		released := time.Now()
		r.ok(h.Unlock())
		r.granted(waiter)
		next := r.inspect(c, "a").Holders[0]
		equal(r, "the next holder's label", next.Label, "next")
		since("held by the next", next.Since, released)
	})
}

func TestErrBusyAfterAWaitNamesTheHolder(t *testing.T) {
	r := realRig(t)
	c := r.client()
	_, h := r.lock(r.ctx, c, "a", reentrant.Label("export\n"))
	err := c.Do(r.ctx, "a", nothing, reentrant.MaxWait(time.Second))
	r.is(err, reentrant.ErrBusy)
	_, age, _ := strings.Cut(err.Error(), fmt.Sprintf(`; held by %q ("export\n") for `, h.Owner()))
	if held, _ := time.ParseDuration(age); held < 990*time.Millisecond {
		r.Errorf("%v: want the holder, its label and its age", err)
	}
}

// A call returns within 25 ms of its deadline, with the answer or without. BenchmarkDeadlineErrors shows
// how often the answer is in time.
func testAWaitThatMeetsItsDeadlineAsksForTheHolderButDoesNotDependOnIt(t *testing.T) {
	r := realRig(t)
	asked, answer := make(chan struct{}, 1), make(chan struct{})
	defer close(answer)
	rdb := redistest.Client(t, r.addr)
	rdb.AddHook(onInspect("lock:a", func() { asked <- struct{}{}; <-answer }))
	c := clientOn(t, rdb)
	r.lock(r.ctx, c, "a")
	ctx, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	r.is(receive(r, lockLater(ctx, c, "a")).err, context.DeadlineExceeded)
	receive(r, asked)
}

func TestALongWaitIsLoggedOnceWithTheHolder(t *testing.T) {
	r := realRig(t)
	var book logBook
	c := r.client(book.option())
	_, h := r.lock(r.ctx, r.client(), "a", reentrant.Label("export"))
	at := nextLine()
	go func() { _ = c.Do(r.ctx, "a", nothing) }()
	r.awaitWaits(c, 1)
	reentrant.AgeWaits(c, 20*time.Second)
	redistest.Eventually(r, "the wait has been looked at", reentrant.Scans(c, false))
	equal(r, "lines before 30 s", book.count("still waiting"), 0)

	reentrant.AgeWaits(c, 10*time.Second)
	r.awaitLog(&book, `msg="reentrant: still waiting for a lock" name=a waited=3`)
	equal(r, "lines with the holder", book.count(fmt.Sprintf(`at=%s holder="\"%s\" (\"export\") for `, at, h.Owner())), 1)
	redistest.Eventually(r, "the wait has been looked at again", reentrant.Scans(c, false))
	equal(r, "lines", book.count("still waiting"), 1)
}

func TestAGroupAwaitedInsideTheNextLevelIsLogged(t *testing.T) {
	r := realRig(t)
	var book logBook
	locks := r.client(book.option())
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	fetchPrices := func() {
		redistest.Eventually(r, "the next level is taken", func() bool { return r.inspect(locks, "order:42").Holders[0].Count == 2 })
	}
	result := inBackground(func() error {
		return locks.Do(ctx, "order:42", func(ctx context.Context) error {
			var group errgroup.Group
			group.Go(func() error {
				fetchPrices()
				return locks.Do(ctx, "order:42", nothing) // waits for its turn
			})
			return locks.Do(ctx, "order:42", func(context.Context) error {
				return group.Wait() // has the turn, and waits for the worker
			})
		})
	})
	r.awaitWaits(locks, 1)
	reentrant.AgeWaits(locks, 30*time.Second)
	r.awaitLog(&book, `msg="reentrant: still waiting for another goroutine of the same holder to leave" name=order:42`)
	file, number, _ := strings.Cut(locks.Activity().Waits[0].Caller, ".go:")
	var line int
	_, _ = fmt.Sscan(number, &line)
	equal(r, "lines with the worker's call", book.count(fmt.Sprintf("at=%s.go:%d ", file, line)), 1)
	equal(r, "lines with the call that is inside", book.count(fmt.Sprintf("inside=%s.go:%d\n", file, line+2)), 1)
	cancel()
	r.is(receive(r, result), context.Canceled)
}

const (
	outlivedLine     = `msg="reentrant: a lock is still held a lease after its ctx ended" name=`
	unreferencedLine = `msg="reentrant: a lock is still held, and nothing refers to it that could unlock it" name=`
)

func TestAHoldThatOutlivesItsCtxIsLoggedOnceAndKept(t *testing.T) {
	r := realRig(t)
	var book logBook
	hook, renewed := renewals()
	c := r.client(book.option(), hook, reentrant.WithLease(shortLease))
	ctx, endRequest := context.WithCancel(r.ctx)
	at := nextLine()
	_, h, err := c.Lock(ctx, "a")
	r.ok(err)
	ended := time.Now()
	endRequest()
	r.awaitLog(&book, outlivedLine+"a held=")
	equal(r, "a lease has passed", time.Since(ended) >= shortLease, true)
	r.awaitRenewals(renewed, len(renewed)+2)
	equal(r, "lines with the call", book.count("at="+at+"\n"), 1)
	r.ok(h.Unlock())
}

func TestAHoldThatNothingRefersToIsLoggedOnceAndKept(t *testing.T) {
	r := realRig(t)
	var book logBook
	hook, renewed := renewals()
	c := r.client(book.option(), hook, reentrant.WithLease(shortLease))
	at := nextLine()
	_, _, err := c.Lock(r.ctx, "dropped")
	r.ok(err)

	// The program can still release each of these.
	_, byHold := r.lock(r.ctx, c, "by its Hold")
	byCtx, _ := r.lock(r.ctx, c, "by its ctx")
	byCtx = context.WithValue(byCtx, privateKey{}, 1)
	byOwner := reentrant.WithOwner(r.ctx, "owner")
	r.lock(byOwner, c, "by its owner")
	_, unlockAll, err := c.LockAll(r.ctx, []string{"x", "y"})
	r.ok(err)
	const holds = 7
	r.ok(c.Do(r.ctx, "by Do", func(context.Context) error {
		for range 3 {
			r.awaitRenewals(renewed, len(renewed)+holds)
			runtime.GC()
		}
		r.poll("the dropped hold is logged", func() bool { runtime.GC(); return book.count(unreferencedLine+"dropped held=") > 0 })
		r.awaitRenewals(renewed, len(renewed)+holds)
		return nil
	}))
	equal(r, "lines with the call", book.count("at="+at+"\n"), 1)
	equal(r, "lines", book.count("still held"), 1)
	r.is(try(r.ctx, c, "dropped"), reentrant.ErrBusy)
	r.ok(errors.Join(byHold.Unlock(), c.Unlock(byCtx, "by its ctx"), c.Unlock(byOwner, "by its owner"), unlockAll()))
}

func TestDefaultsApplyToEveryCallBeforeItsOwnOptions(t *testing.T) {
	r := realRig(t)
	c := r.client(reentrant.WithDefaults(reentrant.Label("service"), reentrant.MaxWait(0)), reentrant.WithDefaults(reentrant.MaxHold(shortLease)))
	ctx, _ := r.lock(r.ctx, c, "a")
	ownCtx, _ := r.lock(r.ctx, c, "b", reentrant.Label("own"), reentrant.MaxHold(time.Hour))
	equal(r, "the default label", r.inspect(c, "a").Holders[0].Label, "service")
	equal(r, "a call's own label", r.inspect(c, "b").Holders[0].Label, "own")
	r.is(c.Do(r.ctx, "b", nothing), reentrant.ErrBusy)
	r.ends(ctx, reentrant.ErrLost)
	r.awaitGone("a")
	r.ok(ownCtx.Err())

	for _, bad := range []reentrant.LockOption{nil, reentrant.MaxHold(1)} {
		_, err := reentrant.New(r.rdb, reentrant.WithDefaults(bad))
		r.is(err, reentrant.ErrInvalid)
	}
}
