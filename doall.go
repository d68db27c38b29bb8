package reentrant

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// DoAll runs fn while it holds all of the names, or does not run it at all. fn's ctx carries every
// hold, and ends if any is lost. The options apply to each name, and [MaxWait] to the whole call.
// The result is as for [Client.Do].
//
// It drops duplicates, re-enters the names that ctx holds, and waits for the rest in byte order, so
// callers that hold nothing else cannot deadlock. Names that are free are taken in one round trip.
func (c *Client) DoAll(ctx context.Context, names []string, fn func(context.Context) error, opts ...LockOption) (err error) {
	m, err := c.newMultiLock(ctx, names, fn, opts)
	if err != nil {
		return err
	}
	if name, err := m.acquireAll(); err != nil {
		undo(m.holds...)
		m.reportAcquisition(ctx, name, nil, err)
		return lockError("lock", name, err)
	}
	defer func() {
		for _, r := range beginReleases(m.holds, func(*Hold) verb { return verbRelease }) {
			err = joinRelease(err, r.finish())
		}
	}()
	for _, h := range m.holds {
		m.deliver(ctx, h)
	}
	return fn(m.ctx)
}

// A multiLock is a DoAll on its way to holding all of its names.
type multiLock struct {
	request
	names []string // sorted
	holds []*Hold
	ctx   context.Context // each hold's ctx derives from the one before, so this ends with any of them
}

func (c *Client) newMultiLock(ctx context.Context, names []string, fn func(context.Context) error, opts []LockOption) (*multiLock, error) {
	if len(names) == 0 || len(names) > maxNames {
		return nil, lockError("lock", "", fmt.Errorf("DoAll takes 1 to %d names, got %d", maxNames, len(names)))
	}
	for _, name := range names {
		if err := c.checkUsable(name); err != nil {
			return nil, lockError("lock", name, err)
		}
	}
	r, err := c.newRequest(ctx, opts, byDo)
	if fn == nil {
		err = errNilFunc
	}
	if err != nil {
		return nil, lockError("lock", names[0], err)
	}
	return &multiLock{request: r, names: slices.Compact(slices.Sorted(slices.Values(names))), ctx: ctx}, nil
}

func (m *multiLock) add(h *Hold) { m.holds, m.ctx = append(m.holds, h), &h.context }

// acquireAll returns the name that failed, if one did.
func (m *multiLock) acquireAll() (string, error) {
	rest, name, err := m.reenterHeld()
	// After a busy name, fewer are tried at once, so that much contention does not mean much undoing.
	for window := len(rest); err == nil && len(rest) > 0; window *= 2 {
		tried := rest[:min(window, len(rest))]
		var taken int
		taken, err = m.takeFree(tried)
		if rest = rest[taken:]; taken == len(tried) {
			continue
		}
		if name = rest[0]; m.maxWait > 0 && worthWaiting(err) {
			var h *Hold
			if h, err = m.take(m.ctx, name); err == nil {
				m.add(h)
				rest, window = rest[1:], 1
			}
		}
	}
	if err == nil {
		name, err = m.names[0], contextError(m.ctx) // an earlier name may have been lost meanwhile
	}
	return name, err
}

// reenterHeld re-enters the names that the caller holds, and returns the others.
func (m *multiLock) reenterHeld() (rest []string, failed string, err error) {
	for _, name := range m.names {
		h, err := m.reenter(m.ctx, name)
		switch {
		case err != nil:
			return nil, name, err
		case h == nil:
			rest = append(rest, name)
		default:
			m.add(h)
		}
	}

	ops, drops := make([]*op, len(m.holds)), make([]int64, len(m.holds))
	for i, h := range m.holds {
		ops[i], drops[i] = h.grant.countOp()
	}
	m.client.store.start(slices.DeleteFunc(slices.Clone(ops), func(o *op) bool { return o == nil })...)
	for i, h := range m.holds {
		if err := m.awaitCounted(m.ctx, h, ops[i], drops[i]); err != nil {
			return nil, h.grant.name, err
		}
	}
	return rest, "", nil
}

// takeFree tries all the names at once, and keeps those before the first that fails. Keeping a later
// one while waiting for that would break the order that prevents deadlock.
func (m *multiLock) takeFree(names []string) (taken int, err error) {
	if err := contextError(m.ctx); err != nil {
		return 0, err
	}
	c := m.client
	grants, ops := make([]*grant, len(names)), make([]*op, len(names))
	for i, name := range names {
		grants[i] = m.newGrant(name)
		ops[i] = m.acquireOp(grants[i], false, grants[i].born)
	}
	c.store.start(ops...)

	var cancels []*op
	limit := m.answerLimit(time.Now())
	for i, g := range grants {
		result := c.store.await(m.ctx, ops[i], limit, c.crew.Stopping())
		if err == nil {
			if err = refusal(result); err == nil {
				var h *Hold
				if h, err = m.admit(m.ctx, g, result); err == nil {
					m.add(h)
					taken++
				}
				continue
			}
		}
		if o := g.withdrawOp(result); o != nil {
			cancels = append(cancels, o)
		}
	}
	c.store.start(cancels...)
	c.store.awaitBriefly(cancels...)
	return taken, err
}
