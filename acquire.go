package reentrant

import (
	"context"
	"encoding/base64"
	"errors"
	"time"

	"github.com/google/uuid"
)

// provisionalTime is how long a hold that was handed over goes before it gets its full lease.
const provisionalTime = 150 * time.Millisecond

var errLateGrant = errors.New("the grant arrived after its lease had run out")

// acquire is the one way into a lock.
func (r *request) acquire(ctx context.Context, name string) (*Hold, error) {
	if err := r.client.checkUsable(name); err != nil {
		return nil, err
	}
	h, err := r.reenter(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case h == nil:
		return r.take(ctx, name)
	}
	o, drops := h.grant.countOp()
	if o != nil {
		r.client.store.start(o)
	}
	if err := r.awaitCounted(ctx, h, o, drops); err != nil {
		undo(h)
		return nil, err
	}
	return h, nil
}

// deliver is the last step of an acquisition that made h.
func (r *request) deliver(ctx context.Context, h *Hold) {
	if r.minHold > 0 && h.via == nil {
		r.client.watchdog.commitMinHold(h.grant, r.minHold)
	}
	r.reportAcquisition(ctx, h.grant.name, h, nil)
}

// take makes an outermost acquisition.
func (r *request) take(ctx context.Context, name string) (*Hold, error) {
	if err := contextError(ctx); err != nil {
		return nil, err
	}
	c, wait := r.client, r.maxWait > 0
	c.crew.Enter() // so that Close waits until the acquisition is undone
	defer c.crew.Leave()
	g := r.newGrant(name)
	heard := c.inbox.heard.Load()
	o := r.acquireOp(g, wait, g.born)
	c.store.start(o)
	result := c.store.await(ctx, o, r.answerLimit(g.born), c.crew.Stopping())

	err := refusal(result)
	if wait && result.err == nil && worthWaiting(err) {
		result, err = r.standInLine(ctx, g, result, heard)
	} else if err != nil {
		if o := g.withdrawOp(result); o != nil {
			c.store.start(o)
			c.store.awaitBriefly(o)
		}
	}
	if err != nil {
		return nil, err
	}
	return r.admit(ctx, g, result)
}

func (r *request) newGrant(name string) *grant {
	c := r.client
	random, owner := newUUID(), r.owner
	if !r.named {
		owner = ownerFor(r.goid, random)
	}
	return &grant{
		client: c, name: name, key: c.key(name), id: shortID(c.inbox.address, random),
		owner: owner, named: r.named, born: time.Now(),
	}
}

// shortID appends 70 of a UUID's random bits to prefix. An id must differ only from the others in its
// lock, and the script pays for every byte of it.
func shortID(prefix string, random uuid.UUID) string {
	return string(base64.RawURLEncoding.AppendEncode(append(make([]byte, 0, 32), prefix...), random[7:]))
}

// acquireOp returns the acquisition's next request. Until the grant is made, only the acquiring
// goroutine uses g.seq.
func (r *request) acquireOp(g *grant, wait bool, now time.Time) *op {
	c := r.client
	g.seq++
	parameters := c.usualParameters
	if g.seq > 1 || !wait || r.terms != c.defaults.terms {
		parameters = r.acquireParameters(g.seq, wait)
	}
	o := c.store.newOp(verbAcquire, g.key, g.id, parameters, now)
	o.owner, o.straggler, o.general = ownerField(g.owner), g, g.seq > 1
	return o
}

// refusal returns why the outcome of an acquire is not a grant that can be used, or nil.
func refusal(result outcome) error {
	switch {
	case result.err != nil:
		return result.err
	case result.status == statusUpgrade:
		return ErrUpgrade
	case result.status != statusGranted:
		return ErrBusy
	case time.Until(safeUntil(result.sent, result.ttl)) <= 0:
		return errLateGrant
	}
	return nil
}

func worthWaiting(refusal error) bool { return isBusy(refusal) || errors.Is(refusal, errLateGrant) }

// admit turns a grant from Redis into a hold that is being renewed.
func (r *request) admit(ctx context.Context, g *grant, result outcome) (*Hold, error) {
	g.receipt = result.receipt
	h := r.newHold(ctx, g, nil)

	g.mu.Lock()
	g.state, g.thin = held, result.thin
	g.pushLocked(h)
	h.count, h.counted = result.count, true
	g.extendLocked(result.sent, result.ttl)
	if g.provisional = result.ttl < g.receipt.lease; g.provisional {
		// Soon, since until then a short outage would cost it the lock; but a short section is over by then.
		if soon := r.client.onTick(time.Now().Add(provisionalTime), pollTick); soon.Before(g.renewAt) {
			g.renewAt = soon
		}
	}
	g.mu.Unlock()

	r.client.named.add(g)
	if !r.client.watchdog.add(g) {
		undo(h)
		return nil, ErrClosed
	}
	return h, nil
}
