//go:build linux

package faultrun

import (
	"slices"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/faultrun/worker"
)

// An order is an exclusive acquisition that the schedule directs. Its holder reads the name's
// counter when it enters, and writes it when it leaves.
type order struct {
	run    *run
	client *client
	id     history.ID
}

// ask has c begin to wait for name.
func (r *run) ask(c *client, name string, lease time.Duration) order {
	r.lastOrder++
	c.order(worker.Order{Verb: worker.Hold, ID: r.lastOrder, Name: name, Lease: lease})
	return order{r, c, r.lastOrder}
}

// hold returns once c has the name and has read its counter. An outage may fail the first attempts.
func (r *run) hold(c *client, name string) order {
	r.t.Helper()
	return r.holdWith(c, name, r.lease)
}

// holdSpare has the victim take the name that no lane uses, with the default lease. That is so long
// that only the library's care, and not a renewal's luck, can keep a rival out.
func (r *run) holdSpare(at target) order {
	r.t.Helper()
	return r.holdWith(at.victim, at.group.spare(), worker.DefaultLease)
}

func (r *run) holdWith(c *client, name string, lease time.Duration) (o order) {
	r.t.Helper()
	r.await("a worker holds "+name, func() bool {
		o = r.ask(c, name, lease)
		return o.awaitLook(0)
	})
	return o
}

// queue returns once c is in name's line, or has come through it.
func (r *run) queue(c *client, name string) order {
	r.t.Helper()
	o := r.ask(c, name, r.lease)
	r.await("a worker waits for "+name, func() bool {
		if o.attempt().Outcome == history.Refused {
			o = r.ask(c, name, r.lease)
		}
		return o.attempt().Granted != 0 || o.attempt().Outcome == history.Lost ||
			slices.ContainsFunc(r.inspect(name).Waiters, func(w reentrant.Waiter) bool { return w.Owner == worker.Owner(o.id) })
	})
	return o
}

func (o order) attempt() history.Attempt { return o.run.log.Get(o.id) }

// awaitLook reports whether the holder is still at work after t, or has ended first.
func (o order) awaitLook(t history.Time) (live bool) {
	o.run.t.Helper()
	o.run.await("a holder looks at its ctx", func() bool {
		a := o.attempt()
		live = a.LastLive > max(t, a.Granted)
		return live || a.Outcome != history.Open
	})
	return live
}

func (o order) release() {
	o.run.t.Helper()
	o.client.order(worker.Order{Verb: worker.Release, ID: o.id})
	o.awaitEnd()
}

func (o order) awaitEnd() history.Attempt {
	o.run.t.Helper()
	o.run.await("a hold ends", func() bool { return o.attempt().Outcome != history.Open })
	return o.attempt()
}

// expectLoss waits for a holder to leave by itself, as it does when its ctx ends.
func (o order) expectLoss() {
	o.run.t.Helper()
	if a := o.awaitEnd(); a.Outcome != history.Lost {
		o.run.violations = append(o.run.violations, history.Violate(history.NotTold, a))
	}
}

// challenge is for a holder that may keep its lock or lose it. Once the shard grants again, the rival
// gets the name or a place in line, and then both leave.
func (o order) challenge(at target) {
	r := o.run
	r.t.Helper()
	since := history.Now()
	r.await("the shard grants again", func() bool {
		return r.log.GrantedSince(since, func(s history.Seat) bool { return s.Name == at.group.relayed() })
	})
	next := r.queue(at.rival, at.group.spare())
	o.awaitLook(history.Now())
	o.release()
	next.release()
}

// displace has rival take name, and keep it until o has had the chance to see itself a holder too.
func (o order) displace(rival *client, name string) {
	o.run.t.Helper()
	next := o.run.hold(rival, name)
	o.awaitLook(next.attempt().Granted)
	next.release()
}
