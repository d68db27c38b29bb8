package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
)

func TestOneOfManyRacingDoAllsWinsInACluster(t *testing.T) {
	d := inCluster(t)
	names := []string{nameOnShard(0), nameOnShard(1), nameOnShard(2)}
	var clients []*reentrant.Client
	for range 10 {
		clients = append(clients, d.client())
		d.ok(clients[len(clients)-1].DoAll(d.ctx, names, nothing))
	}
	for round := range 20 {
		names := []string{fmt.Sprint(names[0], round), fmt.Sprint(names[1], round), fmt.Sprint(names[2], round)}
		start, end := make(chan struct{}), make(chan struct{})
		results := make(chan error, 2*len(clients))
		for _, c := range clients {
			go func() {
				<-start
				results <- c.DoAll(d.ctx, names, func(context.Context) error {
					results <- nil
					<-end
					return nil
				}, reentrant.MaxWait(0))
			}()
		}
		close(start)
		winners := 0
		for range clients {
			if err := receive(d.rig, results); err == nil {
				winners++
			} else if !errors.Is(err, reentrant.ErrBusy) {
				t.Error(err)
			}
		}
		close(end)
		equal(d.rig, "winners", winners, 1)
		d.ok(receive(d.rig, results))
	}
}

func TestAnOwnerDoesNotReenterAHoldThatOnlyMinHoldKeeps(t *testing.T) {
	contract(t, func(r *rig) {
		ctx, dying := reentrant.WithOwner(r.ctx, "owner"), r.client()
		r.lock(ctx, dying, "a", reentrant.Lease(shortLease), reentrant.MinHold(time.Hour))
		r.poll("Redis has the MinHold", func() bool { return r.rdb.PTTL(r.ctx, "lock:a").Val() > time.Minute })
		r.ok(dying.Close())
		<-time.After(shortLease + 100*time.Millisecond) // nothing shows the lease's end, and asking early would re-enter
		r.is(try(ctx, r.client(), "a"), reentrant.ErrBusy)
	})
}

func TestALateCopyOfAReentryByOwnerIsUndone(t *testing.T) {
	r := realRig(t)
	ctx, first := reentrant.WithOwner(r.ctx, "the owner"), r.client(hourLease)
	_, outer := r.lock(ctx, first, "a")
	second, proxy := r.proxied(hourLease)
	stalled := proxy.HoldRequest("the owner")
	r.ok(second.Do(ctx, "a", nothing))

	undoing := proxy.HoldRequest("release")
	stalled.Release()
	receive(r, undoing.Sprung)
	equal(r, "count with the late copy", r.count("a", "the owner"), 2)
	undoing.Release()
	r.ok(outer.Unlock())
	r.awaitGone("a")
}

func TestWorkersThatShareAnOwnerCtxTakeTurns(t *testing.T) {
	contract(t, func(r *rig) {
		c, ctx := r.client(), reentrant.WithOwner(r.ctx, "owner")
		var inside section
		work := func(ctx context.Context) (err error) {
			inside.visit(func() { err = c.Do(ctx, "a", nothing) })
			return err
		}
		results := make(chan error, 8)
		for range 4 {
			go func() { results <- c.Do(ctx, "a", work) }()
			go func() { results <- c.DoAll(ctx, []string{"a", "b"}, work) }()
		}
		for range 8 {
			r.ok(receive(r, results))
		}
		equal(r, "most inside", inside.most.Load(), 1)

		r.ok(c.Do(ctx, "a", func(context.Context) error {
			go func() {
				results <- try(ctx, c, "a")
				results <- try(reentrant.WithOwner(r.ctx, "owner"), c, "a")
				_, h, err := c.TryLock(ctx, "a")
				results <- errors.Join(err, h.Unlock())
			}()
			r.is(receive(r, results), reentrant.ErrBusy)
			r.ok(receive(r, results)) // the owner, presented anew
			r.ok(receive(r, results))
			return nil
		}))
	})
}
