package reentrant_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
)

func (r *rig) token(ctx context.Context, c *reentrant.Client) string {
	r.Helper()
	token, err := c.Token(ctx)
	r.ok(err)
	return token
}

func (r *rig) withToken(ctx context.Context, c *reentrant.Client, token string) context.Context {
	r.Helper()
	tokenCtx, err := c.WithToken(ctx, token)
	r.ok(err)
	return tokenCtx
}

// A callee is a client in another process, with the ctx of a request that brought it a token.
type callee struct {
	*reentrant.Client
	ctx context.Context
}

func (r *rig) callee(token string, opts ...reentrant.Option) callee {
	r.Helper()
	c := r.client(opts...)
	return callee{c, r.withToken(r.ctx, c, token)}
}

func (c callee) try(name string, opts ...reentrant.LockOption) error {
	return try(c.ctx, c.Client, name, opts...)
}

// tokenModes are the modes in which callees take turns.
var tokenModes = map[string][]reentrant.LockOption{"exclusive": nil, "permit": {reentrant.Limit(3)}}

func TestATokenReentersEveryHoldThatItNames(t *testing.T) {
	t.Parallel()
	check := func(r *rig, client func() *reentrant.Client) {
		a, b, names := client(), client(), []string{nameOnShard(0), nameOnShard(1), nameOnShard(2) + "\x00, \n"}
		lockCtx, _ := r.lock(r.ctx, a, names[0])
		lockCtx, unlock, err := a.LockAll(lockCtx, names[1:])
		r.ok(err)
		tokenCtx := r.withToken(r.ctx, b, r.token(lockCtx, a))

		r.ok(b.DoAll(tokenCtx, names, func(ctx context.Context) error {
			for _, name := range names {
				outer, _ := a.Held(lockCtx, name)
				inner, _ := b.Held(ctx, name)
				equal(r, "fence", inner.Fence(), outer.Fence())
				equal(r, "owner", inner.Owner(), outer.Owner())
				equal(r, "count", inner.Count(), 2)
			}
			return nil
		}, reentrant.MaxWait(0)))
		equal(r, "count afterwards", r.inspect(a, names[1]).Holders[0].Count, 1)

		r.ok(unlock())
		r.is(b.DoAll(tokenCtx, names, nothing), reentrant.ErrLost)
		r.poll("the failed call is undone", func() bool { return r.inspect(a, names[0]).Holders[0].Count == 1 })
	}
	t.Run("one server", func(t *testing.T) {
		contract(t, func(r *rig) { check(r, func() *reentrant.Client { return r.client() }) })
	})
	t.Run("cluster", func(t *testing.T) {
		r, cluster := clusterRig(t, false)
		check(r, func() *reentrant.Client { return clientOn(t, cluster.Client(t)) })
	})
}

func TestATokenNeverTakesTheLockAnew(t *testing.T) {
	contract(t, func(r *rig) {
		a, named := r.client(), reentrant.WithOwner(r.ctx, "request")
		lockCtx, h := r.lock(named, a, "a")
		b := r.callee(r.token(lockCtx, a))
		r.ok(h.Unlock())
		r.is(b.Do(b.ctx, "a", nothing), reentrant.ErrLost)
		r.is(b.Do(reentrant.WithOwner(b.ctx, "request"), "a", nothing), reentrant.ErrLost)
		equal(r, "key exists", r.exists("a"), false)

		r.lock(named, a, "a") // the same owner, but another grant
		r.is(b.Do(b.ctx, "a", nothing), reentrant.ErrLost)
	})
}

func TestALateCallFromAHolderThatLostItsLeaseIsRefused(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		lockCtx, _ := r.lock(r.ctx, a, "a", reentrant.Lease(shortLease))
		b := r.callee(r.token(lockCtx, a))
		r.ok(a.Close()) // renews no more, as if it were paused
		_, next := r.lock(r.ctx, r.client(), "a")
		r.is(b.Do(b.ctx, "a", nothing), reentrant.ErrLost)
		r.ok(next.Unlock())
		r.is(b.Do(b.ctx, "a", nothing), reentrant.ErrLost)
	})
}

func TestAStaleTokenDoesNotBorrowTheFenceOfTheCalleesOwnHold(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		lockCtx, h := r.lock(r.ctx, c, "a")
		stale := r.token(lockCtx, c)
		r.ok(h.Unlock())

		lockCtx, _ = r.lock(r.ctx, c, "a")
		lockCtx, _ = r.lock(lockCtx, c, "other")
		tokenCtx := r.withToken(lockCtx, c, stale)
		r.is(try(tokenCtx, c, "a"), reentrant.ErrLost)
		_, err := c.Fence(tokenCtx, "a")
		r.is(err, reentrant.ErrNotHeld)
		r.ok(try(tokenCtx, c, "other"))
		r.is(r.callee(r.token(tokenCtx, c)).try("a"), reentrant.ErrLost)
	})
}

func TestForAnotherNameACalleeIsAStranger(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		named := reentrant.WithOwner(r.ctx, "request")
		r.lock(named, a, "not carried")
		lockCtx, h := r.lock(named, a, "a")
		b := r.callee(r.token(lockCtx, a))

		r.is(b.try("not carried"), reentrant.ErrBusy)
		_, own := r.lock(b.ctx, b.Client, "free")
		equal(r, "it has the caller's owner", own.Owner() == h.Owner(), false)
		r.is(b.Unlock(b.ctx, "a"), reentrant.ErrNotHeld)
		r.is(try(reentrant.Detach(b.ctx), b.Client, "a"), reentrant.ErrBusy)
	})
}

func TestCalleesTakeTurns(t *testing.T) {
	t.Parallel()
	for mode, opts := range tokenModes {
		t.Run(mode, func(t *testing.T) {
			contract(t, func(r *rig) {
				a := r.client()
				lockCtx, _ := r.lock(r.ctx, a, "a", opts...)
				token := r.token(lockCtx, a)
				callees := []callee{r.callee(token), r.callee(token)}
				_, first := r.lock(callees[0].ctx, callees[0].Client, "a", opts...)
				r.is(callees[1].try("a", opts...), reentrant.ErrBusy)
				r.ok(try(lockCtx, a, "a", opts...)) // not with the process that made the token

				var inside section
				var calls errgroup.Group
				for i := range 8 {
					b := callees[i%2]
					calls.Go(func() error {
						return b.Do(b.ctx, "a", func(ctx context.Context) (err error) {
							inside.visit(func() { err = try(ctx, b.Client, "a", opts...) })
							return err
						}, opts...)
					})
				}
				r.ok(first.Unlock())
				r.ok(calls.Wait())
				equal(r, "most inside", inside.most.Load(), 1)
			})
		})
	}
}

func TestCalleesOfAReaderRunTogetherAndCannotWrite(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		lockCtx, h := r.lock(r.ctx, a, "a", reentrant.Shared())
		b := r.callee(r.token(lockCtx, a))
		r.queue(r.ctx, a, a, "a") // a waiting writer stops no re-entry
		for range 2 {
			_, inner := r.lock(b.ctx, b.Client, "a", reentrant.Shared(), reentrant.MaxWait(0))
			equal(r, "fence", inner.Fence(), h.Fence())
		}
		r.is(b.Do(b.ctx, "a", nothing), reentrant.ErrUpgrade)
	})
}

func TestACalleeUsesItsCallersPermit(t *testing.T) {
	contract(t, func(r *rig) {
		a, two := r.client(), reentrant.Limit(2)
		lockCtx, _ := r.lock(r.ctx, a, "a", two)
		b := r.callee(r.token(lockCtx, a))
		r.is(b.Do(b.ctx, "a", nothing), reentrant.ErrUpgrade)
		r.lock(b.ctx, b.Client, "a", two)

		otherCtx, _ := r.lock(r.ctx, a, "a", two, reentrant.MaxWait(0))
		r.ok(r.callee(r.token(otherCtx, a)).try("a", two)) // each permit has turns of its own
	})
}

func TestACalleeCanCallOn(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		lockCtx, unlock, err := a.LockAll(r.ctx, []string{"a", "passed on"})
		r.ok(err)
		token := r.token(lockCtx, a)
		b, sibling := r.callee(token), r.callee(token)
		middleCtx, middle := r.lock(b.ctx, b.Client, "a")
		c := r.callee(r.token(middleCtx, b.Client))

		r.ok(c.try("passed on"))
		_, last := r.lock(c.ctx, c.Client, "a", reentrant.MaxWait(0))
		equal(r, "fence", last.Fence(), middle.Fence())
		equal(r, "count", last.Count(), 3)
		r.is(c.try("a"), reentrant.ErrBusy)

		r.ok(middle.Unlock())
		r.is(sibling.try("a"), reentrant.ErrBusy) // the turn lasts for as long as anybody works in it
		r.is(c.try("a"), reentrant.ErrLost)
		r.ok(last.Unlock())
		r.ok(sibling.try("a"))
		r.ok(unlock())
		equal(r, "keys", r.lockKeys(), 0)
	})
}

func TestACalleeDoesNotWaitForItsOwnTurn(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		lockCtx, _ := r.lock(r.ctx, a, "a")
		token := r.token(lockCtx, a)
		b := r.callee(token)
		innerCtx, _ := r.lock(b.ctx, b.Client, "a")
		r.ok(try(r.withToken(innerCtx, b.Client, token), b.Client, "a"))
		r.ok(try(reentrant.WithOwner(innerCtx, "request"), b.Client, "a"))
		r.ok(try(r.withToken(innerCtx, b.Client, r.token(innerCtx, b.Client)), b.Client, "a"))
	})
}

func TestACalleeKeepsOthersOutAfterItsCallerHasGone(t *testing.T) {
	t.Parallel()
	for how, leave := range map[string]func(*reentrant.Client, *reentrant.Hold) error{
		"released": func(_ *reentrant.Client, h *reentrant.Hold) error { return h.Unlock() },
		"died":     func(c *reentrant.Client, _ *reentrant.Hold) error { return c.Close() },
	} {
		t.Run(how, func(t *testing.T) {
			contract(t, func(r *rig) {
				a, rival := r.client(), r.client()
				lockCtx, h := r.lock(r.ctx, a, "a", reentrant.Lease(shortLease))
				token := r.token(lockCtx, a)
				b, late := r.callee(token), r.callee(token)
				innerCtx, inner := r.lock(b.ctx, b.Client, "a")
				waitingForTurn := lockLater(late.ctx, late.Client, "a")
				waiter := r.queue(r.ctx, rival, rival, "a")

				r.ok(leave(a, h))
				r.is(receive(r, waitingForTurn).err, reentrant.ErrLost)
				r.ok(try(innerCtx, b.Client, "a"))
				equal(r, "fence", r.inspect(rival, "a").Fence, h.Fence())
				r.ok(inner.Unlock())
				equal(r, "the fence rose", r.granted(waiter).Fence() > h.Fence(), true)
			})
		})
	}
}

func TestATokenFromANestedHold(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		opts  []reentrant.Option
		count int
	}{"counted": {nil, 3}, "local": {[]reentrant.Option{reentrant.WithLocalReentry()}, 2}} {
		t.Run(name, func(t *testing.T) {
			contract(t, func(r *rig) {
				a := r.client(want.opts...)
				lockCtx, outer := r.lock(r.ctx, a, "a")
				lockCtx, nested := r.lock(lockCtx, a, "a")
				b := r.callee(r.token(lockCtx, a), want.opts...)
				_, inner := r.lock(b.ctx, b.Client, "a")
				equal(r, "count", inner.Count(), want.count)
				r.ok(nested.Unlock())
				equal(r, "count in Redis", r.count("a", outer.Owner()), 2)
				r.ok(inner.Unlock())
				r.ok(outer.Unlock())
				equal(r, "key exists", r.exists("a"), false)
			})
		})
	}
}

func TestATokenFromAHolderOfASharedPlace(t *testing.T) {
	contract(t, func(r *rig) {
		a := r.client()
		second, rest := r.partyInside(a, 4)
		b := r.callee(r.token(second.ctx, a))
		_, inner := r.lock(b.ctx, b.Client, "a", reentrant.MaxWait(0))
		equal(r, "fence", inner.Fence(), second.hold.Fence())
		r.ok(second.hold.Unlock())
		r.awaitLine(a, "a", 2)
		r.stillWaiting(rest...)

		r.ok(inner.Unlock())
		third := r.granted(rest[0].result)
		r.is(b.try("a"), reentrant.ErrLost)
		r.ok(third.Unlock())
		r.granted(rest[1].result)
	})
}

func TestATokenNeedsALiveHold(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		refusal := func(ctx context.Context, c *reentrant.Client) error {
			token, err := c.Token(ctx)
			equal(r, "token", token, "")
			return err
		}
		r.is(refusal(r.ctx, c), reentrant.ErrNotHeld)
		lockCtx, h := r.lock(r.ctx, c, "a")
		r.is(refusal(lockCtx, r.client()), reentrant.ErrNotHeld)
		innerCtx, _ := r.lock(lockCtx, c, "b")
		r.ok(c.ForceUnlock(r.ctx, "b"))
		r.is(refusal(innerCtx, c), reentrant.ErrLost)
		r.ok(h.Unlock())
		r.is(refusal(lockCtx, c), reentrant.ErrNotHeld)
	})
}

func TestATokenFitsAHeader(t *testing.T) {
	contract(t, func(r *rig) {
		c, trips := r.counted()
		lockCtx, _ := r.lock(reentrant.WithOwner(r.ctx, reentrant.Owner(strings.Repeat("\r\n\x00\xff", 128))), c, strings.Repeat("\n", 4096))
		trips.Store(0)
		token := r.token(lockCtx, c)
		equal(r, "plain text", regexp.MustCompile(`^[\w.-]{1,1000}$`).MatchString(token), true)
		tokenCtx := r.withToken(r.ctx, c, token)
		equal(r, "round trips", trips.Load(), 0)
		r.ok(try(tokenCtx, c, strings.Repeat("\n", 4096)))

		for _, bad := range []string{"", token[1:], token[:len(token)-1], token + token, strings.Repeat(token, 20)} {
			_, err := c.WithToken(r.ctx, bad)
			r.is(err, reentrant.ErrInvalid)
			equal(r, "the error quotes the token", strings.Contains(err.Error(), token[10:30]), false)
		}

		lockCtx, _, err := c.LockAll(r.ctx, manyNames(80))
		r.ok(err)
		_, err = c.Token(lockCtx)
		r.is(err, reentrant.ErrInvalid)
	})
}

func TestATokensSecretIsShownNowhere(t *testing.T) {
	contract(t, func(r *rig) {
		var log logBook
		c := r.client(log.option())
		lockCtx, h := r.lock(r.ctx, c, "a")
		token := r.token(lockCtx, c)
		claims, err := protocol.ParseToken(token)
		r.ok(err)
		_, secret, _ := strings.Cut(claims[0].ID, ".")

		claims[0].ID += "x" // all that Inspect shows is right
		guess, err := protocol.FormatToken(claims)
		r.ok(err)
		r.is(r.callee(guess).try("a"), reentrant.ErrLost)

		tokenCtx := r.withToken(r.ctx, c, token)
		innerCtx, _ := r.lock(tokenCtx, c, "a")
		busy := c.Do(tokenCtx, "a", nothing, reentrant.MaxWait(20*time.Millisecond))
		r.is(busy, reentrant.ErrBusy)
		shown := fmt.Sprintf("%+v %+v %v %v %v", r.inspect(c, "a"), c.Activity(), tokenCtx, innerCtx, busy)
		r.ok(c.ForceUnlock(r.ctx, "a"))
		shown += fmt.Sprint(h.Unlock(), try(tokenCtx, c, "a"))
		redistest.Eventually(r, "both losses are logged", func() bool { return log.count("lock lost") == 2 })
		for _, text := range []string{secret, token} {
			equal(r, "shown", strings.Contains(shown, text), false)
			equal(r, "lines in the log", log.count(text), 0)
		}
	})
}
