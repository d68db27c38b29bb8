package protocol

import (
	"testing"

	"pgregory.net/rapid"
)

// These are orders of events around an eviction that chance would seldom find.
func TestEvictionIn(t *testing.T) {
	t.Parallel()
	for name, story := range map[string]func(*clients){
		"a hold's second lease":            outlastTheFirstLease,
		"full memory":                      restoreWhenMemoryIsFull,
		"each lease after a crash":         outliveADeadHolder,
		"a line that a past holder joined": rejoinAfterALease,
		"a call with no ledger":            joinWithoutTheLedger,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startScript(t, EvictsVolatile)
			rapid.Check(t, func(t *rapid.T) { story(newClients(s.fresh(t))) })
		})
	}
}

// join has a new owner ask for the lock, with the longest lease.
func (c *clients) join(limit int) *modelEntry {
	e := drawEntry(c.t, len(c.all))
	e.owner, e.terms = e.id, Terms{Lease: longestLease * modelTick, Limit: limit}
	c.all = append(c.all, e)
	c.ask(e, true)
	return e
}

func (c *clients) anyLimit() int {
	return rapid.SampledFrom([]int{Exclusive, 2, Shared}).Draw(c.t, "limit")
}

func outlastTheFirstLease(c *clients) {
	holder := c.join(c.anyLimit())
	for range longestLease {
		c.extend(holder)
		c.expire(c.t)
	}
	c.evict(c.t)
	c.join(Exclusive)
	c.requireNoConflict(c.t)
}

func restoreWhenMemoryIsFull(c *clients) {
	o := c.join(c.anyLimit()).request(VerbRenew)
	c.evict(c.t)
	c.do("config", "set", "maxmemory", 1)
	defer c.do("config", "set", "maxmemory", 0)
	o.Restore(false)
	c.expect(o, StatusHeld)
}

func outliveADeadHolder(c *clients) {
	living := c.join(2)
	c.join(2)
	for range longestLease {
		c.evict(c.t)
		c.extend(living)
		c.expire(c.t)
	}
	c.evict(c.t)
	if next := c.join(2); next.count == 0 {
		c.t.Fatal("a holder that died two leases ago still has its permit")
	}
}

func rejoinAfterALease(c *clients) {
	past, living := c.join(2), c.join(2)
	c.expire(c.t)
	c.extend(living)
	c.expire(c.t)
	c.join(Exclusive)
	c.expire(c.t)
	c.expect(past.nextAcquire(true), StatusWaiting)
	c.evict(c.t)
	c.expect(past.nextAcquire(true), StatusGranted) // the line went with the key, and a permit is free
}

// While a slot migrates, a call has only the lock's key.
func joinWithoutTheLedger(c *clients) {
	holder, keys := c.join(c.anyLimit()), c.keys
	c.evict(c.t)
	c.keys = SideKeys{}
	waiter := c.join(Exclusive)
	c.keys = keys
	c.ask(waiter, true)
	c.requireNoConflict(c.t)
	c.extend(holder)
}
