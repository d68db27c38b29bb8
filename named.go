package reentrant

import (
	"context"
	"slices"
	"sync"
)

// unlockByOwner releases the newest level of an owner that has no Hold in hand.
func (c *Client) unlockByOwner(ctx context.Context, name string, owner Owner) error {
	for h := c.named.newest(name, owner); h != nil; h = c.named.newest(name, owner) {
		if r := h.beginRelease(verbRelease); r.op != nil {
			c.store.start(r.op)
			return r.finish()
		} else if isLoss(r.verdict) {
			return r.finish()
		}
		// Another caller released that level first.
	}

	// Naming the level before dropping it is what makes the drop safe to run twice.
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), callTimeout, errNoAnswer)
	defer cancel()
	for key := c.key(name); ; {
		newest := c.store.do(ctx, verbNewest, key, ownerField(owner), "")
		if newest.err != nil {
			return lockError("unlock", name, newest.err)
		}
		if newest.status == statusGone {
			return lockError("unlock", name, ErrNotHeld)
		}
		dropped := c.store.do(ctx, verbDrop, key, newest.receipt.text, numbers(' ', newest.drops))
		if dropped.err != nil || dropped.status == statusOK || dropped.unsure {
			return lockError("unlock", name, dropped.err)
		}
	}
}

// namedGrants finds a client's own grants by an owner from WithOwner, so that a release without a
// Hold stops their renewal even when Redis cannot be reached.
type namedGrants struct {
	mu     sync.Mutex // guards grants; taken before a grant's
	grants map[ownedName][]*grant
}

type ownedName struct {
	name  string
	owner Owner
}

func (n *namedGrants) add(g *grant) {
	if !g.named {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.grants == nil {
		n.grants = map[ownedName][]*grant{}
	}
	key := ownedName{g.name, g.owner}
	n.grants[key] = append(n.grants[key], g)
}

func (n *namedGrants) remove(g *grant) {
	if !g.named {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	key := ownedName{g.name, g.owner}
	if left := slices.DeleteFunc(n.grants[key], func(other *grant) bool { return other == g }); len(left) > 0 {
		n.grants[key] = left
	} else {
		delete(n.grants, key)
	}
}

// newest returns the top level of the owner's newest grant that is not lost, or nil.
func (n *namedGrants) newest(name string, owner Owner) *Hold {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, g := range slices.Backward(n.grants[ownedName{name, owner}]) {
		g.mu.Lock()
		top, state := g.top, g.state
		for top != nil && !top.counted {
			top = top.below // a re-entry that is still on its way
		}
		g.mu.Unlock()
		if top != nil && state != lost {
			return top
		}
	}
	return nil
}
