package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// nestInRing has each client hold its name and, once all do, ask for the next name.
func nestInRing(ctx context.Context, clients []*reentrant.Client, names []string, opts ...reentrant.LockOption) (results []<-chan error) {
	var holding sync.WaitGroup
	holding.Add(len(clients))
	for i, c := range clients {
		results = append(results, inBackground(func() error {
			return c.Do(ctx, names[i], func(ctx context.Context) error {
				holding.Done()
				holding.Wait()
				return c.Do(ctx, names[(i+1)%len(names)], nothing, opts...)
			})
		}))
	}
	return results
}

// oneVictim checks that one call ends in ErrDeadlock and the others succeed, and returns that error.
func (r *rig) oneVictim(results ...<-chan error) error {
	r.Helper()
	var failures []error
	for _, result := range results {
		if err := receive(r, result); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) != 1 {
		r.Fatalf("got the errors %v, want one", failures)
	}
	r.is(failures[0], reentrant.ErrDeadlock)
	return failures[0]
}

// waitIn starts a call, and returns once it is in name's line.
func (r *rig) waitIn(c *reentrant.Client, name string, call func() error) <-chan error {
	r.Helper()
	before := len(r.inspect(c, name).Waiters)
	result := inBackground(call)
	r.awaitLine(c, name, before+1)
	return result
}

// holdThenAsk takes a hold now. The func that it returns asks for a name under it, and then releases it.
func (r *rig) holdThenAsk(c *reentrant.Client, held string, opts ...reentrant.LockOption) func(string, ...reentrant.LockOption) <-chan error {
	r.Helper()
	ctx, h := r.lock(r.ctx, c, held, opts...)
	return func(name string, opts ...reentrant.LockOption) <-chan error {
		return r.waitIn(c, name, func() error { return errors.Join(c.Do(ctx, name, nothing, opts...), h.Unlock()) })
	}
}

func TestOppositeOrdersFailOneCallWhoseErrorListsTheCycle(t *testing.T) {
	contract(t, func(r *rig) {
		var mu sync.Mutex
		var waited time.Duration
		hook := reentrant.WithHooks(reentrant.Hooks{Acquired: func(_ context.Context, e reentrant.AcquireEvent) {
			if mu.Lock(); e.Err != nil {
				waited = e.Took
			}
			mu.Unlock()
		}})
		one, other := r.client(hook), r.client(hook)
		aCtx, a := r.lock(r.ctx, one, "a", reentrant.Label("first"))
		bCtx, b := r.lock(context.WithoutCancel(r.ctx), other, "b") // so its wait has no deadline
		older := r.queue(aCtx, one, one, "b")
		letWaitsAge()
		err := receive(r, lockLater(bCtx, other, "a")).err

		r.is(err, reentrant.ErrDeadlock)
		r.says(err, fmt.Sprintf(`reentrant: lock "a": deadlock: this call waits for "a", held by %q ("first"), `+
			`which waits for "b", held by %q, whose ctx this call carries`, a.Owner(), b.Owner()))
		equal(r, "it waited for a second", waited >= time.Second, true)
		r.ok(bCtx.Err())
		r.awaitLine(one, "a", 0)
		r.ok(b.Unlock())
		r.granted(older)
	})
}

func TestADeadlockAcrossClusterSlots(t *testing.T) {
	r, cluster := clusterRig(t, false)
	var clients []*reentrant.Client
	var names []string
	for shard := range 3 {
		clients, names = append(clients, clientOn(t, cluster.Client(t))), append(names, nameOnShard(shard))
	}
	err := r.oneVictim(nestInRing(r.ctx, clients, names)...)
	for _, name := range names {
		r.says(err, fmt.Sprintf("waits for %q", name))
	}
}

// The cases share a server and run together, since each has to wait for over a second.
func TestKindsOfDeadlock(t *testing.T) {
	r := realRig(t)
	shared := reentrant.Shared()
	cases := map[string]func(r *rig, one, other *reentrant.Client){
		"with MaxWait it is busy too": func(r *rig, one, _ *reentrant.Client) {
			results := nestInRing(r.ctx, []*reentrant.Client{one, one}, []string{"a", "b"}, reentrant.MaxWait(time.Hour))
			r.is(r.oneVictim(results...), reentrant.ErrBusy)
		},
		"the outer ctx": func(r *rig, one, _ *reentrant.Client) {
			err := one.Do(r.ctx, "a", func(context.Context) error { return one.Do(r.ctx, "a", nothing) })
			r.is(err, reentrant.ErrDeadlock)
			r.says(err, "pass on the ctx")
		},
		"a second client": func(r *rig, one, other *reentrant.Client) {
			err := one.Do(r.ctx, "a", func(ctx context.Context) error { return other.Do(ctx, "a", nothing) })
			r.is(err, reentrant.ErrDeadlock)
			r.says(err, "use the same Client")
		},
		"a second client and the outer ctx": func(r *rig, one, other *reentrant.Client) {
			r.is(one.Do(r.ctx, "a", func(context.Context) error { return other.Do(r.ctx, "a", nothing) }), reentrant.ErrDeadlock)
		},
		"a callee that nests with its token's ctx": func(r *rig, one, other *reentrant.Client) {
			ctx, _ := r.lock(r.ctx, one, "a")
			token, err := one.Token(ctx)
			r.ok(err)
			ctx, err = other.WithToken(r.ctx, token)
			r.ok(err)
			var sibling <-chan error
			err = other.Do(ctx, "a", func(context.Context) error {
				sibling = inBackground(func() error { return other.Do(ctx, "a", nothing) })
				r.awaitWaits(other, 1)
				return other.Do(ctx, "a", nothing)
			})
			r.is(err, reentrant.ErrDeadlock)
			r.says(err, "pass on the ctx")
			r.ok(receive(r, sibling))
		},
		"the only permit": func(r *rig, one, _ *reentrant.Client) {
			only := reentrant.Limit(1)
			r.is(one.Do(r.ctx, "a", func(context.Context) error { return one.Do(r.ctx, "a", nothing, only) }, only), reentrant.ErrDeadlock)
		},
		"a queued writer between two readers": func(r *rig, one, other *reentrant.Client) {
			reader, second := r.holdThenAsk(one, "a", shared), r.holdThenAsk(other, "b")
			writer := r.waitIn(one, "a", func() error { return one.Do(r.ctx, "a", nothing) })
			r.says(r.oneVictim(writer, reader("b"), second("a", shared)), `waits for "a"`)
		},
		"two cycles through one wait": func(r *rig, one, other *reentrant.Client) {
			first, writer, last := r.holdThenAsk(one, "a", shared), r.holdThenAsk(other, "b"), r.holdThenAsk(one, "a", shared)
			results := []<-chan error{first("b")}
			letWaitsAge()
			results = append(results, writer("a"))
			letWaitsAge()
			r.says(r.oneVictim(append(results, last("b"))...), `lock "a"`)
		},
		"DoAll with the name that it has so far": func(r *rig, one, other *reentrant.Client) {
			nested := r.holdThenAsk(other, "b")
			all := r.waitIn(one, "b", func() error { return one.DoAll(r.ctx, []string{"a", "b"}, nothing) })
			r.says(r.oneVictim(all, nested("a")), `waits for "b"`)
		},
		"DoAll as the victim gives back what it has": func(r *rig, one, other *reentrant.Client) {
			ctx, _ := r.lock(r.ctx, one, "x")
			waiter := r.holdThenAsk(other, "b")("x")
			letWaitsAge()
			r.is(one.DoAll(ctx, []string{"a", "b"}, nothing), reentrant.ErrDeadlock)
			r.ok(one.Do(r.ctx, "a", nothing))
			r.ok(one.Unlock(ctx, "x"))
			r.ok(receive(r, waiter))
		},
		"a ctx derived in many ways, on another goroutine": func(r *rig, one, other *reentrant.Client) {
			ctx, _ := r.lock(r.ctx, one, "a")
			ctx, _ = r.lock(opaqueContext{ctx}, one, "between")
			ctx, cancel := context.WithTimeout(context.WithValue(ctx, privateKey{}, unprintable{}), time.Hour)
			defer cancel()
			r.holdThenAsk(other, "b")("a")
			letWaitsAge()
			r.is(receive(r, lockLater(struct{ context.Context }{ctx}, one, "b")).err, reentrant.ErrDeadlock)
		},
		"WithoutCancel inside the Do": func(r *rig, one, other *reentrant.Client) {
			nested := r.holdThenAsk(other, "b")
			r.is(one.Do(r.ctx, "a", func(ctx context.Context) error {
				nested("a")
				letWaitsAge()
				return one.Do(context.WithoutCancel(ctx), "b", nothing)
			}), reentrant.ErrDeadlock)
		},
	}
	var running redistest.Group
	for name, test := range cases {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				r, prefix := newRig(t, r.addr, r.server), reentrant.WithPrefix(name+":")
				test(r, r.client(prefix), r.client(prefix))
			})
		})
	}
	running.Wait()
}

// letWaitsAge makes the next wait clearly newer than the last. A wait's age reaches Redis with the
// delay of a request, so a busy machine could swap two that began together.
func letWaitsAge() {
	time.Sleep(300 * time.Millisecond)
}

type privateKey struct{}

// An unprintable is a value that the library has no business to look at.
type unprintable struct{}

func (unprintable) String() string { panic("a ctx's value was printed") }

// An opaqueContext wraps a ctx without embedding it.
type opaqueContext struct{ inner context.Context }

func (c opaqueContext) Deadline() (time.Time, bool) { return c.inner.Deadline() }
func (c opaqueContext) Done() <-chan struct{}       { return c.inner.Done() }
func (c opaqueContext) Err() error                  { return c.inner.Err() }
func (c opaqueContext) Value(key any) any           { return c.inner.Value(key) }

// A mergedContext has the values of one ctx, and ends with another.
type mergedContext struct {
	context.Context
	ends context.Context
}

func (c mergedContext) Done() <-chan struct{} { return c.ends.Done() }
func (c mergedContext) Err() error            { return c.ends.Err() }

// inOnePlace has two callers share a place in the line for "b", in this order.
func (r *rig) inOnePlace(first, second context.Context, c *reentrant.Client) (_, _ <-chan locked) {
	r.Helper()
	const name = "b"
	leader := lockLater(first, c, name)
	r.awaitLine(c, name, 1)
	defer reentrant.KeepPlaceOpen(c, name)()
	member := lockLater(second, c, name)
	r.awaitLine(c, name, 2)
	entries := 0
	for _, field := range r.rdb.HKeys(r.ctx, "lock:"+name).Val() {
		if strings.HasPrefix(field, "\x00e") {
			entries++
		}
	}
	equal(r, "entries of the holder and the place", entries, 2)
	return leader, member
}

func TestAMemberOfASharedPlaceIsTheOnlyOneToFail(t *testing.T) {
	r := realRig(t)
	one, other := r.client(), r.client()
	ctx, a := r.lock(r.ctx, one, "a")
	waiter := r.holdThenAsk(other, "b")("a")
	letWaitsAge()
	leader, member := r.inOnePlace(r.ctx, ctx, one)
	r.is(receive(r, member).err, reentrant.ErrDeadlock)
	r.ok(a.Unlock())
	r.ok(receive(r, waiter))
	r.granted(leader)
}

func TestAVictimLeavesItsSharedPlaceToTheOthers(t *testing.T) {
	r := realRig(t)
	one, other := r.client(), r.client()
	ctx, a := r.lock(r.ctx, one, "a")
	waiter := r.holdThenAsk(other, "b")("a")
	letWaitsAge()
	leader, member := r.inOnePlace(ctx, r.ctx, one)
	r.is(receive(r, leader).err, reentrant.ErrDeadlock)
	r.ok(a.Unlock())
	r.ok(receive(r, waiter))
	r.granted(member)
}

func TestADeadlockBetweenTheHolderOfAPlaceAndItsMember(t *testing.T) {
	r := realRig(t)
	c := r.client(reentrant.WithLease(1400 * time.Millisecond)) // less than a live place in line has left
	_, before := r.lock(r.ctx, r.client(), "b")
	ctx, _ := r.lock(r.ctx, c, "a")
	leader, member := r.inOnePlace(r.ctx, ctx, c)
	r.ok(before.Unlock())
	b := receive(r, leader)
	r.ok(b.err)
	letWaitsAge()
	r.is(c.Do(b.ctx, "a", nothing), reentrant.ErrDeadlock)
	r.ok(b.hold.Unlock())
	r.granted(member)
}

// In each case a task holds "b" and waits for "a", while a wait for "b" has something to do with the hold
// on "a". The func that a case returns ends that hold, and then all must succeed.
func TestWaitsThatAreNoDeadlock(t *testing.T) {
	r := realRig(t)
	c := r.client()
	var results []<-chan error
	ask := func(ctx context.Context, name string, opts ...reentrant.LockOption) {
		results = append(results, r.waitIn(c, name, func() error { return c.Do(ctx, name, nothing, opts...) }))
	}
	under := func(derive func(context.Context, *reentrant.Hold) context.Context) func(a, b string) func() error {
		return func(a, b string) func() error {
			ctx, h := r.lock(r.ctx, c, a)
			ask(derive(ctx, h), b)
			return h.Unlock
		}
	}
	withTimeout := func(ctx context.Context) context.Context {
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		t.Cleanup(cancel)
		return ctx
	}
	var releases []func() error
	for name, begin := range map[string]func(a, b string) func() error{
		"Detach":        under(func(ctx context.Context, _ *reentrant.Hold) context.Context { return reentrant.Detach(ctx) }),
		"WithoutCancel": under(func(ctx context.Context, _ *reentrant.Hold) context.Context { return context.WithoutCancel(ctx) }),
		"a timeout over WithoutCancel": under(func(ctx context.Context, _ *reentrant.Hold) context.Context {
			return withTimeout(opaqueContext{context.WithoutCancel(ctx)})
		}),
		"only its values": under(func(ctx context.Context, _ *reentrant.Hold) context.Context {
			return withTimeout(mergedContext{ctx, r.ctx})
		}),
		"the clean-up ctx of an inner hold": under(func(ctx context.Context, _ *reentrant.Hold) context.Context {
			_, inner := r.lock(ctx, c, "inner")
			return inner.Context()
		}),
		"a goroutine that Do does not wait for": func(a, b string) func() error {
			inside, leave := make(chan context.Context), make(chan struct{})
			done := inBackground(func() error {
				return c.Do(r.ctx, a, func(ctx context.Context) error { inside <- ctx; <-leave; return nil })
			})
			ask(context.WithoutCancel(receive(r, inside)), b)
			return func() error { close(leave); return <-done }
		},
		"the goroutine that called Lock": func(a, _ string) func() error {
			taken := make(chan *reentrant.Hold, 1)
			results = append(results, r.waitIn(c, a, func() error {
				_, h, err := c.Lock(r.ctx, a)
				taken <- h
				return errors.Join(err, c.Do(r.ctx, a, nothing))
			}))
			return receive(r, taken).Unlock
		},
	} {
		a, b := name+":a", name+":b"
		nested := r.holdThenAsk(c, b)
		releases = append(releases, begin(a, b))
		results = append(results, nested(a))
	}

	two := reentrant.Limit(2)
	_, permit := r.lock(r.ctx, c, "permits", two)
	first, second := r.holdThenAsk(c, "permits", two), r.holdThenAsk(c, "beside permits")
	results, releases = append(results, first("beside permits"), second("permits", two)), append(releases, permit.Unlock)

	boundedCtx, bounded := r.lock(r.ctx, c, "bounded", reentrant.MaxHold(time.Hour))
	results = append(results, r.holdThenAsk(c, "beside bounded")("bounded"))
	underBounded := r.queue(boundedCtx, c, c, "beside bounded")

	reentrant.AgeWaits(c, time.Second)
	redistest.Eventually(r, "the waits have said what they hold", reentrant.Scans(c, false))
	redistest.Eventually(r, "a search has ended", reentrant.Scans(c, true))
	for _, release := range append(releases, bounded.Unlock) {
		r.ok(release())
	}
	for _, result := range results {
		r.ok(receive(r, result))
	}
	if err := receive(r, underBounded).err; errors.Is(err, reentrant.ErrDeadlock) {
		r.Fatalf("under a MaxHold: %v", err)
	}
}

func TestACycleThatEndsWhileItIsReadFailsNobody(t *testing.T) {
	r := realRig(t)
	one, rdb := r.client(), redistest.Client(t, r.addr)
	// The search reads "b" and then "a". The older wait gives up between the two.
	var armed atomic.Bool
	reading, goOn := make(chan struct{}), make(chan struct{})
	rdb.AddHook(onInspect("lock:a", func() {
		if armed.CompareAndSwap(true, false) {
			close(reading)
			<-goOn
		}
	}))
	other := clientOn(t, rdb)
	aCtx, a := r.lock(r.ctx, one, "a")
	bCtx, _ := r.lock(r.ctx, other, "b")
	aCtx, giveUp := context.WithCancel(aCtx)
	defer giveUp()
	r.queue(aCtx, one, one, "b")
	letWaitsAge()
	newer := r.queue(bCtx, other, one, "a")
	armed.Store(true)

	receive(r, reading)
	giveUp()
	r.awaitLine(one, "b", 0)
	close(goOn)
	redistest.Eventually(r, "another search has ended", reentrant.Scans(other, true))
	r.ok(a.Unlock())
	r.granted(newer)
}

func TestAHoldThatEndsDuringTheSearchIsNoDeadlock(t *testing.T) {
	r := realRig(t)
	closing, rdb := r.client(), redistest.Client(t, r.addr)
	rdb.AddHook(onInspect("lock:a", func() { _ = closing.Close() })) // so the hold stays in Redis, but will expire
	c := clientOn(t, rdb)
	inner := errors.New("fn did not run")
	_ = closing.Do(r.ctx, "a", func(context.Context) error {
		inner = c.Do(r.ctx, "a", nothing)
		return nil
	}, reentrant.Lease(2*time.Second))
	r.ok(inner)
}

func TestShortWaitsAndWaitsThatHoldNothingReadNoLock(t *testing.T) {
	r := realRig(t)
	var reads atomic.Int64
	rdb := redistest.Client(t, r.addr)
	rdb.AddHook(onInspect("", func() { reads.Add(1) }))
	c, holder := clientOn(t, rdb), r.client()
	r.lock(r.ctx, holder, "b")
	ctx, _ := r.lock(r.ctx, c, "a")
	r.queue(ctx, c, holder, "b")
	reentrant.AgeWaits(c, -time.Minute) // so that it stays short, however slow the machine is
	r.queue(r.ctx, c, holder, "b")
	reentrant.AgeWaits(c, time.Second)
	redistest.Eventually(r, "the waits have been looked at", reentrant.Scans(c, false))
	equal(r, "locks read", reads.Load(), 0)
}

// onInspect calls see before a request that reads the lock at key, or with no key any lock.
func onInspect(key string, see func()) pipelineHook {
	return func(cmds []redis.Cmder) {
		for _, cmd := range cmds {
			if args := cmd.Args(); slices.Contains(args, "inspect") && (key == "" || slices.Contains(args, any(key))) {
				see()
			}
		}
	}
}

// A failover can lose what a waiter has said of its holds, and keep its place in line.
func TestADeadlockIsFoundAfterARosterWasLost(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		first, second := r.holdThenAsk(c, "a"), r.holdThenAsk(r.client(), "b")
		waiting := first("b")
		redistest.Eventually(r, "the roster has been stored and removed", func() bool {
			return slices.ContainsFunc(r.rdb.HKeys(r.ctx, "lock:b").Val(), func(field string) bool {
				return strings.HasPrefix(field, "\x00m") && r.rdb.HDel(r.ctx, "lock:b", field).Val() == 1
			})
		})
		reentrant.AgeWaits(c, 15*time.Second)
		r.is(r.oneVictim(waiting, second("a")), reentrant.ErrDeadlock)
	})
}
