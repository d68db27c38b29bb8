package protocol

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestScriptOnAServerThatForgets plays clients against a server that loses keys. Whatever it loses,
// no holder conflicts with one whose lease has not ended, each keeps its lock, and nothing is left behind.
func TestScriptOnAServerThatForgets(t *testing.T) {
	t.Parallel()
	type actions = map[string]func(*rapid.T)
	evictions := func(c *clients) actions { return actions{"evict the lock key": c.evict, "evict it again": c.evict} }
	restarts := func(c *clients) actions {
		return actions{
			"restart empty": c.restartEmpty, "take a snapshot": c.takeSnapshot, "restart from it": c.restartStale,
			"outlast the recovery": c.outlastRecovery,
		}
	}
	for _, test := range []struct {
		name     string
		eviction Eviction
		faults   func(*clients) actions
	}{
		{"evictions", EvictsVolatile, evictions},
		{"restarts", EvictsNothing, restarts},
		{"restarts with a ledger", EvictsVolatile, restarts},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := startScript(t, test.eviction)
			rapid.Check(t, func(t *rapid.T) {
				c := newClients(s.fresh(t))
				all := test.faults(c)
				all["acquire"], all["acquire more"], all["ask again"], all["hear notices"] = c.acquire, c.acquire, c.askAgain, c.hear
				all["check"], all["re-enter or leave"], all["renew"] = c.check, c.recount, c.renew
				all["release"], all["cancel"], all["expire"], all[""] = c.release, c.cancel, c.expire, c.requireNoConflict
				t.Repeat(all)
				c.requireNothingLeft(t)
			})
		})
	}
}

// clients know only what the script has told them, and act on it as the transport does.
type clients struct {
	script
	holders, waiters []*modelEntry
	all              []*modelEntry
	unreleased       []*modelEntry       // Redis may have these, though they neither hold nor wait
	asked            map[*modelEntry]int // when each last did

	recoveredAt int
	snapshot    []savedKey
}

func newClients(s script) *clients { return &clients{script: s, asked: map[*modelEntry]int{}} }

func (c *clients) recovering() bool { return c.now < c.recoveredAt }

func (c *clients) forget(e *modelEntry) {
	is := func(other *modelEntry) bool { return other == e }
	c.holders, c.waiters = slices.DeleteFunc(c.holders, is), slices.DeleteFunc(c.waiters, is)
}

func (c *clients) acquire(t *rapid.T) {
	e := drawEntry(t, len(c.all))
	c.all = append(c.all, e)
	c.ask(e, rapid.IntRange(0, 3).Draw(t, "wait") < 3)
}

func (c *clients) askAgain(*rapid.T) { c.ask(c.pick(c.waiters), true) }

func (c *clients) ask(e *modelEntry, wait bool) {
	c.forget(e)
	c.asked[e] = c.now
	switch r := c.run(e.nextAcquire(wait)); {
	case r.Status == StatusEvicted, r.Status == StatusGranted && c.recovering(): // the grant is void
		c.expect(Cancel("", e.id, 0), StatusOK)
	case r.Status == StatusGranted:
		c.hold(e, r.Receipt, c.now+int(r.Time.Round(modelTick)/modelTick))
	case r.Status == StatusWaiting:
		c.waiters = append(c.waiters, e)
	}
}

func (c *clients) hold(e *modelEntry, receipt Receipt, ends int) {
	c.forget(e)
	e.receipt, e.terms.Lease, e.count, e.ends = receipt, receipt.Lease, 1, ends
	c.holders = append(c.holders, e)
}

// hear lets waiters take the grants that notices have brought, without a word to Redis.
func (c *clients) hear(t *rapid.T) {
	for _, payload := range c.rdb.LRange(t.Context(), modelClient.Channel(), 0, -1).Val() {
		n := ParseNotice(payload)
		if i := slices.IndexFunc(c.waiters, func(e *modelEntry) bool { return e.id == n.ID && e.seq == n.Seq }); i >= 0 {
			e := c.waiters[i]
			if ends := c.asked[e] + min(modelPlace, int(e.terms.Lease/modelTick)); ends > c.now {
				c.hold(e, n.Receipt, ends)
			}
		}
	}
	c.do("del", modelClient.Channel())
}

// update requires that a holder still has its lock, or can put it back with its fence and its count.
func (c *clients) update(e *modelEntry, verb Verb) {
	o := e.request(verb)
	r := c.run(o)
	if r.Status == StatusEvicted || r.Status == StatusGone && c.recovering() {
		o.Restore(r.Status == StatusGone)
		r = c.run(o)
	}
	if r.Status != StatusHeld {
		c.t.Fatalf("%s has %d of its lease left, but got %s", e.id, e.ends-c.now, r.Status)
	}
	if verb == VerbCheck && !o.Restoring() {
		return
	}
	entries, _ := c.page(1000, "", nil)
	if !slices.ContainsFunc(entries, func(stored Entry) bool {
		return stored.Owner == e.owner && stored.Fence == e.receipt.Fence && stored.Count == e.count
	}) {
		c.t.Fatalf("Redis lacks %s with fence %d and count %d: %v", e.owner, e.receipt.Fence, e.count, entries)
	}
	for _, other := range entries { // such as a holder from a snapshot
		if other.Count > 0 && other.Fence != e.receipt.Fence && !coexist(other.Limit, e.receipt.Limit, 2) {
			c.t.Fatalf("Redis has %v beside %q", other, e.receipt.Text)
		}
	}
}

func (c *clients) check(*rapid.T) { c.update(c.pick(c.holders), VerbCheck) }

func (c *clients) recount(t *rapid.T) {
	e := c.pick(c.holders)
	e.seq++
	e.count = rapid.IntRange(1, 3).Draw(t, "count")
	c.update(e, VerbCount)
}

func (c *clients) renew(*rapid.T) { c.extend(c.pick(c.holders)) }

func (c *clients) extend(e *modelEntry) {
	c.update(e, VerbRenew)
	e.ends = c.leaseEnd(e)
}

func (c *clients) release(*rapid.T) { c.leave(c.pick(c.holders)) }

func (c *clients) leave(e *modelEntry) {
	c.forget(e)
	if !c.recovering() {
		c.expect(e.request(VerbRelease), StatusOK)
	} else if c.run(e.request(VerbRelease)).Status == StatusGone {
		c.unreleased = append(c.unreleased, e) // a snapshot may have it as a waiter
	}
}

func (c *clients) cancel(*rapid.T) {
	e := c.pick(slices.Concat(c.holders, c.waiters))
	c.forget(e)
	c.run(Cancel("", e.id, 0))
}

func (c *clients) expire(*rapid.T) {
	if c.passHour(); !c.recovering() {
		c.keys.Fence = modelFence
	}
	for _, e := range slices.Clone(c.holders) {
		if e.ends <= c.now {
			c.forget(e)
			c.unreleased = append(c.unreleased, e)
		}
	}
}

func (c *clients) evict(*rapid.T) { c.do("del", modelKey) }

func (c *clients) restartEmpty(t *rapid.T) {
	if len(c.holders) == 0 {
		t.Skip("nothing is at stake") // or most runs would be one long recovery
	}
	c.do("del", modelKey, modelLedger, modelFence, modelClient.Channel())
	c.recoveredAt, c.keys.Fence = c.now+longestLease, ""
}

// outlastRecovery has the holders renew until the server grants again.
func (c *clients) outlastRecovery(t *rapid.T) {
	for c.recovering() {
		for _, e := range c.holders {
			c.extend(e)
		}
		c.expire(t)
	}
}

type savedKey struct {
	name, dump string
	ttl        time.Duration // negative for none
	at         int
}

func (c *clients) takeSnapshot(t *rapid.T) {
	c.snapshot = nil
	for _, name := range []string{modelKey, modelLedger, modelFence} {
		if dump := c.rdb.Dump(t.Context(), name).Val(); dump != "" {
			c.snapshot = append(c.snapshot, savedKey{name, dump, c.rdb.PTTL(t.Context(), name).Val(), c.now})
		}
	}
}

func (c *clients) restartStale(t *rapid.T) {
	if c.snapshot == nil {
		t.Skip("there is no snapshot")
	}
	c.restartEmpty(t)
	for _, key := range c.snapshot {
		if left := key.ttl - time.Duration(c.now-key.at)*modelTick; key.ttl < 0 || left > 0 {
			c.do("restore", key.name, max(0, left.Milliseconds()), key.dump)
		}
	}
	c.unreleased = slices.Clone(c.all)
}

func (c *clients) requireNoConflict(t *rapid.T) {
	owners := map[string]bool{}
	for _, e := range c.holders {
		owners[e.owner] = true
	}
	for _, e := range c.holders {
		if first := c.holders[0]; len(owners) > 1 && !coexist(e.receipt.Limit, first.receipt.Limit, len(owners)) {
			t.Fatalf("%q holds beside %q, as one of %d owners", e.receipt.Text, first.receipt.Text, len(owners))
		}
	}
}

// requireNothingLeft has all clients leave, or crash.
func (c *clients) requireNothingLeft(t *rapid.T) {
	if rapid.Bool().Draw(t, "crash") {
		for range longestLease/2 + 1 {
			c.expire(t)
		}
		c.page(1, "", nil) // any call sweeps the ledger
	} else {
		for len(c.holders) > 0 {
			c.leave(c.holders[0])
		}
		for _, e := range slices.Concat(c.waiters, c.unreleased) {
			c.run(Cancel("", e.id, 0))
		}
	}
	lines := c.rdb.HGetAll(t.Context(), modelLedger).Val()
	if delete(lines, ""); len(lines) > 0 {
		t.Fatalf("all have gone, but the ledger has %q", lines)
	}
	if entries, _ := c.page(1000, "", nil); len(entries) > 0 {
		t.Fatalf("all have gone, but the lock has %v", entries)
	}
}
