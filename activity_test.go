package reentrant_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
)

func TestActivityListsHoldsAndWaitsOldestFirst(t *testing.T) {
	r := realRig(t)
	c, trips := r.counted()
	r.lock(r.ctx, r.client(), "theirs")
	began := time.Now()
	outerAt := nextLine()
	ctx, _, err := c.Lock(r.ctx, "z", reentrant.Label("outer"))
	r.ok(err)
	r.lock(ctx, c, "z")
	allAt := nextLine()
	_, unlockAll, err := c.LockAll(r.ctx, []string{"a"})
	r.ok(err)
	sent := trips.Load()
	c.Activity()
	equal(r, "round trips", trips.Load(), sent)

	turnAt := nextLine()
	go func() { _ = c.Do(ctx, "z", nothing) }()
	r.awaitWaits(c, 1)
	lineAt := nextLine()
	go func() { _ = c.DoAll(r.ctx, []string{"theirs"}, nothing, reentrant.Label("patient")) }()
	r.awaitWaits(c, 2)

	got := c.Activity()
	equal(r, "holds", len(got.Holds), 2)
	for _, age := range []*time.Duration{&got.Holds[0].Age, &got.Holds[1].Age, &got.Waits[0].Age, &got.Waits[1].Age} {
		equal(r, "an age lies within the test", *age > 0 && *age < time.Since(began), true)
		*age = 0
	}
	holds := []reentrant.ActiveHold{{Name: "z", Label: "outer", Depth: 2, Caller: outerAt}, {Name: "a", Depth: 1, Caller: allAt}}
	waits := []reentrant.ActiveWait{{Name: "z", ForTurn: true, Caller: turnAt}, {Name: "theirs", Label: "patient", Caller: lineAt}}
	if !slices.Equal(got.Holds, holds) || !slices.Equal(got.Waits, waits) {
		r.Fatalf("got\n%vwant\n%v", got, reentrant.Activity{Holds: holds, Waits: waits})
	}

	r.ok(unlockAll())
	equal(r, "holds after a release", len(c.Activity().Holds), 1)
	r.ok(c.ForceUnlock(r.ctx, "z"))
	equal(r, "holds after a loss", len(c.Activity().Holds), 0)
	r.awaitWaits(c, 1)
}

func TestActivityPrintsAsATable(t *testing.T) {
	activity := reentrant.Activity{
		Holds: []reentrant.ActiveHold{{Name: "order:42", Label: "checkout", Age: 90*time.Second + 400*time.Microsecond, Depth: 2, Caller: "/app/checkout.go:31"}},
		Waits: []reentrant.ActiveWait{
			{Name: "order:42", Age: 89 * time.Second, ForTurn: true, Caller: "/app/prices.go:18"},
			{Name: "a\tb\n", Label: "\x1b[2J", Age: time.Second, Caller: "/app/stock.go:7"},
		},
	}
	const want = `STATE             NAME        LABEL       AGE    DEPTH  CALLER
holds             "order:42"  "checkout"  1m30s  2      /app/checkout.go:31
waits for a turn  "order:42"  ""          1m29s  -      /app/prices.go:18
waits in line     "a\tb\n"    "\x1b[2J"   1s     -      /app/stock.go:7
`
	if got := fmt.Sprint(activity); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

// waitEvents returns an option, and a channel that has a line for each wait that begins and each call that ends.
func waitEvents() (reentrant.Option, <-chan string) {
	events := make(chan string, 64)
	return reentrant.WithHooks(reentrant.Hooks{
		Waiting: func(ctx context.Context, e reentrant.WaitEvent) {
			events <- fmt.Sprintf("waiting for %s as %q with %v", e.Name, e.Label, ctx.Value(privateKey{}))
		},
		Acquired: func(_ context.Context, e reentrant.AcquireEvent) {
			events <- fmt.Sprintf("%s: ok %v, waited %v", e.Name, e.Err == nil, e.Waited)
		},
	}), events
}

func (r *rig) nextEvents(events <-chan string, want ...string) {
	r.Helper()
	for _, line := range want {
		equal(r, "event", receive(r, events), line)
	}
}

func TestWaitingIsCalledOnceWhenACallBeginsToWait(t *testing.T) {
	r := realRig(t)
	hook, events := waitEvents()
	c, other := r.client(hook), r.client()
	ctx := context.WithValue(r.ctx, privateKey{}, "value")
	_, a := r.lock(r.ctx, other, "a")
	_, b := r.lock(r.ctx, other, "b")

	r.is(try(ctx, c, "a"), reentrant.ErrBusy)
	r.nextEvents(events, "a: ok false, waited false")
	r.is(c.Do(ctx, "a", nothing, reentrant.MaxWait(200*time.Millisecond), reentrant.Label("brief")), reentrant.ErrBusy)
	r.nextEvents(events, `waiting for a as "brief" with value`, "a: ok false, waited true")

	all := inBackground(func() error { return c.DoAll(ctx, []string{"a", "b", "c"}, nothing) })
	r.nextEvents(events, `waiting for a as "" with value`)
	r.ok(a.Unlock())
	r.awaitLine(other, "b", 1)
	r.awaitGone("c") // it is given back in the background
	r.ok(b.Unlock())
	r.ok(receive(r, all))
	r.nextEvents(events, "a: ok true, waited false", "b: ok true, waited true", "c: ok true, waited false")

	ctx, _ = r.lock(ctx, c, "a")
	_, inner := r.lock(ctx, c, "a")
	worker := lockLater(ctx, c, "a")
	r.nextEvents(events, "a: ok true, waited false", "a: ok true, waited false", `waiting for a as "" with value`)
	r.ok(inner.Unlock())
	r.granted(worker)
	r.nextEvents(events, "a: ok true, waited true")
}

func TestAWaitingHookThatPanicsLeavesNothingBehind(t *testing.T) {
	r := realRig(t)
	hook, events := waitEvents()
	c := r.client(reentrant.WithHooks(reentrant.Hooks{Waiting: func(context.Context, reentrant.WaitEvent) { panic("in the hook") }}), hook)
	_, h := r.lock(r.ctx, r.client(), "a")
	recovered := make(chan any, 1)
	go func() {
		defer func() { recovered <- recover() }()
		_, _, _ = c.Lock(r.ctx, "a")
	}()
	r.nextEvents(events, `waiting for a as "" with <nil>`)
	r.ok(h.Unlock())
	equal(r, "the panic", receive(r, recovered), "in the hook")
	r.nextEvents(events, "a: ok true, waited true")
	r.awaitGone("a")
}
